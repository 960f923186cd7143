/*
 * What a step usually takes: the median of decode steps of about its size, and so much for each
 * prompt token. Medians, so that the slow steps that we look for do not move the yardstick.
 */
#include "analysis/diagnosis/stages.h"

#define CLASSES 128
#define CLASS_STEPS_MIN 3

/* Four classes for each doubling. */
static int size_class(int32_t tokens)
{
    int bits = 31 - __builtin_clz((uint32_t)tokens | 4);

    return 4 * (bits - 2) + (tokens >> (bits - 2));
}

/* A class with too few steps takes the figure of the next smaller, or else the next larger. */
static bool measure_decodes(const struct replica *replica, double usual_ns[static CLASSES])
{
    struct values classes[CLASSES] = { 0 };
    bool is_whole = true;

    VECTOR_FOREACH (step, &replica->steps)
        if (step_only_decodes(step))
            values_add(&classes[size_class(step->batch->decode_tokens)],
                       (double)step_work_ns(step));
    for (int i = 0; i < CLASSES; i++) {
        struct distribution times;

        is_whole &= values_finish(&classes[i], &times);
        usual_ns[i] = times.count >= CLASS_STEPS_MIN ? times.percentiles[P50]
                      : i > 0                        ? usual_ns[i - 1]
                                                     : NAN;
    }
    for (int i = CLASSES - 2; i >= 0; i--)
        if (isnan(usual_ns[i]))
            usual_ns[i] = usual_ns[i + 1];
    return is_whole;
}

/* Without decode steps to go by, a step's time is shared out by tokens. */
static double decode_part_ns(const struct step *step, const double usual_ns[static CLASSES])
{
    const struct batch *batch = step->batch;
    double usual = usual_ns[size_class(batch->decode_tokens)];

    if (!isnan(usual))
        return usual;
    return (double)step_work_ns(step) * batch->decode_tokens / (double)MAX(batch_tokens(batch), 1);
}

bool baseline_measure(struct replica *replica)
{
    double usual_ns[CLASSES];
    struct values token_times = { 0 };
    struct distribution token_ns;
    bool is_whole = measure_decodes(replica, usual_ns);

    VECTOR_FOREACH (step, &replica->steps) {
        if (!step->batch || step->batch->prefill_tokens == 0)
            continue;

        int64_t work_ns = step_work_ns(step);
        int64_t extra_ns = MAX(work_ns - (int64_t)decode_part_ns(step, usual_ns), 0);

        step->prefill_ns = step->batch->decode_size > 0 ? extra_ns : work_ns;
        values_add(&token_times, (double)extra_ns / step->batch->prefill_tokens);
    }
    is_whole &= values_finish(&token_times, &token_ns);
    replica->least_step_ns = usual_ns[0];
    replica->prefill_token_ns = token_ns.percentiles[P50];

    VECTOR_FOREACH (step, &replica->steps)
        if (step->batch)
            step->usual_ns =
                (int64_t)fmin(decode_part_ns(step, usual_ns) +
                                  fmax(replica->prefill_token_ns * step->batch->prefill_tokens, 0),
                              (double)TIME_MAX);
    return is_whole;
}
