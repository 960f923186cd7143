/* Advice that fits the engine that is running, as it is set up. */
#pragma once

#include "analysis/diagnosis/deployment.h"

#define VLLM "vllm"
#define SGLANG "sglang"
#define MINDIE "mindie"
#define ANY_ENGINE NULL

struct remedy {
    const char *engine;
    const char *text; /* a sentence without its full stop, and without any % */
    /*
     * Tests of the engine's settings, all of which must hold, with spaces between: NAME is stated,
     * NAME=VALUE equals, NAME~PATTERN contains a shell pattern. A leading ! denies one.
     */
    const char *when;
    const char *setting; /* whose present value is quoted */
};

#define REMEDIES(...) ((const struct remedy[]){ __VA_ARGS__, { 0 } })

/* The sentence `first`, if any, and then the remedies that fit, as an array. NULL without memory.
 */
json_t *advice_write(json_t *first, const struct remedy *remedies, const struct replica *replica);
