/* The engine's processes kept the devices waiting. */
#include "analysis/diagnosis/hang.h"
#include "analysis/diagnosis/stack_evidence.h"
#include "base/text.h"

struct pauses {
    double count, longest_ms;
    const struct engine_process *worst;
    bool are_recorded;
};

/*
 * Counts those with a request in flight, and gives what they cost. One in the API server does not
 * stop the steps, so only the requests in flight pay for it, as their tokens are held back.
 */
static struct cost cost_of_pauses(struct evaluation *evaluation, enum activity activity,
                                  enum loss loss, struct pauses *ret)
{
    const struct replica *replica = evaluation->replica;
    struct cost cost = evaluation_cost_of(evaluation, loss);

    *ret = (struct pauses){ 0 };
    VECTOR_FOREACH (process, &replica->processes)
        SPOOL_FOREACH (pause, &(*process)->spans[activity]) {
            uint32_t index = replica_step_at(replica, pause->start_ns);
            const struct step *step =
                index < replica->steps.count ? &replica->steps.items[index] : NULL;
            double pause_ms = elapsed_ms(pause->start_ns, pause->end_ns);

            ret->are_recorded = true;
            if (!step || step->from_ns >= pause->end_ns || step->running + step->waiting == 0)
                continue;
            if (process_only_fronts(*process))
                cost_merge(&cost,
                           (struct cost){ pause_ms * step->running, 0, pause_ms, 0, step->running,
                                          pause->start_ns, pause->end_ns, true });
            ret->count++;
            if (pause_ms > ret->longest_ms)
                ret->longest_ms = pause_ms, ret->worst = *process;
        }
    return cost;
}

/* False if the engine would not have told of a pause. Our plug-ins for two engines always do. */
static bool check_pauses(struct evaluation *evaluation, enum activity activity, enum loss loss,
                         const char *what)
{
    const struct replica *replica = evaluation->replica;
    struct pauses pauses;
    struct cost cost = cost_of_pauses(evaluation, activity, loss, &pauses);
    double share = ratio(cost.lost_ms, ms((double)replica->busy_ns));

    if (pauses.worst && (pauses.longest_ms >= 50 || share >= 0.02))
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "pauses", pauses.count }, { "longest_ms", pauses.longest_ms },
                        { "threshold_ms", 50 }, { "busy_share", share },
                        PROCESS_EVIDENCE(pauses.worst)),
               "%s paused the engine %.0f time%s, for up to %.0f ms in %s.", what, pauses.count,
               plural(pauses.count), pauses.longest_ms, PROCESS_NAME(pauses.worst));
    return pauses.are_recorded || text_equal(replica->engine, VLLM) ||
           text_equal(replica->engine, SGLANG);
}

static const char *check_gc(struct evaluation *evaluation)
{
    return check_pauses(evaluation, ACTIVITY_GC, LOSS_GC, "Garbage collection")
               ? CHECKED
               : "the engine reported no gc spans";
}

static const char *check_compile(struct evaluation *evaluation)
{
    return check_pauses(evaluation, ACTIVITY_COMPILE, LOSS_COMPILE, "Compiling a graph")
               ? CHECKED
               : "the engine reported no compile spans";
}

#define HOST_SHARE 0.2

/* Without device times, a host that is in the step for most of it may be launching, or waiting. */
static bool may_hide_launches(const struct replica *replica)
{
    double own_ns = 0, launching_ns = 0;
    bool has_ranks = false;

    VECTOR_FOREACH (step, &replica->steps)
        own_ns += (double)(step->end_ns - step->begin_ns);
    VECTOR_FOREACH (process, &replica->processes) {
        double sum_ns = 0;

        SPOOL_FOREACH (turn, &(*process)->turns)
            sum_ns += (double)(turn->launched_ns - turn->start_ns);
        launching_ns = fmax(launching_ns, sum_ns);
        has_ranks |= (*process)->turns.count > 0;
    }
    return !has_ranks || launching_ns > 0.7 * own_ns;
}

