#pragma once

#include <stddef.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* mischief.c: what a faulty program does to the agent in it. Each argument is a seed or unused. */

void scribble_on_header(long seed);
void scribble_on_catalog(long seed);
void scribble_on_records(long seed);

/* Closes descriptors that it does not own, and puts sockets of its own in their place. */
void take_descriptors(long unused);
/* Exits if the agent has read, written or closed one of those. */
void check_descriptors(long unused);
