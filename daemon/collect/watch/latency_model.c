#include "collect/watch/latency_model.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/auto.h"
#include "proto/clock.h"

#define SHORT_PROMPT_TOKENS 128
#define TRUSTED_SECONDS_MIN 5
#define TRUSTED_SECONDS_MAX 120
/* Of time spent at that load, so that the day's peak is remembered through the night. */
#define MEMORY_NS (3600 * NS_PER_S)
#define VISIT_NS (10 * NS_PER_S)

static int class_of(const struct wait *wait)
{
    uint64_t in_flight = MAX(wait->in_flight, 1);
    uint64_t prompts = (uint64_t)MAX(wait->prompt_tokens, 0) / SHORT_PROMPT_TOKENS;
    int load = 63 - __builtin_clzll(in_flight * in_flight);
    int prompt = prompts ? 64 - __builtin_clzll(prompts) : 0;

    return MIN(prompt, LATENCY_PROMPTS - 1) * LATENCY_LOADS + MIN(load, LATENCY_LOADS - 1);
}

/* A young model makes do with little. In an old one, a growing queue must not become usual. */
static unsigned trusted_seconds(const struct latency_model *model)
{
    return MIN(TRUSTED_SECONDS_MIN + model->seconds / 100, TRUSTED_SECONDS_MAX);
}

/* By the nearest class that is known well enough. 0 if none is. */
static double usual_ns(const struct latency_model *model, int wanted)
{
    unsigned trusted = trusted_seconds(model);
    int least = INT_MAX;
    double ns = 0;

    for (int i = 0; i < (int)LENGTH(model->classes) && least > 0; i++) {
        int index = (wanted + i) % (int)LENGTH(model->classes);
        const struct latency_class *class = &model->classes[index];

        if (class->seconds < trusted)
            continue;

        /* In half-octaves. */
        int load = wanted % LATENCY_LOADS - index % LATENCY_LOADS;
        int prompt = 2 * (wanted / LATENCY_LOADS - index / LATENCY_LOADS);
        if (abs(load) + abs(prompt) >= least)
            continue;
        least = abs(load) + abs(prompt);
        ns = class->sum_ns / class->count * exp2(MAX(load, 0) / 4.0 + MAX(prompt, 0) / 2.0);
    }
    return ns;
}

static void learn(struct latency_class *class, int64_t now_ns)
{
    int64_t visit_ns = MIN(MAX(now_ns - class->learnt_ns, 0), VISIT_NS);
    double kept = 1 - (double)visit_ns / MEMORY_NS;

    class->sum_ns = kept * class->sum_ns + class->new_ns;
    class->count = kept * class->count + class->new_count;
    class->learnt_ns = now_ns;
    class->seconds++;
}

bool latency_model_judge(struct latency_model *model, const struct cusum_rule *rule,
                         int64_t time_ns, struct excess *ret)
{
    if (!cusum_is_due(&model->cusum, time_ns))
        return false;

    enum cusum_result result = cusum_judge(&model->cusum, rule, ret);
    model->seconds = result == CUSUM_NEW_NORMAL ? 0 : model->seconds + (result == CUSUM_USUAL);
    for (size_t i = 0; i < LENGTH(model->classes); i++) {
        struct latency_class *class = &model->classes[i];

        if (result == CUSUM_NEW_NORMAL)
            *class = (struct latency_class){ 0 };
        if (!class->new_count)
            continue;
        if (result == CUSUM_USUAL)
            learn(class, model->cusum.judged_ns);
        class->new_ns = class->new_count = 0;
    }
    model->last_usual_ns = 0;
    return result == CUSUM_ALARM;
}

void latency_model_add(struct latency_model *model, const struct wait *wait)
{
    int index = class_of(wait);
    double ns = (double)MAX(wait->ns, 1);

    if (index != model->last_class || !model->last_usual_ns)
        model->last_usual_ns = usual_ns(model, index);
    model->last_class = index;
    if (wait->is_cut_short && ns <= model->last_usual_ns)
        return;
    cusum_add(&model->cusum, wait->end_ns, ns, model->last_usual_ns);
    if (wait->is_cut_short)
        return;
    model->classes[index].new_ns += ns;
    model->classes[index].new_count++;
}
