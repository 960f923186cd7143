/* Reads the `model.*` facts that an engine states, and keeps the first thing wrong with them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/auto.h"

#define MODEL_REASON_SIZE 200
#define MODEL_NOT_STATED "the engine did not state its model's configuration"

struct model_facts {
    const json_t *values;           /* texts, by their keys without "model." */
    char reason[MODEL_REASON_SIZE]; /* why the model's work cannot be counted; or empty */
};

void model_refuse(struct model_facts *facts, const char *format, ...) PRINTF(2);

/* The first of the space-separated keys that is stated, or NULL. */
const char *model_text(const struct model_facts *facts, const char *keys);
bool model_flag(const struct model_facts *facts, const char *key, bool fallback);

/* A whole number from 0. */
double model_count(struct model_facts *facts, const char *keys, double fallback);
/* A whole number from 1. With NAN for `fallback`, it must be stated. */
double model_size(struct model_facts *facts, const char *keys, double fallback);

/* How a matrix is stored and multiplied, as a mean over the layers. */
struct matrix_format {
    double weight_bytes;
    double slowness; /* its products' time at the peak, over that of 16-bit ones; or NAN */
};

/* From `format.NAME` for the first of the space-separated names that has one, or from `format`. */
struct matrix_format model_format(struct model_facts *facts, const char *names, double dtype_bits);
struct matrix_format matrix_format_of(double weight_bits, double activation_bits);
