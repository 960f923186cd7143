#include <err.h>
#include <errno.h>
#include <npuprof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define INSTANCE "example"

static struct settings settings = {
    .requests = 200,
    .rate = 50,
    .seed = 1,
    .input_tokens = 512,
    .output_tokens = 64,
    .max_seqs = 32,
    .max_batched_tokens = 512,
    .kv_blocks = 768,
    .ranks = 2,
    .step_us = 3000,
    .token_us = 12,
    .has_device_times = 1,
};

static const struct option {
    const char *name;
    uint32_t *value, min, max;
    const char *setting; /* its name in a session, if it is the engine's and not the load's */
} options[] = {
    { "--requests", &settings.requests, 1, 1000000 },
    { "--rate", &settings.rate, 0, 1000000 },
    { "--seed", &settings.seed, 0, UINT32_MAX },
    { "--input-tokens", &settings.input_tokens, 1, 1000000 },
    { "--output-tokens", &settings.output_tokens, 1, 1000000 },
    { "--max-seqs", &settings.max_seqs, 1, 4096, "setting.max_num_seqs" },
    { "--max-batched-tokens", &settings.max_batched_tokens, 1, 1000000,
      "setting.max_num_batched_tokens" },
    { "--kv-blocks", &settings.kv_blocks, 1, 10000000, "setting.kv_blocks" },
    { "--ranks", &settings.ranks, 1, RANKS_MAX, "world_size" },
    { "--step-us", &settings.step_us, 0, 10000000 },
    { "--token-us", &settings.token_us, 0, 1000000 },
    { "--await-window", &settings.awaits_window, 0, 1 },
    { "--virtual", &settings.is_virtual, 0, 1 },
    { "--jitter-pct", &settings.jitter_pct, 0, 50 },
    { "--clients", &settings.clients, 0, 100000 },
    { "--think-ms", &settings.think_ms, 0, 1000000 },
    { "--tokenize-us", &settings.tokenize_us, 0, 10000000 },
    { "--transfer-ms", &settings.transfer_ms, 0, 1000000 },
    { "--cached-pct", &settings.cached_pct, 0, 99 },
    { "--draft-tokens", &settings.draft_tokens, 0, 15 },
    { "--accept-pct", &settings.accept_pct, 0, 100 },
    { "--reserve-kv", &settings.reserves_kv, 0, 1 },
    { "--replica", &settings.replica, 0, 100 },
    { "--launch-us", &settings.launch_us, 0, 10000000 },
    { "--prepare-us", &settings.prepare_us, 0, 10000000 },
    { "--schedule-ahead", &settings.schedules_ahead, 0, 1 },
    { "--device-times", &settings.has_device_times, 0, 1 },
    { "--faulty-rank", &settings.faults.rank, 0, RANKS_MAX - 1 },
    { "--late-pct", &settings.faults.late_pct, 0, 10000 },
    { "--slow-pct", &settings.faults.slow_pct, 0, 10000 },
    { "--slow-launch-us", &settings.faults.slow_launch_us, 0, 10000000 },
    { "--pause-every-ms", &settings.faults.pause_every_ms, 0, 1000000 },
    { "--gc-ms", &settings.faults.gc_ms, 0, 1000000 },
    { "--compile-ms", &settings.faults.compile_ms, 0, 1000000 },
    { "--host-us", &settings.faults.host_us, 0, 10000000 },
    { "--graph-tokens", &settings.faults.graph_tokens, 0, 1000000 },
    { "--eager-us", &settings.faults.eager_us, 0, 10000000 },
    { "--cold-steps", &settings.faults.cold_steps, 0, 1000 },
    { "--cold-ms", &settings.faults.cold_ms, 0, 1000000 },
    { "--stall-step", &settings.faults.stall_step, 0, UINT32_MAX },
    { "--stall-ms", &settings.faults.stall_ms, 0, 1000000 },
    { "--stall-place", &settings.faults.stall_place, 0, STALL_IN_LAUNCH },
    { "--long-every", &settings.faults.long_every, 0, 1000000 },
    { "--long-tokens", &settings.faults.long_tokens, 0, 1000000 },
    { "--cache-lost-pct", &settings.faults.cache_lost_pct, 0, 100 },
};

