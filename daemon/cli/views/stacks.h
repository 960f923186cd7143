#pragma once

#include <jansson.h>

/* What stack_groups() gives: who is in each stack, and then its frames. */
void stacks_print(const json_t *groups);

/* The same below a finding: indented, and with only the innermost frames. */
void stacks_print_briefly(const json_t *groups, int indent);
