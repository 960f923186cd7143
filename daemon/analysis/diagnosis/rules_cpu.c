/*
 * The engine's threads went short of CPU.
 *
 * A thread that polls can wait for a CPU all day and delay nothing. So a wait counts only for as
 * much as the steps of that same second lost in ways that it could have caused.
 */
#include "analysis/diagnosis/rule.h"
#include "analysis/diagnosis/step_samples.h"

#define WINDOW_NS NS_PER_S /* the host is sampled once a second */
#define PERCENT_MIN 5      /* below it, a whole process is passed over */
#define STALL_COVER 0.8    /* of a stall, that the wait must cover to stand for it */

struct cpu_cursors {
    struct gauge_cursor cpu, waiting, busiest, periods, throttled;
};

/* The share of its time that a process waited, or NAN. */
typedef double starvation_meter(struct cpu_cursors *cursors, int64_t time_ns);

static double share_throttled(struct cpu_cursors *cursors, int64_t time_ns)
{
    double periods = gauge_rate(&cursors->periods, time_ns);

    if (isnan(periods))
        return NAN;
    return periods < PERCENT_MIN ? 0
                                 : fmin(periods, gauge_rate(&cursors->throttled, time_ns)) / 100;
}

/*
 * Idle threads that poll wait for each other, so only the busiest counts, if the session tells it
 * apart. Threads that a quota holds back count as waiting too, and those are the other rule's.
 */
static double share_waiting(struct cpu_cursors *cursors, int64_t time_ns)
{
    double waiting = gauge_rate(&cursors->waiting, time_ns);
    double cpu = gauge_rate(&cursors->cpu, time_ns);

    if (share_throttled(cursors, time_ns) > 0)
        return 0;
    return cursors->busiest.gauge ? gauge_rate(&cursors->busiest, time_ns) / 100
                                  : waiting / fmax(waiting + cpu, 100);
}

static struct gauge_cursor cursor_of(const struct evaluation *evaluation,
                                     const struct engine_process *process, const char *metric)
{
    return gauges_cursor(evaluation->deployment->gauges, metric, process->node, COUNT_UNKNOWN,
                         process->pid);
}

/* One process, second by second. */
struct starvation {
    const struct engine_process *process;
    struct cpu_cursors cursors;
    bool has_stacks;
    struct sample_walk stacks;
    const struct step_sample *sample; /* the next */
    double lost_ns, short_ns;         /* the latter is of the seconds in which it lost any */
};

/* Code that the user added to the engine owns its wait too, which would go with it. */
static bool is_engines_wait(const struct stacks *stacks, const struct step_sample *sample)
{
    return sample->step && !sample->is_idle && sample->kind->state == STATE_RUNNABLE &&
           !(sample->kind->holds_gil && stack_is_plugged_in(&stacks->tree, sample->kind));
}

/* Stacks tell a thread that had work from one that polled; the host's counters do not. */
static double runnable_ns(struct starvation *starvation, int64_t until_ns)
{
    double sum_ns = 0;

    for (const struct step_sample *sample;
         (sample = starvation->sample) && sample->time_ns < until_ns;
         starvation->sample = sample_walk_next(&starvation->stacks))
        if (is_engines_wait(starvation->stacks.stacks, sample))
            sum_ns += (double)sample->weight_ns;
    return sum_ns;
}

/* The part of a step that the process's wait can have caused. */
static double exposed_ns(const struct starvation *starvation, const struct step *step)
{
    if (!step->batch)
        return step->running > 0 && starvation->has_stacks ? (double)step_work_ns(step) : 0;

    /* With nothing to hide behind, whatever a working thread waits is added to the step. */
    bool is_serial = !step->is_overlapped && step->batch->pace.set_by != PACE_DEVICE;
    int64_t work_ns = starvation->has_stacks && is_serial
                          ? step_work_ns(step)
                          : MAX(step_work_ns(step) - (int64_t)step->usual_ns, step->launch_ns);

    return (double)(work_ns + step_lost_ns(step, LOSS_HOST) - step->python_ns +
                    (step->straggler == starvation->process ? step_lost_ns(step, LOSS_RANK) : 0));
}

static void lose_window(struct evaluation *evaluation, struct starvation *starvation,
                        const struct step *first, const struct step *end, double waited_ns)
{
    double exposed = 0, stalled = 0, length_ns = 0;

    for (const struct step *step = first; step < end; step++) {
        exposed += exposed_ns(starvation, step);
        stalled += (double)step_lost_ns(step, LOSS_STALL);
        length_ns += (double)step_ns(step);
    }

    bool has_stalls =
        stalled > 0 && waited_ns >= STALL_COVER * stalled && stalled < WINDOW_NS / 2.0;
    double share = fmin(fmax(ratio(waited_ns - (has_stalls ? stalled : 0), exposed), 0), 1);
    for (const struct step *step = first; step < end; step++) {
        double lost_ns = share * exposed_ns(starvation, step) +
                         (has_stalls ? (double)step_lost_ns(step, LOSS_STALL) : 0);

        evaluation_lose(evaluation, step, lost_ns);
        starvation->lost_ns += lost_ns;
    }
    starvation->short_ns += length_ns;
}

