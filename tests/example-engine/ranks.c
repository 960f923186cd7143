/* The workers. The scheduler sends each the size of a step, and each answers when it is done. */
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

static bool tell(int channel, uint32_t tokens)
{
    return send(channel, &tokens, sizeof(tokens), MSG_NOSIGNAL) == sizeof(tokens);
}

static bool hear(int channel, uint32_t *tokens)
{
    return recv(channel, tokens, sizeof(*tokens), 0) == sizeof(*tokens);
}

static void work(const struct settings *settings, const char *instance, int rank, int channel)
{
    struct npuprof_options identity = NPUPROF_OPTIONS_INIT;
    char device[16];

    identity.instance = instance;
    identity.role = "worker";
    identity.rank = rank;
    npuprof_open(&identity);
    snprintf(device, sizeof(device), "%d", rank);
    npuprof_describe("device", device);
    await_window(true);

    uint32_t forward = npuprof_intern("forward");
    for (uint32_t tokens = 0; tell(channel, tokens) && hear(channel, &tokens);) {
        uint64_t step_us = settings->step_us + (uint64_t)tokens * settings->token_us;

        npuprof_span_begin(forward);
        sleep_until(npuprof_now() + 1000 * step_us);
        npuprof_span_end();
    }
    npuprof_close();
}

void ranks_await(void)
{
    for (uint32_t rank = 0, tokens; rank < rank_count; rank++)
        if (!hear(channels[rank], &tokens))
            errx(1, "rank %u has gone", rank);
}

static void close_channels(void)
{
    for (uint32_t rank = 0; rank < rank_count; rank++)
        close(channels[rank]);
    free(channels);
}

void ranks_start(const struct settings *settings, const char *instance)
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
            work(settings, instance, (int)rank_count - 1, ends[1]);
            exit(0);
        }
        close(ends[1]);
    }
}

void ranks_forward(uint32_t tokens)
{
    for (uint32_t rank = 0; rank < rank_count; rank++)
        tell(channels[rank], tokens);
    ranks_await();
}

void ranks_stop(void)
{
    close_channels();
    while (wait(NULL) > 0)
        continue;
}
