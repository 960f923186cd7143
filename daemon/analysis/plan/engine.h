/* An engine as a plan sees it: which scheduler it has, and the settings that this one obeys. */
#pragma once

#include <jansson.h>

#include "analysis/plan/load.h"
#include "proto/records.h"

#define GRAPH_SIZES_MAX 128

enum knob {
    KNOB_SEQUENCES,
    KNOB_TOKEN_BUDGET,
    KNOB_CHUNK,    /* the most of a prompt in one step */
    KNOB_PREFILLS, /* the most prompts in one step */
    KNOB_KV_BLOCKS,
    KNOB_KV_TOKENS,    /* the same, in another unit */
    KNOB_MEMORY_SHARE, /* of the card; what is added goes to the KV cache */
    KNOB_CONSERVATIVENESS,
    KNOB_CHUNKED_PREFILL,
    KNOB_MIXED_CHUNK,
    KNOB_PREFIX_CACHE,
    KNOB_NO_PREFIX_CACHE,

    /* A session says nothing of how the engine would do with other values of these. */
    KNOB_FIXED,
    KNOB_BLOCK_SIZE = KNOB_FIXED,
    KNOB_WATERMARK,
    KNOB_RESERVES_PROMPT,
    KNOB_DRAFT_TOKENS,
    KNOB_COUNT
};

struct scheduler;
struct planned_step;

struct scheduler_model {
    const char *name;
    /* Fills a step, and may leave it empty. */
    void (*schedule)(struct scheduler *scheduler, struct planned_step *step);
    const char *knobs[KNOB_COUNT]; /* the engine's names; NULL for one that it lacks */
    const char *graph_sizes;       /* the setting that lists them */
    bool has_flags;                /* settings are given on a command line */
    bool takes_turns;              /* requests go round its replicas, not to the least busy */
    bool is_vllm;
    double watermark;          /* where it is no setting */
    bool looks_past_watermark; /* a request that would cross it does not hold up those behind */
};

extern const struct scheduler_model model_vllm, model_vllm_prefill_first, model_vllm_ascend,
    model_mindie, model_sglang;

struct engine {
    const struct scheduler_model *model;
    double knobs[KNOB_COUNT]; /* 0 sets no limit */
    int32_t replicas;
    int32_t graph_sizes[GRAPH_SIZES_MAX + 1]; /* ascending, and then 0 */

    double card_blocks, most_blocks; /* see room.h */

    /* These are learnt from the steps, since no setting tells them. */
    bool overlaps;        /* the next step is scheduled while one runs */
    bool launches_block;  /* and takes as long to launch as to run, which holds that one's output */
    bool overshoots;      /* and may then hold a request whose last token is on its way */
    bool shares_prefixes; /* a cached prefix takes no blocks of its own */
    bool is_early_sglang; /* 0.5, whose ways differ from those of 1.0 */
    bool trusts_lengths;  /* as SGLang 1.0 does where requests have ignore_eos */
    double drafted_share, acceptance; /* of decodes; and of a draft token, given those before it */
};

#define error_cannot_tell(error, ...) error_set(error, -ENOTSUP, "cannot_tell", __VA_ARGS__)

/*
 * The reason why it cannot be planned for, or NULL. `settings` are texts, by name. The other two
 * come from the steps, and may be NAN.
 */
const char *engine_read(struct engine *engine, const json_t *settings, double kv_blocks,
                        double replicas);

/*
 * -EINVAL, listing what can be set, for an unknown name or an impossible value. -ENOTSUP for a
 * setting that exists, and whose effect the session cannot tell.
 */
int engine_set(struct engine *engine, const json_t *settings, const char *name, const char *value,
               struct error *error);

/* -EINVAL if the engine would not start, or could not serve that load. */
int engine_check(const struct engine *engine, const struct load *load, struct error *error);

/* -EINVAL if the cards have no room for its KV cache; -ENOTSUP if that is not known. */
int engine_check_room(const struct engine *engine, const struct engine *recorded,
                      struct error *error);

/* Those that can be set, by the engine's names; or only those that differ from `other`, if any. */
json_t *engine_describe(const struct engine *engine, const struct engine *other);

/* The latter, to paste into a command line; null for an engine that takes none. */
json_t *engine_flags(const struct engine *engine, const struct engine *other);

static inline int32_t engine_limit(const struct engine *engine, enum knob knob)
{
    return engine->knobs[knob] >= 1 ? (int32_t)fmin(engine->knobs[knob], INT32_MAX) : INT32_MAX;
}

static inline int32_t engine_block_size(const struct engine *engine)
{
    return engine->knobs[KNOB_BLOCK_SIZE] >= 1 ? engine_limit(engine, KNOB_BLOCK_SIZE) : 1;
}

static inline bool engine_caches_prefixes(const struct engine *engine)
{
    if (engine->model->knobs[KNOB_PREFIX_CACHE])
        return engine->knobs[KNOB_PREFIX_CACHE];
    return !engine->knobs[KNOB_NO_PREFIX_CACHE];
}

/* The one to raise when requests are held for sequences, tokens or KV blocks. */
enum knob engine_knob_for(const struct engine *engine, enum hold hold);

/* Those that requests can have. */
int32_t engine_blocks(const struct engine *engine);

/* The captured size that a decode of so many tokens is padded to; 0 if it has no graph. */
int32_t engine_graph_size(const struct engine *engine, double tokens);
