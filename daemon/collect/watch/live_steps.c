/* The live ledger's running sums: each step divided among causes, as the diagnosis would. */
#include <math.h>

#include "collect/watch/live_ledger.h"
#include "session/rows.h"

/* Thinning leaves at most 2 * SPARSENESS * ln(HORIZON_NS / YOUTH_NS) marks, which is 716. */
#define SPARSENESS 32
#define YOUTH_NS (100 * NS_PER_MS)
#define HORIZON_NS (7200 * NS_PER_S)

/* A step, or the gap before it, while it is being divided. */
struct stretch {
    int64_t start_ns, end_ns, left_ns;
    int64_t sums[SUM_COUNT];
};

static int64_t book(struct stretch *stretch, enum cause cause, int64_t time_ns)
{
    time_ns = clamp(time_ns, 0, stretch->left_ns);
    stretch->sums[cause] += time_ns;
    stretch->left_ns -= time_ns;
    return time_ns;
}

static int64_t whole_ns(double ns)
{
    return (int64_t)fmin(fmax(ns, 0), (double)TIME_MAX);
}

/* A pause in the scheduler or in any rank stops them all, and two at once count once. */
void live_ledger_add_pause(struct live_ledger *ledger, struct pause pause)
{
    for (struct pause *other = ledger->pauses; other < ledger->pauses + LEDGER_PAUSES; other++) {
        if (other->loss != pause.loss || other->end_ns < pause.start_ns ||
            pause.end_ns < other->start_ns)
            continue;
        pause.start_ns = MIN(pause.start_ns, other->start_ns);
        pause.end_ns = MAX(pause.end_ns, other->end_ns);
        *other = (struct pause){ 0 };
    }
    ledger->pauses[ledger->pause_count++ % LEDGER_PAUSES] = pause;
}

static void book_pauses(const struct live_ledger *ledger, struct stretch *stretch, int64_t most_ns)
{
    for (unsigned i = 0; i < MIN(ledger->pause_count, LEDGER_PAUSES); i++) {
        const struct pause *pause = &ledger->pauses[i];
        int64_t overlap_ns =
            MIN(pause->end_ns, stretch->end_ns) - MAX(pause->start_ns, stretch->start_ns);

        if (overlap_ns > 0)
            most_ns -= book(stretch, CAUSE_LOSS + pause->loss, MIN(overlap_ns, most_ns));
    }
}

/* Of the time beyond what was due, the gap has as much as it is longer than the usual one. */
static void book_stall(struct live_ledger *ledger, struct stretch *gap, struct stretch *step,
                       int64_t stalled_ns)
{
    stalled_ns -=
        book(gap, CAUSE_LOSS + LOSS_STALL, MIN(gap->left_ns - ledger->usual_gap_ns, stalled_ns));
    book(step, CAUSE_LOSS + LOSS_STALL, stalled_ns);
}

static void book_host(struct live_ledger *ledger, struct stretch *gap, struct stretch *step,
                      const struct step_work *work, const struct step_pace *pace)
{
    int64_t lost_ns = step->end_ns - gap->start_ns - step->left_ns;

    book(gap, CAUSE_LOSS + LOSS_HOST, gap->left_ns);
    if (pace->has_gap)
        book(step, CAUSE_LOSS + LOSS_HOST,
             time_clamp(pace->gap_ns) + time_clamp(pace->inputs_ns) - lost_ns);
    if (work->graph_mode == GRAPH_REPLAYED && pace->set_by == PACE_DEVICE &&
        work->shape.measures[STEP_PREFILL_TOKENS] == 0)
        ledger->graph_ns = MIN(ledger->graph_ns ?: INT64_MAX, pace->device_ns);

    int64_t needed_ns = work->graph_mode == GRAPH_EAGER ? ledger->graph_ns : 0;
    book(step, CAUSE_HOST_LAUNCH, MIN(step->left_ns - needed_ns, pace->launch_ns));
}

/* What a step of `ns` took beyond its decodes. A model that has yet to learn has two stand-ins. */
static int64_t prompts_ns(struct live_ledger *ledger, struct step_shape shape, int64_t ns)
{
    double prompt = shape.measures[STEP_PREFILL_TOKENS],
           output = shape.measures[STEP_DECODE_TOKENS];

    if (prompt == 0) {
        ledger->decode_ns = ns;
        return 0;
    }
    shape.measures[STEP_PREFILL_TOKENS] = shape.measures[STEP_PREFILL_ATTENTION] = 0;
    return ns - (whole_ns(step_cost_estimate(&ledger->model.cost, &shape).ns)
                     ?: ledger->decode_ns ?: whole_ns((double)ns * output / (prompt + output)));
}

