/* How long the model takes, with whatever has been asked to go wrong. */
#include <stdlib.h>

#include "engine.h"

/* Apart from the load's, so that a fault leaves the requests as they are. */
static double random_share(const struct settings *settings)
{
    static unsigned short state[3];
    static bool is_seeded;

    if (!is_seeded) {
        state[1] = settings->seed;
        state[2] = settings->seed >> 16;
        is_seeded = true;
    }
    return erand48(state);
}

static uint64_t jittered(const struct settings *settings, uint64_t time_ns, double part)
{
    double jitter = part * settings->jitter_pct / 100 * (2 * random_share(settings) - 1);

    return (uint64_t)((double)time_ns * (1 + jitter));
}

bool faults_is_eager(const struct settings *settings, const struct load *load)
{
    return settings->faults.graph_tokens && load->tokens > settings->faults.graph_tokens;
}

static uint64_t stall_ns(const struct faults *faults, const struct load *load,
                         enum stall_place place)
{
    bool is_here = load->step == faults->stall_step && faults->stall_place == place;

    return is_here ? NS_PER_MS * faults->stall_ms : 0;
}

uint64_t faults_delay_ns(const struct settings *settings, const struct load *load, uint32_t rank)
{
    const struct faults *faults = &settings->faults;

    if (rank != faults->rank % settings->ranks)
        return 0;
    return 10 * (uint64_t)settings->step_us * faults->late_pct +
           stall_ns(faults, load, STALL_BEFORE_STEP);
}

uint64_t faults_launch_ns(const struct settings *settings, const struct load *load, uint32_t rank)
{
    const struct faults *faults = &settings->faults;
    bool is_faulty = rank == faults->rank % settings->ranks;
    uint64_t time_us = settings->launch_us + (is_faulty ? faults->slow_launch_us : 0) +
                       (faults_is_eager(settings, load) ? faults->eager_us : 0);

    return jittered(settings, 1000 * time_us, 1) +
           (is_faulty ? stall_ns(faults, load, STALL_IN_LAUNCH) : 0);
}

uint64_t faults_work_ns(const struct settings *settings, const struct load *load)
{
    const struct faults *faults = &settings->faults;
    uint64_t time_us = settings->step_us + (uint64_t)load->tokens * settings->token_us;

    if (faults_is_eager(settings, load) && !settings->launch_us)
        time_us += faults->eager_us;
    if (load->step <= faults->cold_steps)
        time_us += 1000 * (uint64_t)faults->cold_ms;
    time_us += stall_ns(faults, load, STALL_IN_DEVICE) / 1000;
    return jittered(settings, 1000 * time_us, 1);
}

/* The first step after each period begins with a pause in the faulty rank. */
static void add_pause(const struct settings *settings, struct turn *turn)
{
    static uint64_t due_ns;
    const struct faults *faults = &settings->faults;
    uint64_t period_ns = NS_PER_MS * faults->pause_every_ms;

    due_ns = due_ns ?: turn->start_ns + period_ns;
    if (!period_ns || turn->start_ns < due_ns)
        return;
    turn->is_compiling = faults->compile_ms > 0;
    turn->pause_ns = jittered(settings, NS_PER_MS * (faults->compile_ms ?: faults->gc_ms), 1);
    turn->start_ns += turn->pause_ns;
    due_ns = turn->start_ns + period_ns;
}

uint64_t faults_plan_step(const struct settings *settings, const struct load *load,
                          struct turn *turns)
{
    const struct faults *faults = &settings->faults;
    struct turn *faulty = &turns[faults->rank % settings->ranks];
    uint64_t now_ns = clock_now(), work_ns = faults_work_ns(settings, load), last_start_ns = 0,
             end_ns = 0;

    for (uint32_t rank = 0; rank < settings->ranks; rank++)
        turns[rank] = (struct turn){ now_ns + jittered(settings, work_ns / 100, 1) };
    faulty->start_ns += work_ns * faults->late_pct / 100;
    add_pause(settings, faulty);

    /* The first collective holds every rank until the last has started. */
    for (uint32_t rank = 0; rank < settings->ranks; rank++)
        if (turns[rank].start_ns > last_start_ns)
            last_start_ns = turns[rank].start_ns;
    for (struct turn *turn = turns; turn < turns + settings->ranks; turn++) {
        turn->end_ns = last_start_ns + jittered(settings, work_ns, 0.25);
        if (turn == faulty)
            turn->end_ns += work_ns * faults->slow_pct / 100;
        if (turn->end_ns > end_ns)
            end_ns = turn->end_ns;
    }
    return end_ns;
}

uint32_t faults_accept_drafts(const struct settings *settings, uint32_t drafts)
{
    uint32_t accepted = 0;

    for (uint32_t i = 0; i < drafts; i++)
        accepted += 100 * random_share(settings) < settings->accept_pct;
    return accepted;
}
