/* Operators that run at the same time as others, and whose durations therefore do not add up. */
#pragma once

#include "import/operators/loader.h"

/*
 * After kernels_flush(). A superkernel whose parts are listed too gets the unit "enclosing", and an
 * AI CPU kernel the metric "hidden_ratio": the share of its time in which other operators ran.
 */
void concurrency_note(struct loader *loader);
