/* Prometheus's text format, version 0.0.4. */
#pragma once

#include "output/stream.h"

/* A list ends with a label that has no name. One with no value is left out. */
struct label {
    const char *name, *value;
};

#define LABELS(...) ((const struct label[]){ __VA_ARGS__, { 0 } })

struct exposition {
    struct stream *stream;
    const char *name, *type, *help; /* of the current family; `help` is NULL once written */
    const struct label *common;     /* put on each sample; may be NULL */
};

/* Begins a family, which appears only if it gets a sample. It is a counter if it ends in _total. */
void exposition_family(struct exposition *out, const char *name, const char *help);
void exposition_histogram_family(struct exposition *out, const char *name, const char *help);

/* NAN writes nothing. `labels` may be NULL. */
void exposition_sample(struct exposition *out, const struct label *labels, double value);
/* The same, with `suffix` after the family's name. */
void exposition_part(struct exposition *out, const char *suffix, const struct label *labels,
                     double value);

/* A family of one sample. */
void exposition_single(struct exposition *out, const char *name, const char *help, double value);