static void lose_waits(struct evaluation *evaluation, struct starvation *starvation,
                       starvation_meter *meter)
{
    const struct step *steps = evaluation->replica->steps.items;
    const struct step *last = steps + evaluation->replica->steps.count - 1;

    sample_walk_begin(&starvation->stacks, evaluation->deployment, evaluation->replica,
                      starvation->process, steps->from_ns, last->end_ns);
    starvation->sample = sample_walk_next(&starvation->stacks);
    starvation->has_stacks = starvation->sample && starvation->sample->kind->state != STATE_UNKNOWN;
    for (const struct step *first = steps, *end = steps; first <= last; first = end) {
        double length_ns = 0;

        for (; end <= last && end->from_ns < first->from_ns + WINDOW_NS; end++)
            length_ns += (double)step_ns(end);

        int64_t middle_ns = first->from_ns / 2 + end[-1].end_ns / 2;
        double share = meter(&starvation->cursors, middle_ns);
        double proven_ns = runnable_ns(starvation, end[-1].end_ns);

        /* A quota stops the sampler too, so it misses waits. But then no thread polls either. */
        if (meter == share_throttled)
            proven_ns = fmax(proven_ns,
                             gauge_rate(&starvation->cursors.busiest, middle_ns) / 100 * length_ns);
        if (share > 0)
            lose_window(evaluation, starvation, first, end,
                        starvation->has_stacks ? proven_ns : share * length_ns);
    }
}

static double mean_cpu_pressure(const struct evaluation *evaluation, int16_t node)
{
    const struct gauge *gauge = gauges_find(evaluation->deployment->gauges, "host.cpu_pressure_pct",
                                            node, COUNT_UNKNOWN, COUNT_UNKNOWN);

    return gauge ? tally_mean(&gauge->series->tally) : NAN;
}

/* False if no process has samples of the gauge that the meter goes by. */
static bool check_starvation(struct evaluation *evaluation, starvation_meter *meter,
                             const char *how)
{
    const struct engine_process *worst = NULL;
    double lost_ns = 0, short_ns = 0;
    bool is_sampled = false;

    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        struct starvation starvation = {
            *process,
            { cursor_of(evaluation, *process, "process.cpu_pct"),
              cursor_of(evaluation, *process, "process.runqueue_wait_pct"),
              cursor_of(evaluation, *process, "process.busiest_wait_pct"),
              cursor_of(evaluation, *process, "process.throttled_periods_pct"),
              cursor_of(evaluation, *process, "process.throttled_time_pct") },
        };
        const struct cpu_cursors *cursors = &starvation.cursors;
        const struct gauge *gauge = meter == share_throttled
                                        ? cursors->periods.gauge
                                        : cursors->busiest.gauge ?: cursors->waiting.gauge;

        if (!gauge || process_only_fronts(*process))
            continue;
        is_sampled = true;
        if (gauge->series->tally.max >= PERCENT_MIN)
            lose_waits(evaluation, &starvation, meter);
        if (starvation.lost_ns <= lost_ns)
            continue;
        worst = *process, lost_ns = starvation.lost_ns, short_ns = starvation.short_ns;
        evaluation->is_claim_even = starvation.has_stacks;
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (worst)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "lost_share", lost_ns / short_ns }, { "short_s", short_ns / NS_PER_S },
                        PROCESS_EVIDENCE(worst),
                        { "host_cpu_pressure_pct", mean_cpu_pressure(evaluation, worst->node) }),
               "For %.0f s, steps lost %.0f %% of their time while %s was %s.", short_ns / NS_PER_S,
               100 * lost_ns / short_ns, PROCESS_NAME(worst), how);
    return is_sampled;
}

static const char *check_throttling(struct evaluation *evaluation)
{
    return check_starvation(evaluation, share_throttled, "held back by its cgroup's CPU quota")
               ? CHECKED
               : "no throttling was sampled, as when there is no CPU quota";
}

static const char *check_contention(struct evaluation *evaluation)
{
    return check_starvation(evaluation, share_waiting, "waiting for a CPU")
               ? CHECKED
               : "run-queue wait was not sampled";
}

const struct rule cpu_rules[] = {
    { "cpu_throttled", check_throttling, NEEDS_REQUESTS,
      "process.throttled_periods_pct process.throttled_time_pct host.cpu_pressure_pct",
      .bar = BAR_FAULT, .cause = CAUSE_CPU_THROTTLED, .explains = SLOWS_ALL " host_bound slow_rank",
      .remedies = REMEDIES({ ANY_ENGINE, "Raise the container's CPU limit" },
                           { ANY_ENGINE, "Cap OMP_NUM_THREADS", "!OMP_NUM_THREADS" }) },
    { "cpu_contention", check_contention, NEEDS_REQUESTS,
      "process.runqueue_wait_pct process.busiest_wait_pct process.cpu_pct", .bar = BAR_NOISE,
      .cause = CAUSE_CPU_CONTENTION, .explains = SLOWS_ALL " host_bound slow_rank",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Give the engine cores of its own, under the performance governor" },
          { VLLM, "Set enable_cpu_binding in --additional-config",
            "vllm_ascend_version additional_config~enable_cpu_binding\":?false" },
          { VLLM, "Set enable_cpu_binding in --additional-config", /* off by default until 0.15 */
            "vllm_ascend_version~0.1[1-4]. !additional_config~enable_cpu_binding" },
          { SGLANG, "Set SGLANG_SET_CPU_AFFINITY=1", "!SGLANG_SET_CPU_AFFINITY=1" }) },
    { 0 },
};
