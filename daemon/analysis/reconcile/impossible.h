/* A tester's file can hold values that cannot be true. They are counted, and never averaged in. */
#pragma once

#include "analysis/reconcile/load_test.h"

/*
 * Makes each of them unknown, with every figure of the summary that it went into, and lists them in
 * `test->impossible`. The TTFT and TPOT of a client that did not stream go too, as no one's fault.
 */
int impossible_remove(struct load_test *test, struct error *error);
