/* The workers. The scheduler sends each its turn in a step, and waits until all are done. */
#include <err.h>
#include <npuprof.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine.h"

static int *channels;
static uint32_t rank_count;

static bool tell(int channel, const struct turn *turn)
{
    return send(channel, turn, sizeof(*turn), MSG_NOSIGNAL) == sizeof(*turn);
}

static bool hear(int channel, struct turn *turn)
{
    return recv(channel, turn, sizeof(*turn), 0) == sizeof(*turn);
}

static void take_turn(const struct settings *settings, const struct turn *turn, uint32_t forward)
{
    clock_wait_until(turn->start_ns);
    if (turn->pause_ns)
        npuprof_span_record(npuprof_intern(turn->is_compiling ? "compile" : "gc"),
                            turn->start_ns - turn->pause_ns, turn->start_ns, NULL, 0);
    if (settings->launch_us && settings->has_device_times)
        npuprof_step_record(&turn->step);
    if (settings->is_virtual) {
        npuprof_span_record(forward, turn->start_ns, turn->end_ns, NULL, 0);
        return;
    }
    npuprof_span_begin(forward);
    clock_wait_until(turn->end_ns);
    npuprof_span_end();
}

/* An empty turn asks for an answer. */
static void work(const struct settings *settings, int rank, int channel)
{
    uint32_t forward = npuprof_intern("forward");

    open_profiler("worker", rank);
    await_window(true);
    for (struct turn turn; hear(channel, &turn);)
        if (turn.end_ns)
            take_turn(settings, &turn, forward);
        else
            tell(channel, &turn);
    npuprof_close();
}

void ranks_await(void)
{
    struct turn empty = { 0 };

    for (uint32_t rank = 0; rank < rank_count; rank++)
        tell(channels[rank], &empty);
    for (uint32_t rank = 0; rank < rank_count; rank++)
        if (!hear(channels[rank], &empty))
            errx(1, "rank %u has gone", rank);
}

static void close_channels(void)
{
    for (uint32_t rank = 0; rank < rank_count; rank++)
        close(channels[rank]);
    free(channels);
}

void ranks_start(const struct settings *settings)
{
    channels = allocate(settings->ranks, sizeof(*channels));
    while (rank_count < settings->ranks) {
        int ends[2];
        pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0 ? -1 : fork();

        if (pid < 0)
            err(1, "cannot start rank %u", rank_count);
        channels[rank_count++] = ends[0];
        if (pid == 0) {
            close(STDOUT_FILENO); /* its end tells a reader that the load is done */
            close_channels();
            work(settings, (int)rank_count - 1, ends[1]);
            exit(0);
        }
        close(ends[1]);
    }
}

uint64_t ranks_forward(const struct settings *settings, const struct load *load)
{
    struct turn turns[RANKS_MAX];
    uint64_t end_ns =
        (settings->launch_us ? device_plan_step : faults_plan_step)(settings, load, turns);

    for (uint32_t rank = 0; rank < rank_count; rank++)
        tell(channels[rank], &turns[rank]);
    if (!settings->is_virtual)
        ranks_await();
    if (settings->schedules_ahead)
        return end_ns;
    clock_wait_until(end_ns);
    return clock_now();
}

void ranks_stop(void)
{
    close_channels();
    while (wait(NULL) > 0)
        continue;
}
