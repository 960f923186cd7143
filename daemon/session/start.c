#include "session/start.h"

#include "base/config/config.h"
#include "base/text.h"
#include "proto/control.h"

#define refuse(error, ...) error_set(error, -EINVAL, "invalid_parameter", __VA_ARGS__)

#define WEEK_S (7 * 86400)
#define STEPS_MAX 1e15

static const char *const levels[] = { "service", "kernel", "operator", "Level_none",
                                      "Level0",  "Level1", "Level2",   NULL };
static const char *const aic_metrics[] = { "AiCoreNone",
                                           "PipeUtilization",
                                           "ArithmeticUtilization",
                                           "Memory",
                                           "MemoryL0",
                                           "MemoryUB",
                                           "ResourceConflictRatio",
                                           "L2Cache",
                                           "MemoryAccess",
                                           NULL };

const struct param window_params[] = {
    { "name", PARAM_TEXT, 0, WINDOW_TEXT_MAX, .help = "A name for the session" },
    { "labels", PARAM_PAIRS, 0, WINDOW_TEXT_MAX, .help = "Pairs to keep with it: key=value,..." },
    { "level", PARAM_CHOICE, .choices = levels, .help = "What to record" },
    { "duration", PARAM_DURATION, 0.001, WEEK_S, .help = "Stop by itself after this long" },
    { "delay", PARAM_DURATION, 0, WEEK_S, .help = "Start this much later" },
    { "before", PARAM_DURATION, 0, WEEK_S,
      .help = "Begin this long ago, from the flight recorder" },
    { "num_steps", PARAM_INTEGER, 1, STEPS_MAX,
      .help = "Stop by itself after so many engine steps" },
    { "start_step", PARAM_INTEGER, 0, STEPS_MAX,
      .help = "Start at this step, counted from the engine's start" },
    { "instances", PARAM_LIST, 1, 255, .help = "Record only these served models" },
    { "sample_hz", PARAM_INTEGER, 1, 50, .help = "Samples a second of each counter" },
    { "stack_hz", PARAM_INTEGER, 0, CONTROL_STACK_HZ_MAX,
      .help = "Samples a second of the Python stacks; 0 for none" },
    { "host_usage_hz", PARAM_INTEGER, 0, 50,
      .help = "Fewer samples of the host's CPU and memory use" },
    { "npu_memory_hz", PARAM_INTEGER, 0, 50, .help = "Fewer samples of the NPUs' memory use" },
    { "worker_spans", PARAM_BOOLEAN, .help = "Also record MindIE's workers, which slows them" },
    { "aic_metrics", PARAM_CHOICE, .choices = aic_metrics,
      .help = "Operators: which counters of the AI Cores" },
    { "stacks", PARAM_BOOLEAN, .help = "Operators: with Python stacks, which is slow" },
    { "shapes", PARAM_BOOLEAN, .help = "Operators: with the shapes of PyTorch's calls" },
    { "memory", PARAM_BOOLEAN, .help = "Operators: with memory use" },
    { "ranks", PARAM_LIST, 1, 9, .help = "Operators or kernels: only of these ranks" },
    { 0 },
};

const struct param snapshot_params[] = {
    { "before", PARAM_DURATION, 0.001, WEEK_S,
      .help = "How far back; by default, all that is held" },
    { "name", PARAM_TEXT, 0, WINDOW_TEXT_MAX, .help = "A name for the session" },
    { "labels", PARAM_PAIRS, 0, WINDOW_TEXT_MAX, .help = "Pairs to keep with it: key=value,..." },
    { "instances", PARAM_LIST, 1, 255, .help = "Save only these served models" },
    { 0 },
};

const struct param recorder_params[] = {
    { "seconds", PARAM_DURATION, 0, RECORDER_SECONDS_MAX,
      .help = "How much of the past to keep; at first 60 s" },
    { "size", PARAM_SIZE, RECORDER_SIZE_MIN, RECORDER_SIZE_MAX,
      .help = "The most memory to keep it in" },
    { 0 },
};

