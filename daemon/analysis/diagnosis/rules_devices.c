/* One rank or one card held the others back. */
#include "analysis/diagnosis/rule.h"
#include "analysis/diagnosis/stack_evidence.h"

#define RUN_STEPS 20
#define RUN_LATE_SHARE 0.7
#define SLOW_CLOCK 0.95

/* The rank that lagged in most of these steps, or NULL. */
static const struct engine_process *steady_straggler(const struct step *const *run, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        size_t late = 0;

        for (size_t j = i; run[i]->straggler && j < count; j++)
            late += run[j]->straggler == run[i]->straggler;
        if ((double)late >= RUN_LATE_SHARE * (double)count)
            return run[i]->straggler;
    }
    return NULL;
}

/* Marks the steps of every run that had a steady straggler, and gives the number of runs. */
static size_t lose_late_runs(struct evaluation *evaluation)
{
    const struct step *run[RUN_STEPS];
    size_t count = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (!step->is_compared)
            continue;
        run[count++ % RUN_STEPS] = step;

        const struct engine_process *straggler =
            count % RUN_STEPS ? NULL : steady_straggler(run, RUN_STEPS);
        for (size_t i = 0; straggler && i < RUN_STEPS; i++)
            if (run[i]->straggler == straggler)
                evaluation_lose(evaluation, run[i], (double)step_lost_ns(run[i], LOSS_RANK));
    }
    return count / RUN_STEPS;
}

struct lag {
    const struct engine_process *process;
    double time_ns, steps, steps_by[LATENESS_COUNT];
};

static struct lag worst_lag(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    const struct engine_process *processes = evaluation->deployment->processes.items;
    AUTO_FREE struct lag *lags = calloc(evaluation->deployment->processes.count, sizeof(*lags));
    struct lag worst = { 0 };

    evaluation->is_out_of_memory |= !lags;
    for (size_t i = 0; lags && i < replica->steps.count; i++) {
        const struct step *step = &replica->steps.items[i];

        if (evaluation->lost_ns[i] == 0)
            continue;

        struct lag *lag = &lags[step->straggler - processes];
        lag->process = step->straggler;
        lag->time_ns += evaluation->lost_ns[i];
        lag->steps++;
        lag->steps_by[step->lateness]++;
        if (lag->time_ns > worst.time_ns)
            worst = *lag;
    }
    return worst;
}

static enum lateness usual_lateness(const struct lag *lag)
{
    enum lateness usual = 0;

    for (enum lateness lateness = 1; lateness < LATENESS_COUNT; lateness++)
        if (lag->steps_by[lateness] > lag->steps_by[usual])
            usual = lateness;
    return usual;
}

static const char *check_slow_rank(struct evaluation *evaluation)
{
    if (lose_late_runs(evaluation) == 0)
        return "no two ranks reported the same 20 steps";

    struct lag lag = worst_lag(evaluation);
    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (!lag.process || !evaluation_is_large(evaluation, &cost))
        return replica_has_tensor_parallelism(evaluation->replica)
                   ? "no rank's host held a step up, but under tensor parallelism only kernels "
                     "show a slow card"
                   : CHECKED;

    static const char *const sides[LATENESS_COUNT] = {
        [LATE_START] = "host", [LATE_LAUNCH] = "host", [LATE_DEVICE] = "device"
    };
    enum lateness how = usual_lateness(&lag);
    report(evaluation, SEVERITY_WARNING, cost,
           EVIDENCE(PROCESS_EVIDENCE(lag.process), { "late_steps", lag.steps },
                    { "ms_per_step", ms(lag.time_ns) / lag.steps },
                    { "late_side", .json = json_pack("s?", sides[how]) }),
           how == LATE_START    ? "In %.0f steps %s started after its peers, by %.1f ms a step."
           : how == LATE_LAUNCH ? "In %.0f steps the devices waited for the launches of %s, which "
                                  "cost up to %.1f ms a step."
                                : "In %.0f steps %s took longer than its peers, by %.1f ms a step.",
           lag.steps, PROCESS_NAME(lag.process), ms(lag.time_ns) / lag.steps);
    report_rank_functions(evaluation, lag.process);
    return CHECKED;
}

struct slow_clock {
    double device, rated_mhz, time_ns, mask;
    struct tally mhz, heat;
    bool is_simulated;
    int16_t node;
};

static bool is_first_on(const struct evaluation *evaluation, int16_t node)
{
    for (const struct replica *other = evaluation->deployment->replicas.items;
         other < evaluation->replica; other++)
        if (other->node == node)
            return false;
    return true;
}

/* Where no rank states its device, an engine that is alone is taken to use them all. */
static bool may_use_device(const struct evaluation *evaluation, int16_t node, int32_t device,
                           bool *ret_is_sure)
{
    bool has_any = false, is_on_node = false;

    *ret_is_sure = false;
    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        if ((*process)->node != node)
            continue;
        is_on_node = true;
        has_any |= (*process)->device >= 0;
        *ret_is_sure |= (*process)->device == device;
    }
    return *ret_is_sure || (!has_any && (is_on_node || !node) && is_first_on(evaluation, node));
}

