/* feed-spans COUNT PER_SECOND: records spans at that rate, or at full speed if it is 0. */
#include "npuprof.h"
#include "proto/clock.h"

#define NAMES 8

static void sleep_until(int64_t ns)
{
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                    &(struct timespec){ ns / NS_PER_S, ns % NS_PER_S }, NULL);
}

int main(int argc, char **argv)
{
    uint32_t names[NAMES];

    if (argc != 3 || npuprof_open(NULL) < 0 || !npuprof_enabled()) {
        fprintf(stderr, "usage, with a window open: %s COUNT PER_SECOND\n", argv[0]);
        return 2;
    }
    for (int i = 0; i < NAMES; i++)
        names[i] = npuprof_intern((char[]){ 'a' + i, '\0' });

    long count = atol(argv[1]), per_second = atol(argv[2]);
    long slice = per_second >= 1000 ? per_second / 1000 : count;
    int64_t due_ns = monotonic_ns();

    for (long done = 0; done < count;) {
        for (long end = done + slice; done < end && done < count; done++) {
            npuprof_span_begin(names[done % NAMES]);
            npuprof_span_end();
        }
        if (per_second)
            sleep_until(due_ns += NS_PER_MS);
    }
    return EXIT_SUCCESS;
}