/* The gaps were lost for sure. Of the launches, a faster host gains all but the kernels' time. */
static const char *check_host_bound(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    double steps = (double)replica->steps.count - 1, busy_ns = (double)replica->busy_ns;
    double gap_ns = 0, launch_ns = 0;
    struct pace_tally pace = { 0 };

    if (replica->has_drops || steps < 20)
        return replica->has_drops ? "the scheduler dropped events" : "there are too few steps";
    VECTOR_FOREACH (step, &replica->steps) {
        gap_ns += (double)step_lost_ns(step, LOSS_HOST);
        launch_ns += (double)step->launch_ns;
        evaluation_lose(evaluation, step,
                        (double)(step_lost_ns(step, LOSS_HOST) + step->launch_ns));
        if (step->batch)
            pace_tally_add(&pace, &step->batch->pace);
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    double share = ratio(gap_ns + launch_ns, busy_ns);
    if (!(share >= HOST_SHARE))
        return (double)pace.steps < steps / 2 && may_hide_launches(replica)
                   ? "the gaps between steps were short, but without device times slow launches "
                     "look like the device's work"
                   : CHECKED;

    const struct evidence *evidence =
        EVIDENCE({ "busy_share", share }, { "threshold", HOST_SHARE },
                 { "gap_ms_per_step", ms(gap_ns) / steps },
                 { "launch_ms_per_step", pace.steps ? ms(launch_ns) / steps : NAN },
                 { "host_paced_share", pace_host_share(&pace) });
    if (launch_ns < 0.01 * busy_ns)
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "The devices waited for the host %.0f %% of the time, %.1f ms for each step.",
               100 * share, cost.lost_ms / steps);
    else
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "The host set the pace %.0f %% of the time: in each step the devices waited %.1f ms "
               "for it, and for %.1f ms only kept up with its launches. Only kernels can tell how "
               "much of that they idled.",
               100 * share, ms(gap_ns) / steps, ms(launch_ns) / steps);
    report_host_functions(evaluation);
    return CHECKED;
}

// clang-format off
static const char open_spans_sql[] =
    "SELECT pid, rank, n.name AS span, " NODE_NAME(NODE_OF("p.id")) " AS node FROM "
    "(SELECT thread, name FROM open_spans WHERE start_ns <= ?1 UNION ALL SELECT thread, name "
    "  FROM span_rows WHERE duration_ns > 1e9 AND ?1 BETWEEN start_ns AND start_ns + duration_ns) s "
    "CROSS JOIN threads t ON t.id = thread CROSS JOIN processes p ON p.id = process "
    "CROSS JOIN names n ON n.id = s.name LIMIT 64";
// clang-format on

/* What each process was doing at that time: [{"pid", "rank", "span", "node"}]. */
static json_t *describe_open_spans(const struct evaluation *evaluation, int64_t time_ns)
{
    json_t *spans = NULL;
    struct error ignored; /* evidence that cannot be read is null */

    rows_objects(evaluation->deployment->session, open_spans_sql, time_ns, &spans, &ignored);
    return spans ?: json_null();
}

static const char *check_stall(struct evaluation *evaluation)
{
    const struct step *worst = evaluation->replica->steps.items;
    double count = 0;

    if (evaluation->replica->has_drops)
        return "the scheduler dropped events";
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        count += step_lost_ns(step, LOSS_STALL) > 0;
        if (step_lost_ns(step, LOSS_STALL) > step_lost_ns(worst, LOSS_STALL))
            worst = step;
    }
    if (count == 0)
        return CHECKED;

    const struct step *last = worst->batch ? worst : worst - 1;
    bool is_open = !worst->batch || worst->batch->end_ns == TIME_UNKNOWN;
    double stalled_s = seconds(step_lost_ns(worst, LOSS_STALL));
    int64_t middle_ns = worst->from_ns + step_ns(worst) / 2;
    struct hang hang = hang_examine(evaluation, middle_ns);
    struct stall_stacks stacks = stall_stacks_examine(evaluation, worst, hang.suspect);
    const struct engine_process nobody = { .pid = COUNT_UNKNOWN,
                                           .rank = COUNT_UNKNOWN,
                                           .device = COUNT_UNKNOWN };

    report(evaluation, SEVERITY_CRITICAL, evaluation_cost_of(evaluation, LOSS_STALL),
           EVIDENCE({ "stalls", count }, { "longest_s", stalled_s }, { "threshold_s", 5 },
                    { "usual_step_ms", ms((double)last->usual_ns) },
                    { "kv_usage", last->batch->kv_usage },
                    PROCESS_EVIDENCE(hang.suspect ?: stacks.suspect ?: &nobody), { "ranks", .json = hang.ranks },
                    { "open_spans", .json = describe_open_spans(evaluation, middle_ns) }),
           "No step ended for %.1f s although requests were in flight%s.%s", stalled_s,
           is_open ? ", up to the window's end" : "", hang.suspect || !stacks.odd ? hang.sentence : "");
    report_stall_stacks(evaluation, &stacks);
    return CHECKED;
}

