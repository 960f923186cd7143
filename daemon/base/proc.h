/* Other processes, as /proc shows them. Any of them may end, or refuse to be read. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/*
 * /proc/PID/NAME, terminated, from malloc(); NULL with errno set if it cannot be read. `ret_size`
 * may be NULL.
 */
char *proc_read(pid_t pid, const char *name, size_t *ret_size);

/* What follows "KEY:" in a `status` file, which may be NULL. It runs on to the end of the file. */
const char *proc_field(const char *status, const char *key);

/* The numbers on that line, at most `capacity`. Returns how many. */
size_t proc_numbers(const char *status, const char *key, long *numbers, size_t capacity);

/* 0 if it has none. */
pid_t proc_parent(const char *status);
pid_t proc_parent_of(pid_t pid);

/* A process descends from itself. */
bool proc_descends_from(pid_t pid, pid_t ancestor);

/*
 * How many pid namespaces a process or thread is below ours. If any, `ret_id` is set to the id that
 * it knows itself by.
 */
int proc_nesting(const char *status, pid_t *ret_id);
