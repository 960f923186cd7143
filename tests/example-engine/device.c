/*
 * Devices that run behind their hosts, in virtual time. A host launches a step's kernels one after
 * another, and collectives hold all devices together. So a step ends when its work is done, or one
 * kernel after the last launch of any host, whichever is later.
 */
#include <stdio.h>

#include "engine.h"

#define KERNELS 50
#define MESSAGE_NS 100000 /* from the scheduler to a rank, or back */

/* What really happened, which a profiler can be held to. */
static struct {
    uint64_t steps, host_paced_steps;
    uint64_t step_ns, gap_ns; /* the latter while requests waited */
} truth;

static uint64_t host_free_ns[RANKS_MAX], device_free_ns;

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static void launch(const struct settings *settings, const struct load *load, uint32_t rank,
                   struct npuprof_step *step)
{
    *step = (struct npuprof_step)NPUPROF_STEP_INIT;
    step->engine_step = load->step;
    step->host_start_ns =
        later(clock_now() + MESSAGE_NS, host_free_ns[rank]) + faults_delay_ns(settings, load, rank);
    step->host_prepared_ns = step->host_start_ns + 1000 * (uint64_t)settings->prepare_us;
    step->host_launched_ns = step->host_prepared_ns + faults_launch_ns(settings, load, rank);
    step->device_start_ns = later(step->host_start_ns, device_free_ns);
    if (settings->faults.graph_tokens)
        step->graph_mode =
            faults_is_eager(settings, load) ? NPUPROF_GRAPH_EAGER : NPUPROF_GRAPH_REPLAYED;
}

static void note_truth(const struct load *load, uint64_t start_ns, uint64_t end_ns,
                       uint64_t work_ns, bool has_idled)
{
    uint64_t gap_ns = start_ns - later(device_free_ns, load->is_awaited ? 0 : clock_now());

    truth.host_paced_steps += has_idled || gap_ns + end_ns - start_ns > 2 * work_ns;
    if (truth.steps++ > 0) {
        truth.gap_ns += gap_ns;
        truth.step_ns += end_ns - start_ns;
    }
}

uint64_t device_plan_step(const struct settings *settings, const struct load *load,
                          struct turn *turns)
{
    uint64_t work_ns = faults_work_ns(settings, load);
    uint64_t start_ns = UINT64_MAX, worked_ns = 0, fed_ns = 0;

    for (uint32_t rank = 0; rank < settings->ranks; rank++) {
        struct npuprof_step *step = &turns[rank].step;

        launch(settings, load, rank, step);
        start_ns = step->device_start_ns < start_ns ? step->device_start_ns : start_ns;
        worked_ns =
            later(worked_ns, later(step->device_start_ns, step->host_prepared_ns) + work_ns);
        fed_ns = later(fed_ns, step->host_launched_ns + work_ns / KERNELS);
    }

    uint64_t end_ns = later(worked_ns, fed_ns);
    for (uint32_t rank = 0; rank < settings->ranks; rank++) {
        struct npuprof_step *step = &turns[rank].step;

        step->device_launched_ns = step->device_end_ns = end_ns;
        step->host_end_ns = host_free_ns[rank] =
            settings->schedules_ahead ? step->host_launched_ns : end_ns;
        turns[rank] = (struct turn){ step->host_start_ns, step->host_launched_ns, .step = *step };
    }
    note_truth(load, start_ns, end_ns, work_ns, fed_ns > worked_ns);
    device_free_ns = end_ns;
    return end_ns + MESSAGE_NS;
}

void device_report(void)
{
    printf(",\n \"device\": {\"steps\": %ju, \"host_paced_steps\": %ju, \"step_ms\": %.6f, "
           "\"gap_ms\": %.6f}",
           (uintmax_t)truth.steps, (uintmax_t)truth.host_paced_steps,
           (double)truth.step_ns / NS_PER_MS, (double)truth.gap_ns / NS_PER_MS);
}
