/*
 * Which stacks only wait for something else to be done: for work, for another process or for the
 * device. Whatever they wait for is the cost, and counting the wait too would put it first.
 */
#pragma once

#include "analysis/stacks/stacks.h"

enum wait wait_of_function(const struct function *function);

/* `has_peers`: whether the engine's scheduler and ranks are more than one process. */
bool stack_waits(const struct call_tree *tree, const struct stack_kind *kind, bool has_peers);
