/*
 * The steps that gave requests tokens, from the session's token log.
 *
 * Most requests of a decode step got their last tokens in the same earlier step, so they come as
 * one run, and an hour's tokens are a few hundred thousand runs. Those are kept for later passes.
 * Where there are too many to keep, each pass reads the log again: memory stays flat.
 */
#pragma once

#include "analysis/sieve.h"
#include "analysis/workload.h"

#define GAP_NONE (-1)

/* Requests that are alike in all of this, and got tokens at the same time after the same gap. */
struct token_run {
    int64_t time_ns;
    int64_t gap_ns; /* GAP_NONE at a request's first step, and for one that failed */
    uint64_t tokens;
    uint32_t requests;
    int16_t instance, phase, node;
    enum crossing crossing : 8;
};

struct tokens;

/* Both arguments must outlive it. */
int tokens_new(struct tokens **ret, struct session *session, const struct workload *workload,
               struct error *error);
void tokens_free(struct tokens *tokens);
DEFINE_AUTO(tokens)

typedef void token_visitor(void *context, const struct token_run *run);

/* In no particular order. */
int tokens_visit(struct tokens *tokens, token_visitor *visit, void *context, struct error *error);

/* Visits the runs until each of the sieves, which `visit` feeds, is done. Then clears them. */
int tokens_sift(struct tokens *tokens, struct sieve *sieves, size_t count, token_visitor *visit,
                void *context, struct error *error);
