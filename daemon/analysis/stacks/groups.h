/* The stacks of one moment, with equal ones grouped so that the odd one stands out. */
#pragma once

#include <jansson.h>

/*
 * Takes [{"instance", "role", "rank", "state", "span", "frames", ...}], a thread each, whose frames
 * are [{"name", "file", "line"}], innermost first. Gives [{"threads", "frames", "is_waiting"}], the
 * likeliest cause of a hang first; its threads are those objects without their frames.
 * A thread may have "is_idle" if more is known of it than its frames. NULL without memory.
 */
json_t *stack_groups(const json_t *threads);

#define STACK_GROUP_NAME_SIZE 256

/* "ranks 0, 2 and the scheduler" or the like. It returns `buffer`. */
const char *stack_group_name(const json_t *group, char buffer[static STACK_GROUP_NAME_SIZE]);
