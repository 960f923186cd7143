/*
 * feed-stacks RANKS SECONDS: records so many seconds of stack samples at 50 Hz, as fast as the
 * daemon takes them.
 *
 * The stacks are more varied than a real vLLM's: 60 to 100 frames deep, of 5,000 functions in 1,000
 * files, each drawn from 100,000 by Zipf's law, and with any state and span.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/lib/producer.h"
#include "agent/lib/proxy.h"
#include "proto/hash.h"

#define HZ 50
#define PERIOD_NS (NS_PER_S / HZ)
#define STACKS 100000
#define FUNCTIONS 5000
#define FILES 1000
#define TRUNK_DEPTH 60
#define SAMPLES_PER_COMMIT 20 /* a commit ends a row of the log; here a gap of 1 ns does */

static uint16_t functions[FUNCTIONS], files[FILES];

static uint64_t draw(void)
{
    static uint64_t state;

    return hash_mix(0, state += 0x9e3779b97f4a7c15u);
}

static struct record_frame frame_of(uint64_t seed)
{
    uint64_t function = hash_mix(1, seed) % FUNCTIONS;

    return (struct record_frame){ functions[function], files[function % FILES],
                                  1 + hash_mix(2, seed) % 8 + function % 2000 };
}

/* Above a common trunk, stack n is stack n / 2 and one or two calls more. */
static size_t fill_stack(struct record_frame *frames, uint64_t n)
{
    size_t depth = 0;

    for (; depth < TRUNK_DEPTH; depth++)
        frames[depth] = frame_of(STACKS + depth);
    for (int shift = 63 - __builtin_clzll(n); shift >= 0; shift--) {
        frames[depth++] = frame_of(n >> shift);
        if (hash_mix(3, n >> shift) % 2)
            frames[depth++] = frame_of(~(n >> shift));
    }
    return depth;
}

static void name_everything(void)
{
    char name[128];

    for (int i = 0; i < FUNCTIONS; i++) {
        snprintf(name, sizeof(name), "AscendModelRunner.function_%d", i);
        functions[i] = proxy_intern_frame_name(name);
    }
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof(name), "/usr/local/lib/python3.11/site-packages/vllm/v1/%d.py", i);
        files[i] = proxy_intern_frame_name(name);
    }
}

static void wait_for_room(void)
{
    const struct producer *producer = producer_get(false);

    while (producer && producer->head - producer->ring->tail > producer->mask / 2)
        usleep(200);
}

int main(int argc, char **argv)
{
    struct {
        struct record_stack record;
        struct record_frame frames[RECORD_FRAMES_MAX];
    } sample = { { .duration_ns = PERIOD_NS, .hz = HZ, .thread_name = "VLLM::Worker" } };

    if (argc != 3 || npuprof_open(NULL) < 0)
        return EXIT_FAILURE;
    while (!npuprof_enabled())
        usleep(1000);
    name_everything();

    long ranks = strtol(argv[1], NULL, 10), periods = strtol(argv[2], NULL, 10) * HZ;
    uint32_t spans[] = { npuprof_intern("forward"), npuprof_intern("sample"), RECORD_UNKNOWN };
    int64_t start_ns = monotonic_ns();
    for (long i = 0; i < periods * ranks; i++, sample.record.serial++) {
        uint64_t n = (uint64_t)pow(STACKS, (double)(draw() >> 11) / 0x1p53);
        size_t size = sizeof(sample.record) + fill_stack(sample.frames, n) * sizeof(*sample.frames);

        sample.record.header = record_header(RECORD_STACK, size, 1000 + i % ranks);
        sample.record.start = start_ns + i / ranks * PERIOD_NS + i / ranks / SAMPLES_PER_COMMIT;
        sample.record.offset_ns = draw() % PERIOD_NS;
        sample.record.span = spans[n % 3];
        sample.record.state = draw() % 4 ? THREAD_RUNNING : THREAD_AWAITING_GIL + draw() % 3;
        sample.record.gil_hold = sample.record.state == THREAD_RUNNING ? GIL_HELD : GIL_NOT_HELD;
        wait_for_room();
        proxy_record_aside(&sample.record.header);
    }
    return EXIT_SUCCESS;
}
