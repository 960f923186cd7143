/*
 * generator INSTANCE: a served model for the fault tests, which counts its own events.
 *
 * Each line of input is a command and a number. Once that is done, a line of JSON gives the counts.
 * A step is one request, one span and the counter "sequence", which numbers the steps from 0.
 */
#include "generator.h"

#include <err.h>
#include <npuprof.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENTS_PER_STEP 5
#define THREADS_AT_ONCE 8
#define STEPS_PER_CHILD 10

static char **arguments;
static uint32_t span_name, sequence_name;
static _Atomic long steps, events;
static _Atomic long waits, longest_step_ns; /* since the last "reset" */
static _Atomic bool is_serving;
static pthread_t server;
static pthread_barrier_t everyone_has_recorded;

static void open_agent(long unused __attribute__((unused)))
{
    struct npuprof_options options = NPUPROF_OPTIONS_INIT;

    options.instance = arguments[1];
    if (npuprof_open(&options) < 0)
        warnx("npuprof_open() failed, and serving goes on");
}

static void close_agent(long unused __attribute__((unused)))
{
    npuprof_close();
}

static void await(long is_recording)
{
    while (npuprof_enabled() != is_recording)
        usleep(1000);
}

static void step(void)
{
    long number = steps++;
    char id[48];

    if (!npuprof_enabled())
        return;
    snprintf(id, sizeof(id), "%d-%ld", getpid(), number);
    npuprof_request_arrived(id, 3);
    npuprof_span_begin(span_name);
    npuprof_span_end();
    npuprof_request_tokens(id, 2);
    npuprof_request_finished(id, "stop");
    npuprof_counter(sequence_name, (double)number);
    events += EVENTS_PER_STEP;
}

/* How often this thread has gone to sleep. Being pushed off a busy CPU does not count. */
static long sleeps(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void burst(long count)
{
    long before = sleeps();

    while (count--)
        step();
    waits += sleeps() - before;
}

static void *keep_serving(void *pause_us)
{
    while (is_serving) {
        uint64_t start_ns = npuprof_now();

        burst(1);

        long took_ns = (long)(npuprof_now() - start_ns);
        if (took_ns > longest_step_ns)
            longest_step_ns = took_ns;
        if (*(long *)pause_us)
            usleep(*(long *)pause_us);
    }
    return NULL;
}

static void start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    if (pthread_create(thread, NULL, run, argument) != 0)
        errx(1, "cannot start a thread");
}

static void serve(long pause_us)
{
    static long pause;

    pause = pause_us;
    is_serving = true;
    start_thread(&server, keep_serving, &pause);
}

static void halt(long unused __attribute__((unused)))
{
    is_serving = false;
    pthread_join(server, NULL);
}

static void reset(long unused __attribute__((unused)))
{
    waits = longest_step_ns = 0;
}

static void *record_one_span(void *barrier)
{
    events += npuprof_enabled();
    npuprof_span_begin(span_name);
    npuprof_span_end();
    if (barrier)
        pthread_barrier_wait(barrier);
    return NULL;
}

static void run_threads(long count, pthread_barrier_t *barrier)
{
    pthread_t *threads = calloc(count, sizeof(*threads));

    for (long i = 0; threads && i < count; i++)
        start_thread(&threads[i], record_one_span, barrier);
    for (long i = 0; threads && i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

static void churn_threads(long count)
{
    for (; count > 0; count -= THREADS_AT_ONCE)
        run_threads(count < THREADS_AT_ONCE ? count : THREADS_AT_ONCE, NULL);
}

static void crowd_threads(long count)
{
    pthread_barrier_init(&everyone_has_recorded, NULL, count);
    run_threads(count, &everyone_has_recorded);
    pthread_barrier_destroy(&everyone_has_recorded);
}

static void fork_children(long count)
{
    for (int status; count--; events += STEPS_PER_CHILD * EVENTS_PER_STEP) {
        pid_t child = fork();

        if (child == 0) {
            await(true);
            burst(STEPS_PER_CHILD);
            _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
            errx(1, "a child failed");
    }
}

static void exec_self(long unused __attribute__((unused)))
{
    execv(arguments[0], arguments);
    err(1, "exec");
}

static const struct command {
    const char *name;
    void (*run)(long number);
} commands[] = {
    { "open", open_agent },
    { "close", close_agent },
    { "await", await },
    { "burst", burst },
    { "serve", serve },
    { "halt", halt },
    { "reset", reset },
    { "churn_threads", churn_threads },
    { "crowd_threads", crowd_threads },
    { "fork", fork_children },
    { "exec", exec_self },
    { "scribble_on_header", scribble_on_header },
    { "scribble_on_catalog", scribble_on_catalog },
    { "scribble_on_records", scribble_on_records },
    { "take_descriptors", take_descriptors },
    { "check_descriptors", check_descriptors },
    { "report" },
};

static void obey(char *line)
{
    const char *name = strsep(&line, " \n");

    for (const struct command *command = commands; command < commands + LENGTH(commands); command++)
        if (strcmp(command->name, name) == 0) {
            if (command->run)
                command->run(strtol(line ?: "", NULL, 10));
            return;
        }
    errx(2, "no command '%s'", name);
}

static void report(void)
{
    printf("{\"steps\": %ld, \"events\": %ld, \"waits\": %ld, \"longest_step_ns\": %ld}\n",
           (long)steps, (long)events, (long)waits, (long)longest_step_ns);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    char line[128];

    if (argc != 2)
        errx(2, "usage: generator INSTANCE");
    arguments = argv;
    span_name = npuprof_intern("work");
    sequence_name = npuprof_intern("sequence");
    open_agent(0);
    for (report(); fgets(line, sizeof(line), stdin); report())
        obey(line);
    if (is_serving)
        halt(0);
    npuprof_close();
    return 0;
}