/* An idle chip lowers its clock too. While the vendor's profiler runs, its load is unknown. */
static bool watch_clock(struct evaluation *evaluation, struct slow_clock *clock, bool is_ours)
{
    const struct gauges *gauges = evaluation->deployment->gauges;
    int32_t device = (int32_t)clock->device;
    struct gauge_cursor mhz =
        gauges_cursor(gauges, "npu.aicore_freq_mhz", clock->node, device, COUNT_UNKNOWN);
    struct gauge_cursor load =
        gauges_cursor(gauges, "npu.aicore_util_pct", clock->node, device, COUNT_UNKNOWN);
    struct gauge_cursor mask =
        gauges_cursor(gauges, "npu.throttle_mask", clock->node, device, COUNT_UNKNOWN);
    struct gauge_cursor heat =
        gauges_cursor(gauges, "npu.temperature_c", clock->node, device, COUNT_UNKNOWN);

    if (!mhz.gauge)
        return false;
    if (mhz.gauge->series->tally.min > SLOW_CLOCK * clock->rated_mhz)
        return true;
    clock->is_simulated = mhz.gauge->series->is_simulated;
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        double speed = gauge_level(&mhz, step->end_ns) / clock->rated_mhz;

        if (!(speed > 0 && speed <= SLOW_CLOCK))
            continue;

        double percent = gauge_level(&load, step->end_ns);
        if (isnan(percent) ? !is_ours || step->running == 0 : percent < 20)
            continue;
        evaluation_lose(evaluation, step,
                        (1 - speed) * (double)(step_work_ns(step) + step->step_lost_ns[LOSS_RANK]));
        clock->time_ns += (double)(step->end_ns - step->begin_ns);
        clock->mask = fmax(clock->mask, gauge_level(&mask, step->end_ns));
        tally_add(&clock->mhz, speed * clock->rated_mhz);
        tally_add(&clock->heat, gauge_level(&heat, step->end_ns));
    }
    return true;
}

static const char *check_clocks(struct evaluation *evaluation)
{
    struct slow_clock worst = { 0 };
    bool is_watched = false;
    double slow = 0;

    VECTOR_FOREACH (device, &evaluation->deployment->devices) {
        struct slow_clock clock = { device->id, device->rated_mhz, .mask = NAN,
                                    .node = device->node };
        bool is_ours;

        if (!may_use_device(evaluation, device->node, device->id, &is_ours))
            continue;
        is_watched |= watch_clock(evaluation, &clock, is_ours);
        slow += clock.time_ns >= NS_PER_S;
        if (clock.time_ns > worst.time_ns)
            worst = clock;
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    const char *node = deployment_node_name(evaluation->deployment, worst.node);
    if (slow > 0)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "device", worst.device }, NODE_EVIDENCE(node),
                        { "mean_mhz", tally_mean(&worst.mhz) }, { "rated_mhz", worst.rated_mhz },
                        { "threshold", SLOW_CLOCK }, { "slow_s", worst.time_ns / NS_PER_S },
                        { "max_temperature_c", tally_max(&worst.heat) },
                        { "throttle_mask", worst.mask }, { "slow_devices", slow },
                        { "simulated", .json = json_boolean(worst.is_simulated) }),
               "NPU %.0f%s%s%s ran at %.0f of its %.0f MHz for %.1f s under load.", worst.device,
               worst.is_simulated ? " (simulated)" : "", node ? " on " : "", node ?: "",
               tally_mean(&worst.mhz), worst.rated_mhz, worst.time_ns / NS_PER_S);
    return is_watched ? CHECKED : "no device of the engine has both a sampled and a rated clock";
}

const struct remedy slow_rank_remedies[] = {
    { ANY_ENGINE,
      "If it starts late or its host is slower, check that process's CPUs and NUMA node" },
    { ANY_ENGINE, "If it ends late or its device is slower, check that card's clock, and swap two "
                  "cards to tell whether it follows the card" },
    { 0 },
};

const struct rule device_rules[] = {
    { "slow_rank", check_slow_rank, NEEDS_STEPS, .bar = BAR_FAULT, .cause = CAUSE_LOSS + LOSS_RANK,
      .explains = SLOWS_ALL, .remedies = slow_rank_remedies },
    { "npu_throttled", check_clocks, 0,
      "npu.aicore_freq_mhz npu.aicore_util_pct npu.throttle_mask npu.temperature_c",
      .cause = CAUSE_NPU_THROTTLED, .explains = SLOWS_ALL " slow_rank slow_node",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Check the card's cooling and power supply, and drain it until then" }) },
    { 0 },
};
