/*
 * How many tokens a step gave a request, which no event states.
 *
 * A batch member's `iter` is its outputs so far and the placeholders behind them. The scheduler
 * adds as many placeholders as a step can give tokens, until it has a few steps' worth; from then
 * on it adds as many as were filled. So `iter`, less the most placeholders that there can be, grows
 * as the output does, a few steps late. The last response makes up for that from the stated total.
 */
#include <sys/param.h>

#include "parts.h"

/* See Scheduler::CalculatePlaceHolderNum(). Without asynchronous scheduling it is one less. */
#define PLACEHOLDER_STEPS 3

/* A request's first step shows the width. Until one has been seen, the widest step stands in. */
static void learn_width(struct translator *translator, uint32_t before, uint32_t after)
{
    if (after <= before)
        return;
    if (before == 0 || !translator->is_width_exact)
        translator->step_width = before ? MAX(translator->step_width, after - before) : after;
    translator->is_width_exact |= before == 0;
}

/* What it has surely been given by the time of that `iter`. */
static int64_t outputs_at(const struct translator *translator, uint32_t iter)
{
    return MAX(iter - (int64_t)PLACEHOLDER_STEPS * translator->step_width, 0);
}

/* Those from before the window too. */
static int64_t outputs_counted(const struct translator *translator, const struct progress *progress)
{
    return outputs_at(translator, progress->first_iter) + progress->counted;
}

void tokens_note_iter(struct translator *translator, struct progress *progress, uint32_t iter)
{
    if (iter == NPUPROF_UNKNOWN)
        return;
    if (!progress->has_iter)
        progress->first_iter = iter;
    else if (iter == 0 && progress->iter > 0) /* recomputed in chunks: `iter` starts again */
        progress->in_prompt = outputs_counted(translator, progress);
    else
        learn_width(translator, progress->iter, iter);
    progress->iter = iter;
    progress->has_iter = true;
}

uint32_t tokens_take(const struct translator *translator, struct progress *progress, uint32_t total)
{
    int64_t count = 1;

    if (translator->step_width > 1 && progress->has_iter) {
        int64_t outputs = total != NPUPROF_UNKNOWN
                              ? total
                              : progress->in_prompt + outputs_at(translator, progress->iter);

        count = MIN(MAX(outputs - outputs_counted(translator, progress), 1), INT32_MAX);
    }
    progress->counted += count;
    return (uint32_t)count;
}
