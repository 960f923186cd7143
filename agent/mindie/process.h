/* The library's life in a process: it is loaded, told of windows, forked, and left at exit. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Holds each thread's id. A thread-local variable would allocate in a library loaded late. */
extern pthread_key_t process_tid_key;

/* Connects a forked child, and returns the relay's level. */
uint32_t process_wake_child(void);

/* For when recording starts, or else for when it stops. */
void process_set_callback(bool is_start, void (*callback)(void));
