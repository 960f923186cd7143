/*
 * A serving engine in miniature, to show npuprof.h at work and to have something to profile.
 * It schedules as vLLM does, and sleeps where a real engine would compute.
 *
 *   load.c       the client: makes up requests, and times the answers by its own clock
 *   scheduler.c  continuous batching, chunked prefill, a KV budget with preemption
 *   ranks.c      one worker process for each NPU
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NS_PER_S 1e9
#define ID_SIZE 24

struct settings {
    uint32_t requests, rate, seed;        /* rate: arrivals a second; 0 sends all at once */
    uint32_t input_tokens, output_tokens; /* means: each request has from half to 1.5 times that */
    uint32_t max_seqs, max_batched_tokens, kv_blocks;
    uint32_t ranks, step_us, token_us; /* a step takes step_us, and token_us for each token */
    uint32_t awaits_window;            /* 1: serve once a window opens; stay until it closes */
};

struct request {
    char id[ID_SIZE];
    uint32_t input_tokens, output_tokens;

    /* The client's. */
    uint64_t sent_ns, first_token_ns, last_token_ns;
    uint32_t received_tokens;

    /* The scheduler's. */
    uint32_t generated, computed; /* tokens made so far; tokens in the KV cache */
    uint32_t preemptions;
};

/* In the order in which they are sent. */
struct request *load_generate(const struct settings *settings);
void load_receive_token(struct request *request);
/* JSON on stdout, under the names that `vllm bench serve` uses. */
void load_report(const struct request *requests, uint32_t count);

/* The largest request that the load can hold must fit in the KV cache by itself. */
bool scheduler_can_serve(const struct settings *settings);
void scheduler_serve(const struct settings *settings, struct request *requests);

void ranks_start(const struct settings *settings, const char *instance);
/* These two return when every rank is ready for a step. */
void ranks_await(void);
void ranks_forward(uint32_t tokens);
void ranks_stop(void);

void await_window(bool is_open);
void sleep_until(uint64_t time_ns);
void *allocate(uint32_t count, uint32_t size);