/* See charging.h. */
static void view_work(struct stretch *step, const struct step_work *work, int64_t prompts_ns)
{
    const float *measures = work->shape.measures;
    int64_t work_ns = step->left_ns;

    prompts_ns = clamp(prompts_ns, 0, work_ns);
    step->sums[work->hold] = work->hold == CAUSE_TOKEN_BUDGET ? work_ns - prompts_ns : work_ns;
    step->sums[CAUSE_QUEUED] = 0;
    if (measures[STEP_PREFILL_TOKENS] == 0)
        step->sums[CAUSE_DECODE] = work_ns;
    else
        step->sums[CAUSE_PREFILL_STALL] = measures[STEP_DECODE_TOKENS] > 0 ? prompts_ns : work_ns;
    step->sums[SUM_PROMPT_TOKENS] = (int64_t)fminf(measures[STEP_PREFILL_TOKENS], 1 << 24);
}

static void thin(struct live_ledger *ledger)
{
    struct ledger_mark *marks = ledger->marks;
    unsigned last = ledger->mark_count - 1, kept = 0;

    for (unsigned i = 0; i < last; i++) {
        int64_t age_ns = marks[last].time_ns - marks[i + 1].time_ns;

        if (age_ns <= HORIZON_NS && (!kept || marks[i + 1].time_ns - marks[kept - 1].time_ns >
                                                  (age_ns + YOUTH_NS) / SPARSENESS))
            marks[kept++] = marks[i];
    }
    marks[kept] = marks[last];
    ledger->mark_count = kept + 1;
}

static void add_mark(struct live_ledger *ledger, const struct stretch *stretch,
                     int64_t scheduled_ns)
{
    if (stretch->end_ns == live_ledger_end_ns(ledger))
        return;
    if (ledger->mark_count == LEDGER_MARKS)
        thin(ledger);

    struct ledger_mark *mark = &ledger->marks[ledger->mark_count++];
    mark->time_ns = stretch->end_ns;
    mark->scheduled_ns = scheduled_ns;
    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        mark->sums[sum] = mark > ledger->marks ? mark[-1].sums[sum] + stretch->sums[sum] : 0;
}

int64_t live_ledger_end_ns(const struct live_ledger *ledger)
{
    return ledger->mark_count ? ledger->marks[ledger->mark_count - 1].time_ns : 0;
}

void live_ledger_add_step(struct live_ledger *ledger, int64_t scheduled_ns, int64_t end_ns,
                          const struct step_work *work, const struct step_pace *pace)
{
    if (live_ledger_end_ns(ledger) - end_ns > HORIZON_NS) /* an earlier step had a wild time */
        ledger->mark_count = 0;

    int64_t free_ns = live_ledger_end_ns(ledger), begin_ns = MAX(scheduled_ns, free_ns);
    int64_t from_ns = work->is_awaited && free_ns ? free_ns : begin_ns;
    struct stretch gap = { from_ns, begin_ns, begin_ns - from_ns };
    struct stretch step = { begin_ns, MAX(end_ns, begin_ns), MAX(end_ns - begin_ns, 0) };
    struct step_estimate due = step_cost_estimate(&ledger->model.cost, &work->shape);

    /* A host that runs ahead of its devices can pause without holding them up. */
    bool runs_ahead = scheduled_ns < free_ns || pace->set_by == PACE_DEVICE;
    book_pauses(ledger, &gap, gap.left_ns);
    book_pauses(ledger, &step, gap.left_ns + step.left_ns - (runs_ahead ? whole_ns(due.ns) : 0));

    int64_t took_ns = gap.left_ns + step.left_ns;
    if (step_estimate_is_stall(&due, (double)took_ns))
        book_stall(ledger, &gap, &step, took_ns - whole_ns(due.ns));
    else
        ledger->usual_gap_ns = gap.left_ns;

    int64_t for_prompts_ns = prompts_ns(ledger, work->shape, gap.left_ns + step.left_ns);
    book_host(ledger, &gap, &step, work, pace);
    view_work(&step, work, for_prompts_ns);
    add_mark(ledger, &gap, scheduled_ns);
    add_mark(ledger, &step, scheduled_ns);
    if (took_ns > 0)
        step_model_observe(&ledger->model, &work->shape, (double)took_ns);
}
