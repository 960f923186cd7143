/*
 * costs-SUBJECT THREADS BURSTS SIZE PAUSE_US: prints the CPU time of one repetition, in ns.
 * costs-SUBJECT: says "ready", and stays connected until its input ends.
 *
 * The threads begin each burst together, so that they contend if they can. The pauses let the
 * tracer's daemon keep up: a dropped event would be cheaper than a recorded one.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "proto/clock.h"
#include "subject.h"

#define THREADS_MAX 256

static long bursts, burst_size, pause_us;
static pthread_barrier_t barrier;
static _Atomic int64_t total_ns;

static void *run_bursts(void *unused)
{
    subject_repeat(1); /* a thread's first event sets up its buffer */
    for (long i = 0; i < bursts; i++) {
        usleep(pause_us);
        pthread_barrier_wait(&barrier);

        int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        subject_repeat(burst_size);
        total_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    }
    return unused;
}

static int stay_connected(void)
{
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS_MAX];
    long count = argc == 5 ? atol(argv[1]) : 0;

    if (argc > 1 && (count < 1 || count > THREADS_MAX)) {
        fprintf(stderr, "usage: %s [THREADS BURSTS SIZE PAUSE_US]\n", argv[0]);
        return 2;
    }
    subject_open();
    if (argc == 1)
        return stay_connected();

    bursts = atol(argv[2]);
    burst_size = atol(argv[3]);
    pause_us = atol(argv[4]);
    pthread_barrier_init(&barrier, NULL, count);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, run_bursts, NULL) != 0)
            return EXIT_FAILURE;
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%g\n", (double)total_ns / (double)(count * bursts * burst_size));
    return EXIT_SUCCESS;
}
