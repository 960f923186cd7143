/*
 * A serving engine in miniature, to show npuprof.h at work and to have something to profile.
 * It schedules as vLLM does, and sleeps where a real engine would compute.
 *
 *   load.c       the client: makes up requests, and times the answers by its own clock
 *   scheduler.c  continuous batching, chunked prefill, a KV budget with preemption
 *   ranks.c      one worker process for each NPU
 *   device.c     NPUs that run behind their hosts, if launches take time
 *   faults.c     how long a step takes, and what can be made to go wrong in it
 *
 * In virtual time nothing sleeps: the clock jumps ahead, and every event is given its time.
 */
#pragma once

#include <npuprof.h>
#include <stdbool.h>
#include <stdint.h>

#define NS_PER_S 1e9
#define NS_PER_MS UINT64_C(1000000)
#define ID_SIZE 24
#define RANKS_MAX 16
#define BLOCK_TOKENS 16

/* With launches that take time, a stall can be in the faulty rank's host. */
enum stall_place {
    STALL_IN_DEVICE,
    STALL_BEFORE_STEP,
    STALL_IN_LAUNCH,
};

/* All are off at 0. */
struct faults {
    uint32_t rank;               /* the one that lags and pauses */
    uint32_t late_pct, slow_pct; /* of a step: it starts so much later, or takes so much longer */
    uint32_t slow_launch_us;     /* its launches take so much longer */
    uint32_t pause_every_ms, gc_ms, compile_ms;
    uint32_t host_us;                           /* between two steps */
    uint32_t graph_tokens, eager_us;            /* a step of more tokens takes so much longer */
    uint32_t cold_steps, cold_ms;               /* each of the first steps likewise */
    uint32_t stall_step, stall_ms, stall_place; /* enum stall_place */
    uint32_t long_every, long_tokens; /* every so many requests, a prompt of this length */
    uint32_t cache_lost_pct;          /* of requests: the last ones miss the prefix cache */
};

struct settings {
    uint32_t requests, rate, seed;        /* rate: arrivals a second; 0 sends all at once */
    uint32_t input_tokens, output_tokens; /* means: each request has from half to 1.5 times that */
    uint32_t max_seqs, max_batched_tokens, kv_blocks;
    uint32_t ranks, step_us, token_us; /* a step takes step_us, and token_us for each token */
    uint32_t awaits_window;            /* 1: serve once a window opens; stay until it closes */
    uint32_t is_virtual, jitter_pct;
    uint32_t clients, think_ms;        /* a closed loop in place of `rate` */
    uint32_t tokenize_us, transfer_ms; /* for each request: one after another; side by side */
    uint32_t cached_pct;               /* of each prompt is in the prefix cache */
    uint32_t draft_tokens, accept_pct;
    uint32_t reserves_kv; /* 1: admit only what can finish, and so never preempt */
    uint32_t replica;     /* its data-parallel rank, from 1; or 0 */
    uint32_t launch_us;   /* a host's part in a step; with 0 it computes the step itself */
    uint32_t prepare_us;  /* before that, in which it launches nothing */
    uint32_t schedules_ahead, has_device_times; /* the former: while a step runs, the next */
    struct faults faults;
};

struct request {
    char id[ID_SIZE];
    uint32_t input_tokens, output_tokens, cached_tokens;

    /* The client's. */
    uint64_t sent_ns, first_token_ns, last_token_ns;
    uint32_t received_tokens;

    /* The scheduler's. */
    uint64_t tokenized_ns;
    uint32_t generated, computed; /* tokens made so far; tokens in the KV cache */
    uint32_t preemptions;
};

/* In the order in which they are sent. */
struct request *load_generate(const struct settings *settings);
void load_receive_tokens(const struct settings *settings, struct request *request, uint32_t count,
                         uint64_t time_ns);
/* JSON on stdout, under the names that `vllm bench serve` uses. */
void load_report(const struct settings *settings, const struct request *requests);

/* The largest request that the load can hold must fit in the KV cache by itself. */
bool scheduler_can_serve(const struct settings *settings);
void scheduler_serve(const struct settings *settings, struct request *requests);

/* What a step asks of the model. */
struct load {
    uint64_t step;
    uint32_t tokens;
    bool is_awaited; /* requests were left over from the step before */
};

/* A rank's part in a step. A pause ends where the turn starts. */
struct turn {
    uint64_t start_ns, end_ns, pause_ns;
    bool is_compiling;
    struct npuprof_step step; /* only from device.c */
};

/* Fills in each rank's turn, and gives the step's end. */
uint64_t faults_plan_step(const struct settings *settings, const struct load *load,
                          struct turn *turns);
/* For device.c: the work; how late a rank takes the step up; and how long it launches. */
bool faults_is_eager(const struct settings *settings, const struct load *load);
uint64_t faults_work_ns(const struct settings *settings, const struct load *load);
uint64_t faults_delay_ns(const struct settings *settings, const struct load *load, uint32_t rank);
uint64_t faults_launch_ns(const struct settings *settings, const struct load *load, uint32_t rank);
uint32_t faults_accept_drafts(const struct settings *settings, uint32_t drafts);

/* As faults_plan_step(). */
uint64_t device_plan_step(const struct settings *settings, const struct load *load,
                          struct turn *turns);
/* A member of the report's object. */
void device_report(void);

void ranks_start(const struct settings *settings);
/* Returns when every rank is ready for a step. */
void ranks_await(void);
/* Gives the step's end, and waits for that unless the scheduler runs ahead. */
uint64_t ranks_forward(const struct settings *settings, const struct load *load);
void ranks_stop(void);

void await_window(bool is_open);
uint64_t clock_now(void);
void clock_wait_until(uint64_t time_ns);
void open_profiler(const char *role, int rank);
void *allocate(uint32_t count, uint32_t size);