static void sleep_until(uint64_t time_ns)
{
    struct timespec time = { time_ns / (uint64_t)NS_PER_S, time_ns % (uint64_t)NS_PER_S };

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR)
        continue;
}

static uint64_t virtual_ns;

uint64_t clock_now(void)
{
    if (!settings.is_virtual)
        return npuprof_now();
    return virtual_ns = virtual_ns ?: npuprof_now();
}

void clock_wait_until(uint64_t time_ns)
{
    if (time_ns <= clock_now())
        return;
    if (settings.is_virtual)
        virtual_ns = time_ns;
    else
        sleep_until(time_ns);
}

void await_window(bool is_open)
{
    while (settings.awaits_window && npuprof_enabled() != is_open)
        sleep_until(npuprof_now() + 1000000);
}

void *allocate(uint32_t count, uint32_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        errx(1, "out of memory");
    return memory;
}

static bool set_option(const char *name, const char *text)
{
    for (const struct option *option = options; text && option < options + LENGTH(options);
         option++) {
        char *end;
        unsigned long long value = strtoull(text, &end, 10);

        if (strcmp(name, option->name) != 0)
            continue;
        if (end == text || *end || value < option->min || value > option->max)
            errx(2, "%s must be a whole number from %u to %u", name, option->min, option->max);
        *option->value = value;
        return true;
    }
    return false;
}

static int usage(void)
{
    fputs("Usage: example-engine [OPTION N]...\n", stderr);
    for (size_t i = 0; i < LENGTH(options); i++)
        fprintf(stderr, "  %-22s %u\n", options[i].name, *options[i].value);
    return 2;
}

static void describe_number(const char *key, uint32_t value)
{
    char text[16];

    snprintf(text, sizeof(text), "%u", value);
    npuprof_describe(key, text);
}

void open_profiler(const char *role, int rank)
{
    struct npuprof_options identity = NPUPROF_OPTIONS_INIT;

    identity.instance = INSTANCE;
    identity.role = role;
    identity.rank = rank;
    /* In virtual time, minutes of events come faster than the daemon takes them. */
    if (settings.is_virtual && rank < 0)
        identity.ring_size = 64 << 20;
    npuprof_open(&identity);
    if (settings.replica)
        describe_number("dp_rank", settings.replica - 1);
    if (rank >= 0)
        describe_number("device",
                        (settings.replica ? settings.replica - 1 : 0) * settings.ranks + rank);
}

static void describe_engine(void)
{
    npuprof_describe("engine", "example-engine");
    describe_number("setting.block_size", BLOCK_TOKENS);
    for (size_t i = 0; i < LENGTH(options); i++)
        if (options[i].setting)
            describe_number(options[i].setting, *options[i].value);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i += 2)
        if (!set_option(argv[i], argv[i + 1]))
            return usage();
    if (!scheduler_can_serve(&settings))
        errx(2, "the longest request would not fit in the KV cache; raise --kv-blocks");
    if (settings.launch_us && !settings.is_virtual)
        errx(2, "--launch-us needs --virtual 1");
    if ((settings.prepare_us || settings.schedules_ahead || settings.faults.stall_place) &&
        !settings.launch_us)
        errx(2, "--prepare-us, --schedule-ahead and --stall-place need --launch-us");

    ranks_start(&settings);
    open_profiler("front+scheduler", -1);
    describe_engine();
    ranks_await();
    await_window(true);

    struct request *requests = load_generate(&settings);
    scheduler_serve(&settings, requests);
    ranks_await();
    load_report(&settings, requests);
    free(requests);
    if (fclose(stdout) != 0)
        err(1, "cannot write the report");

    await_window(false);
    ranks_stop();
    npuprof_close();
    return 0;
}