/* The process that went shortest of CPU, and how short on average while it did. */
struct starvation {
    const struct engine_process *process;
    struct tally shares;
    double time_ns;
    bool is_sampled;
};

struct cpu_cursors {
    struct gauge_cursor cpu, waiting, busiest, periods, throttled;
};

/* The share of its time that a process lost; 0 below the rule's threshold; NAN if unknown. */
typedef double starvation_meter(struct cpu_cursors *cursors, int64_t time_ns);

static double share_throttled(struct cpu_cursors *cursors, int64_t time_ns)
{
    double periods = gauge_rate(&cursors->periods, time_ns);

    if (isnan(periods))
        return NAN;
    return periods < 5 ? 0
                       : fmin(fmin(periods, gauge_rate(&cursors->throttled, time_ns)), 90) / 100;
}

/*
 * Idle threads that poll wait for each other, so only the busiest counts, if the session tells it
 * apart. Threads that a quota holds back count as waiting too, and those are the other rule's.
 */
static double share_waiting(struct cpu_cursors *cursors, int64_t time_ns)
{
    double waiting = gauge_rate(&cursors->waiting, time_ns),
           cpu = gauge_rate(&cursors->cpu, time_ns);

    if (isnan(waiting + cpu))
        return NAN;
    if (cursors->busiest.gauge) {
        waiting = gauge_rate(&cursors->busiest, time_ns);
        cpu = fmin(cpu, 100 - waiting);
    }
    if (waiting < fmax(0.1 * cpu, 5) || share_throttled(cursors, time_ns) > 0)
        return 0;
    return waiting / fmax(waiting + cpu, 100);
}

static struct starvation measure_starvation(struct evaluation *evaluation,
                                            const struct engine_process *process,
                                            starvation_meter *meter)
{
    const struct gauges *gauges = evaluation->deployment->gauges;
    struct cpu_cursors cursors = {
        gauges_cursor(gauges, "process.cpu_pct", process->node, COUNT_UNKNOWN, process->pid),
        gauges_cursor(gauges, "process.runqueue_wait_pct", process->node, COUNT_UNKNOWN,
                      process->pid),
        gauges_cursor(gauges, "process.busiest_wait_pct", process->node, COUNT_UNKNOWN,
                      process->pid),
        gauges_cursor(gauges, "process.throttled_periods_pct", process->node, COUNT_UNKNOWN,
                      process->pid),
        gauges_cursor(gauges, "process.throttled_time_pct", process->node, COUNT_UNKNOWN,
                      process->pid),
    };
    struct starvation starvation = { process };
    int64_t next_look_ns = -TIME_MAX;
    double share = NAN;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (step->from_ns >= next_look_ns) {
            share = meter(&cursors, step->from_ns);
            next_look_ns = step->from_ns + 100 * NS_PER_MS;
            starvation.is_sampled |= !isnan(share);
        }
        if (!(share > 0) || step->running == 0)
            continue;

        int64_t paused_ns = step_lost_ns(step, LOSS_GC) + step_lost_ns(step, LOSS_COMPILE);
        evaluation_lose(evaluation, step, share * (double)(step_ns(step) - paused_ns));
        tally_add(&starvation.shares, share);
        starvation.time_ns += (double)step_ns(step);
    }
    return starvation;
}

static double mean_cpu_pressure(const struct evaluation *evaluation, int16_t node)
{
    struct gauge_cursor cursor =
        gauges_cursor(evaluation->deployment->gauges, "host.cpu_pressure_pct", node, COUNT_UNKNOWN,
                      COUNT_UNKNOWN);

    return cursor.gauge ? tally_mean(&cursor.gauge->series->tally) : NAN;
}