static int parse_ranks(struct operator_options *options, const json_t *ranks, struct error *error)
{
    for (size_t i = 0; i < json_array_size(ranks) && i < PARAM_ITEMS_MAX; i++) {
        const char *rank = json_string_value(json_array_get(ranks, i));

        if (rank[strspn(rank, "0123456789")])
            return refuse(error, "'ranks' must be a list of numbers, such as 0,1");
        options->ranks[options->rank_count++] = strtoll(rank, NULL, 10);
    }
    return 0;
}

static int refuse_operator_options(const json_t *params, struct error *error)
{
    static const char *const names[] = { "aic_metrics", "stacks", "shapes", "memory" };

    for (size_t i = 0; i < LENGTH(names); i++) {
        const json_t *value = json_object_get(params, names[i]);

        if (value && !json_is_false(value))
            return refuse(error, "'%s' needs level=operator", names[i]);
    }
    return 0;
}

static int parse_operators(struct start *start, const json_t *params, struct error *error)
{
    const char *level = params_text(params, "level", "service");
    const json_t *ranks = json_object_get(params, "ranks");

    start->kernels = text_equal(level, "kernel");
    if (text_equal(level, "service") && ranks)
        return refuse(error, "'ranks' needs level=operator or level=kernel");
    if (text_equal(level, "service") || start->kernels)
        return refuse_operator_options(params, error)
                   ?: parse_ranks(&start->operators, ranks, error);
    if (text_equal(level, "operator"))
        level = "Level1";

    bool has_counters = text_equal(level, "Level1") || text_equal(level, "Level2");
    start->operators = (struct operator_options){
        .level = level,
        .aic_metrics =
            params_text(params, "aic_metrics", has_counters ? "PipeUtilization" : "AiCoreNone"),
        .stacks = params_flag(params, "stacks", false),
        .shapes = params_flag(params, "shapes", false),
        .memory = params_flag(params, "memory", false),
    };
    if (start->start_step)
        return refuse(error, "'start_step' does not go with an operator level; use 'delay'");
    if (!has_counters && !text_equal(start->operators.aic_metrics, "AiCoreNone"))
        return refuse(error, "'aic_metrics' needs level=operator, Level1 or Level2");
    return parse_ranks(&start->operators, ranks, error);
}

static void parse_lists(struct start *start, const json_t *params)
{
    json_t *labels = json_object_get(params, "labels"), *value;
    json_t *instances = json_object_get(params, "instances");
    const char *key;
    size_t i;

    json_object_foreach (labels, key, value)
        if (start->label_count < PARAM_ITEMS_MAX)
            start->labels[start->label_count++] =
                (struct start_label){ key, json_string_value(value) };
    json_array_foreach (instances, i, value)
        if (i < PARAM_ITEMS_MAX)
            start->instances[start->instance_count++] = json_string_value(value);
}

int start_parse(struct start *ret, const json_t *params, struct error *error)
{
    *ret = (struct start){
        .texts = (json_t *)params,
        .name = params_text(params, "name", NULL),
        .duration_ns = params_ns(params, "duration", 0),
        .delay_ns = params_ns(params, "delay", 0),
        .before_ns = params_ns(params, "before", 0),
        .num_steps = params_integer(params, "num_steps", 0),
        .start_step = params_integer(params, "start_step", 0),
        .sample_hz = params_integer(params, "sample_hz", 0),
        .stack_hz = params_integer(params, "stack_hz", START_DEFAULT_RATE),
        .host_usage_hz = params_integer(params, "host_usage_hz", START_ALL_SAMPLES),
        .npu_memory_hz = params_integer(params, "npu_memory_hz", START_ALL_SAMPLES),
        .worker_spans = params_flag(params, "worker_spans", false),
    };
    parse_lists(ret, params);

    int r = parse_operators(ret, params, error);
    if (r >= 0 && ret->before_ns && (ret->start_step || ret->num_steps))
        return refuse(error, "'before' goes with neither 'start_step' nor 'num_steps'");
    return r;
}
