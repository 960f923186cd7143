#include "analysis/plan/engine.h"

#include <sys/param.h>

#include "base/text.h"

#define DRAFTS_MAX 64

static const struct param knob_types[KNOB_FIXED] = {
    [KNOB_SEQUENCES] = { NULL, PARAM_INTEGER, 1, 1 << 16 },
    [KNOB_TOKEN_BUDGET] = { NULL, PARAM_INTEGER, 1, 1 << 24 },
    [KNOB_CHUNK] = { NULL, PARAM_INTEGER, -1, 1 << 24 },
    [KNOB_PREFILLS] = { NULL, PARAM_INTEGER, 1, 1 << 16 },
    [KNOB_KV_BLOCKS] = { NULL, PARAM_INTEGER, 2, 1 << 30 },
    [KNOB_KV_TOKENS] = { NULL, PARAM_INTEGER, 1, 1 << 30 },
    [KNOB_MEMORY_SHARE] = { NULL, PARAM_NUMBER, 0.01, 1 },
    [KNOB_CONSERVATIVENESS] = { NULL, PARAM_NUMBER, 0.01, 100 },
    [KNOB_CHUNKED_PREFILL] = { NULL, PARAM_BOOLEAN },
    [KNOB_MIXED_CHUNK] = { NULL, PARAM_BOOLEAN },
    [KNOB_PREFIX_CACHE] = { NULL, PARAM_BOOLEAN },
    [KNOB_NO_PREFIX_CACHE] = { NULL, PARAM_BOOLEAN },
};

/* They change what a step costs. An engine records none of them while it is unset. */
static const char *const unmodelled[] = {
    "chip",
    "device",
    "quantization",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "tp_size",
    "pp_size",
    "speculative_config",
    "speculative_method",
    "num_speculative_tokens",
    "speculative_algorithm",
    "kv_connector",
    NULL,
};

/* With another value than this, a request's steps are not those of one scheduler, in turn. */
static const struct {
    const char *setting, *plain, *reason;
} obstacles[] = {
    { "pipeline_parallel_size", "1", "pipeline stages are not modelled" },
    { "pp_size", "1", "pipeline stages are not modelled" },
    { "num_scheduler_steps", "1", "multi-step scheduling is not modelled" },
    { "disaggregation_mode", "null", "separate prefill and decode nodes are not modelled" },
    { "kv_role", "kv_both", "separate prefill and decode nodes are not modelled" },
};

static double number_of(const json_t *settings, const char *name)
{
    const char *text = name ? params_text(settings, name, "") : "";
    double value = text_equal(text, "true") ? 1 : strtod(text, NULL);

    return isfinite(value) ? value : 0;
}

static const struct scheduler_model *model_of(const json_t *settings)
{
    const char *class = params_text(settings, "scheduler_cls", "");

    if (json_object_get(settings, "max_prefill_tokens"))
        return &model_sglang;
    if (json_object_get(settings, "maxBatchSize"))
        return &model_mindie;
    if (!json_object_get(settings, "max_num_seqs"))
        return NULL;
    if (number_of(settings, "enable_chunked_prefill"))
        return &model_vllm;
    if (strstr(class, ".AscendScheduler"))
        return &model_vllm_ascend;
    return text_after(class, "vllm.core.") ? &model_vllm_prefill_first : &model_vllm;
}

static int by_size(const void *a, const void *b)
{
    return ORDER(*(const int32_t *)a, *(const int32_t *)b);
}

static void read_graph_sizes(struct engine *engine, const json_t *settings)
{
    const char *name = engine->model->graph_sizes;
    json_auto_t *sizes = json_loads(name ? params_text(settings, name, "") : "", 0, NULL);
    size_t count = 0;

    if (number_of(settings, "enforce_eager") || number_of(settings, "disable_cuda_graph") ||
        json_array_size(sizes) > GRAPH_SIZES_MAX)
        return;
    for (size_t i = 0; i < json_array_size(sizes); i++)
        engine->graph_sizes[count++] =
            (int32_t)clamp(json_integer_value(json_array_get(sizes, i)), 1, INT32_MAX);
    qsort(engine->graph_sizes, count, sizeof(*engine->graph_sizes), by_size);
}

