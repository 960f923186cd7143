/*
 * The arithmetic and the memory traffic of a decoder-only transformer, summed over the chips of one
 * replica. The FLOPs are those of its matrix products. The bytes are what each product and the
 * attention read and write, as if no chip had a cache. What several ranks repeat counts for each.
 */
#pragma once

#include "analysis/efficiency/model_facts.h"

struct demand {
    double flops, bytes;
    double flops_16; /* the 16-bit FLOPs that take as long at the peak; NAN if that is unknown */
};

static inline void demand_add(struct demand *sum, struct demand each, double count)
{
    sum->flops += each.flops * count;
    sum->bytes += each.bytes * count;
    sum->flops_16 += each.flops_16 * count;
}

struct transformer {
    double chips;
    struct demand per_step, per_token, per_logit;

    /* Of one layer: for a query and a key, and for a token of context. */
    struct demand per_pair;
    double prefill_context_bytes, decode_context_bytes;
    double full_layers, sliding_layers, window;

    double experts, experts_per_token;
    double expert_bytes;   /* the weights of one, in all layers */
    double expert_sharers; /* the replicas that divide them */
};

/* False if the facts are lacking, or of a model that it does not cover: see their `reason`. */
bool transformer_init(struct transformer *model, struct model_facts *facts);

/* A step without its attention. Of each prompt, only the last token gives logits. */
struct demand transformer_step(const struct transformer *model, double tokens, double logits);

/* The attention of a sequence's last `tokens`, of `length` in all. */
struct demand transformer_attention(const struct transformer *model, double tokens, double length,
                                    bool is_prefill);