/* False if no process has the samples. */
static bool check_starvation(struct evaluation *evaluation, starvation_meter *meter,
                             const char *how)
{
    struct starvation worst = { 0 };
    bool is_sampled = false;

    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        if (process_only_fronts(*process))
            continue;

        struct starvation starvation = measure_starvation(evaluation, *process, meter);
        is_sampled |= starvation.is_sampled;
        if (starvation.shares.sum > worst.shares.sum)
            worst = starvation;
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    double share = tally_mean(&worst.shares), short_s = worst.time_ns / NS_PER_S;
    if (worst.process && short_s >= 2)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE(
                   { "lost_share", share }, { "short_s", short_s }, PROCESS_EVIDENCE(worst.process),
                   { "host_cpu_pressure_pct", mean_cpu_pressure(evaluation, worst.process->node) }),
               "For %.0f s, %s lost %.0f %% of its time %s.", short_s, PROCESS_NAME(worst.process),
               100 * share, how);
    return is_sampled;
}

static const char *check_throttling(struct evaluation *evaluation)
{
    return check_starvation(evaluation, share_throttled, "to its cgroup's CPU quota")
               ? CHECKED
               : "no throttling was sampled, as when there is no CPU quota";
}

static const char *check_contention(struct evaluation *evaluation)
{
    return check_starvation(evaluation, share_waiting, "waiting for a CPU")
               ? CHECKED
               : "run-queue wait was not sampled";
}

const struct remedy host_bound_remedies[] = {
    { VLLM, "Remove --enforce-eager", "enforce_eager=true" },
    { VLLM, "Set cudagraph_mode to FULL_DECODE_ONLY in --compilation-config",
      "cudagraph_mode !cudagraph_mode~FULL" },
    { VLLM, "Turn on --async-scheduling", "async_scheduling=false" },
    { SGLANG, "Remove --disable-overlap-schedule", "disable_overlap_schedule=true" },
    { SGLANG, "Remove --disable-cuda-graph", "disable_cuda_graph=true" },
    { SGLANG, "Remove --disable-decode-cuda-graph", "disable_decode_cuda_graph=true" },
    { MINDIE, "Set MINDIE_ASYNC_SCHEDULING_ENABLE=1", "!MINDIE_ASYNC_SCHEDULING_ENABLE=1" },
    { ANY_ENGINE,
      "Graphs, larger batches and a faster core all leave the host less to do per token" },
    { 0 },
};

const struct rule host_rules[] = {
    { "gc_pause", check_gc, NEEDS_REQUESTS, .explains = SLOWS_ALL,
      .remedies = REMEDIES({ SGLANG, "POST /freeze_gc after warm-up" },
                           { ANY_ENGINE, "Call gc.freeze() after warm-up, in the workers too" }) },
    { "graph_compile", check_compile, NEEDS_REQUESTS, .explains = SLOWS_ALL,
      .remedies = REMEDIES({ ANY_ENGINE, "Warm up with every shape that requests will have; "
                                         "TORCH_LOGS=recompiles says what was new" }) },
    { "host_bound", check_host_bound, NEEDS_STEPS, .explains = SLOWS_ALL,
      .remedies = host_bound_remedies },
    { "engine_stall", check_stall, NEEDS_REQUESTS | NEEDS_STEPS,
      .explains = SLOWS_ALL " cold_start",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Read the engine's and the driver's logs from that moment. "
                        "Where no rank stands out, HCCL's log names the one that it waits for" }) },
    { "cpu_throttled", check_throttling, NEEDS_REQUESTS,
      "process.throttled_periods_pct process.throttled_time_pct host.cpu_pressure_pct",
      .explains = SLOWS_ALL " host_bound slow_rank",
      .remedies = REMEDIES({ ANY_ENGINE, "Raise the container's CPU limit" },
                           { ANY_ENGINE, "Cap OMP_NUM_THREADS", "!OMP_NUM_THREADS" }) },
    { "cpu_contention", check_contention, NEEDS_REQUESTS,
      "process.runqueue_wait_pct process.busiest_wait_pct process.cpu_pct",
      .explains = SLOWS_ALL " host_bound slow_rank",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Give the engine cores of its own, under the performance governor" },
          { VLLM, "Set enable_cpu_binding in --additional-config",
            "vllm_ascend_version additional_config~enable_cpu_binding\":?false" },
          { VLLM, "Set enable_cpu_binding in --additional-config", /* off by default until 0.15 */
            "vllm_ascend_version~0.1[1-4]. !additional_config~enable_cpu_binding" },
          { SGLANG, "Set SGLANG_SET_CPU_AFFINITY=1", "!SGLANG_SET_CPU_AFFINITY=1" }) },
    { 0 },
};