const char *engine_read(struct engine *engine, const json_t *settings, double kv_blocks,
                        double replicas)
{
    const struct scheduler_model *model = model_of(settings);

    if (!model)
        return "the engine did not state the settings of a scheduler that npuprof knows";
    for (size_t i = 0; i < LENGTH(obstacles); i++)
        if (!text_equal(params_text(settings, obstacles[i].setting, obstacles[i].plain),
                        obstacles[i].plain))
            return obstacles[i].reason;

    *engine = (struct engine){ model };
    for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
        engine->knobs[knob] = number_of(settings, model->knobs[knob]);
    if (model->knobs[KNOB_CHUNKED_PREFILL] &&
        !json_object_get(settings, model->knobs[KNOB_CHUNKED_PREFILL]))
        engine->knobs[KNOB_CHUNKED_PREFILL] = true;
    engine->replicas = (int32_t)fmin(fmax(replicas, 1), 1024);
    /* Blocks of an unknown size cannot be counted, so the cache is then taken to be enough. */
    engine->knobs[KNOB_KV_BLOCKS] = engine->knobs[KNOB_BLOCK_SIZE] >= 1 ? fmax(kv_blocks, 0) : 0;
    engine->knobs[KNOB_DRAFT_TOKENS] = fmin(fmax(engine->knobs[KNOB_DRAFT_TOKENS], 0), DRAFTS_MAX);
    engine->knobs[KNOB_WATERMARK] = engine->knobs[KNOB_WATERMARK] ?: model->watermark;
    read_graph_sizes(engine, settings);
    return NULL;
}

static int refuse(const struct engine *engine, const char *problem, struct error *error)
{
    char names[300] = "";

    for (enum knob knob = 0; knob < KNOB_FIXED; knob++)
        if (engine->model->knobs[knob])
            text_append(names, sizeof(names), ", ", "%s", engine->model->knobs[knob]);
    return error_set(error, -EINVAL, "invalid_parameter", "%.200s. With %s, a plan can set %s",
                     problem, engine->model->name, names);
}

static int no_room_known(struct error *error)
{
    return error_cannot_tell(
        error,
        "the size of a KV block, or the memory of the engine's cards, is not in the session");
}

static int resize_cache(struct engine *engine, double blocks, struct error *error)
{
    bool is_in_tokens = engine->knobs[KNOB_KV_TOKENS] >= 1;
    double *size = &engine->knobs[is_in_tokens ? KNOB_KV_TOKENS : KNOB_KV_BLOCKS];

    if (isnan(blocks))
        return no_room_known(error);
    *size = fmax(*size + floor(blocks) * (is_in_tokens ? engine_block_size(engine) : 1), 1);
    return 0;
}

static int set_knob(struct engine *engine, enum knob knob, const char *value, struct error *error)
{
    struct param table[2] = { knob_types[knob] };
    json_auto_t *parsed = json_object();
    bool was_caching = engine_caches_prefixes(engine);
    struct error cause;

    table->name = engine->model->knobs[knob];
    if (params_set_text(parsed, table, table->name, value, &cause) < 0)
        return refuse(engine, cause.message, error);

    const json_t *result = json_object_get(parsed, table->name);
    double before = engine->knobs[knob];
    engine->knobs[knob] = json_is_true(result) ? 1 : json_number_value(result);
    if (knob >= KNOB_KV_BLOCKS && knob <= KNOB_MEMORY_SHARE && before == 0)
        return no_room_known(error);
    if (knob == KNOB_MEMORY_SHARE && engine->knobs[knob] != before)
        return resize_cache(engine, (engine->knobs[knob] - before) * engine->card_blocks, error);
    if (!was_caching && engine_caches_prefixes(engine))
        return error_cannot_tell(
            error, "prompts are not recorded, so only a session with the prefix cache on "
                   "can tell how much they share");
    return 0;
}

int engine_set(struct engine *engine, const json_t *settings, const char *name, const char *value,
               struct error *error)
{
    char plain[64], problem[128];

    /* People paste the flag. */
    text_copy_to(plain, sizeof(plain), name + strspn(name, "-"), strlen(name + strspn(name, "-")));
    for (char *dash = plain; (dash = strchr(dash, '-'));)
        *dash = '_';

    for (enum knob knob = 0; knob < KNOB_FIXED; knob++)
        if (text_equal(engine->model->knobs[knob] ?: "-", plain))
            return set_knob(engine, knob, value, error);
    if (text_equal(params_text(settings, plain, "\n"), value))
        return 0;
    if (json_object_get(settings, plain) || strview_is_among(strview_of(plain), unmodelled))
        return error_cannot_tell(
            error, "the session cannot tell what another %s would do; record one with it", plain);
    snprintf(problem, sizeof(problem), "there is no setting '%s'", plain);
    return refuse(engine, problem, error);
}

