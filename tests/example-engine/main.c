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
    { "--ranks", &settings.ranks, 1, 16, "world_size" },
    { "--step-us", &settings.step_us, 0, 10000000 },
    { "--token-us", &settings.token_us, 0, 1000000 },
    { "--await-window", &settings.awaits_window, 0, 1 },
};

void sleep_until(uint64_t time_ns)
{
    struct timespec time = { time_ns / (uint64_t)NS_PER_S, time_ns % (uint64_t)NS_PER_S };

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR)
        continue;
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

static void open_profiler(void)
{
    struct npuprof_options identity = NPUPROF_OPTIONS_INIT;
    char text[16];

    identity.instance = INSTANCE;
    identity.role = "front+scheduler";
    npuprof_open(&identity);
    npuprof_describe("engine", "example-engine");
    for (size_t i = 0; i < LENGTH(options); i++) {
        snprintf(text, sizeof(text), "%u", *options[i].value);
        if (options[i].setting)
            npuprof_describe(options[i].setting, text);
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i += 2)
        if (!set_option(argv[i], argv[i + 1]))
            return usage();
    if (!scheduler_can_serve(&settings))
        errx(2, "the longest request would not fit in the KV cache; raise --kv-blocks");

    ranks_start(&settings, INSTANCE);
    open_profiler();
    ranks_await();
    await_window(true);

    struct request *requests = load_generate(&settings);
    scheduler_serve(&settings, requests);
    load_report(requests, settings.requests);
    free(requests);
    if (fclose(stdout) != 0)
        err(1, "cannot write the report");

    await_window(false);
    ranks_stop();
    npuprof_close();
    return 0;
}
