#include "session/start.h"

#define WEEK_S (7 * 86400)
#define STEPS_MAX 1e15

static const char *const levels[] = { "service", "operator", "Level_none", "Level0",
                                      "Level1",  "Level2",   NULL };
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
    { "host_usage_hz", PARAM_INTEGER, 0, 50,
      .help = "Fewer samples of the host's CPU and memory use" },
    { "npu_memory_hz", PARAM_INTEGER, 0, 50, .help = "Fewer samples of the NPUs' memory use" },
    { "worker_spans", PARAM_BOOLEAN, .help = "Also record MindIE's workers, which slows them" },
    { "aic_metrics", PARAM_CHOICE, .choices = aic_metrics,
      .help = "Operators: which counters of the AI Cores" },
    { "stacks", PARAM_BOOLEAN, .help = "Operators: with Python stacks, which is slow" },
    { "shapes", PARAM_BOOLEAN, .help = "Operators: with the shapes of PyTorch's calls" },
    { "memory", PARAM_BOOLEAN, .help = "Operators: with memory use" },
    { "ranks", PARAM_LIST, 1, 9, .help = "Operators: only of these ranks" },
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