int32_t engine_blocks(const struct engine *engine)
{
    if (engine->knobs[KNOB_KV_TOKENS] >= 1)
        return engine_limit(engine, KNOB_KV_TOKENS) / engine_block_size(engine);
    return engine_limit(engine, KNOB_KV_BLOCKS) - engine->model->is_vllm; /* its null block */
}

int engine_check(const struct engine *engine, const struct load *load, struct error *error)
{
    const char *const *names = engine->model->knobs;
    int32_t budget = engine_limit(engine, KNOB_TOKEN_BUDGET);
    char problem[200] = "";

    if (engine->model->is_vllm && budget < engine_limit(engine, KNOB_SEQUENCES))
        snprintf(problem, sizeof(problem), "vLLM does not start with %s below %s",
                 names[KNOB_TOKEN_BUDGET], names[KNOB_SEQUENCES]);
    else if (engine->model != &model_sglang && !engine->knobs[KNOB_CHUNKED_PREFILL] &&
             budget < load->longest_prompt)
        snprintf(problem, sizeof(problem), "%s is below the longest prompt, of %d tokens",
                 names[KNOB_TOKEN_BUDGET], load->longest_prompt);
    else if ((int64_t)engine_blocks(engine) * engine_block_size(engine) < load->longest_sequence)
        snprintf(problem, sizeof(problem),
                 "the KV cache would not hold the longest request, of %d tokens",
                 load->longest_sequence);
    return problem[0] ? refuse(engine, problem, error) : 0;
}

int engine_check_room(const struct engine *engine, const struct engine *recorded,
                      struct error *error)
{
    if (engine_blocks(engine) <= engine_blocks(recorded) ||
        engine_blocks(engine) <= engine->most_blocks)
        return 0;
    if (isnan(engine->most_blocks))
        return no_room_known(error);
    return error_set(error, -EINVAL, "invalid_parameter",
                     "the cards have room for a KV cache of at most %.0f blocks, or %.0f tokens",
                     engine->most_blocks, engine->most_blocks * engine_block_size(engine));
}

static json_t *describe_knob(enum knob knob, double value)
{
    if (knob_types[knob].type == PARAM_BOOLEAN)
        return json_boolean(value);
    if (value == 0 && knob != KNOB_CHUNK) /* the engine did not state it */
        return json_null();
    if (knob_types[knob].type == PARAM_NUMBER)
        return json_real(value);
    return json_integer((json_int_t)fmax(fmin(value, INT32_MAX), -1));
}

json_t *engine_describe(const struct engine *engine, const struct engine *other)
{
    json_auto_t *object = json_object();

    for (enum knob knob = 0; knob < KNOB_FIXED; knob++) {
        const char *name = engine->model->knobs[knob];
        double value = engine->knobs[knob];

        if (name && (!other || other->knobs[knob] != value) &&
            json_object_set_new(object, name, describe_knob(knob, value)) < 0)
            return NULL;
    }
    return TAKE(object);
}

json_t *engine_flags(const struct engine *engine, const struct engine *other)
{
    char flags[512] = "";

    for (enum knob knob = 0; knob < KNOB_FIXED; knob++) {
        const char *name = engine->model->knobs[knob];
        double value = engine->knobs[knob];

        if (!name || other->knobs[knob] == value)
            continue;
        if (knob_types[knob].type != PARAM_BOOLEAN)
            text_append(flags, sizeof(flags), " ", "--%s=%.10g", name, value);
        else if (value || engine->model->is_vllm) /* only vLLM has a flag for "off" */
            text_append(flags, sizeof(flags), " ", "--%s%s", value ? "" : "no-", name);
    }
    for (char *underscore = flags; (underscore = strchr(underscore, '_'));)
        *underscore = '-';
    return engine->model->has_flags ? json_string(flags) : json_null();
}

int32_t engine_graph_size(const struct engine *engine, double tokens)
{
    const int32_t *size = engine->graph_sizes;

    while (*size && *size < tokens)
        size++;
    return *size;
}

enum knob engine_knob_for(const struct engine *engine, enum hold hold)
{
    bool is_chunk_smaller =
        engine_limit(engine, KNOB_CHUNK) < engine_limit(engine, KNOB_TOKEN_BUDGET);

    if (hold == HOLD_KV_BLOCKS)
        return engine->model->knobs[KNOB_KV_TOKENS] ? KNOB_KV_TOKENS : KNOB_KV_BLOCKS;
    if (hold == HOLD_TOKENS)
        return engine->model == &model_sglang && is_chunk_smaller ? KNOB_CHUNK : KNOB_TOKEN_BUDGET;
    return KNOB_SEQUENCES;
}
