/* A made-up engine under a daily load, in virtual time. It writes real records to a real tracker.
 */
#pragma once

#include "collect/watch/tracker.h"
#include "proto/clock.h"

#define DAY_NS (86400 * NS_PER_S)
#define START_NS DAY_NS /* of the run, at midnight */
#define QUEUE_MAX 16384
#define RUNNING_MAX 96

/* What is wrong at present. All zeroes is nothing. */
struct faults {
    int64_t pause_ns;     /* of the next step */
    double slowness;      /* the share by which steps are longer */
    int64_t front_ns;     /* from a request's arrival to the queue */
    int64_t delivery_ns;  /* tokens come out only this often */
    unsigned max_running; /* the KV cache has room for no more */
    double surge_per_s;   /* more requests */
    bool is_throttled, is_sick;
};

struct request {
    uint64_t id;
    int64_t ready_ns, delivered_ns;
    uint32_t prompt, output, computed, generated, undelivered;
};

struct service {
    uint64_t random;
    struct {
        double peak_per_s, prompt_median, prompt_spread, prompt_max;
    } mix;
    struct faults faults;
    int64_t now_ns, arrival_ns, heartbeat_ns;
    double mood, drift; /* of the load, and of the steps' times: random walks */
    uint64_t requests, steps;
    struct request queue[QUEUE_MAX], running[RUNNING_MAX];
    size_t queue_head, queue_tail, running_count;
    struct tracker tracker;
    struct tracked_process process;
    struct segment *segment;
};

double service_uniform(struct service *service, double low, double high);

/* An odd seed gives chat; an even one, long documents with a heavy tail. */
struct service *service_new(uint64_t seed);
void service_free(struct service *service);

/* Runs one step, or idles for a moment. */
void service_run(struct service *service);
/* The process dies, and a new one serves after `down_ns`. */
void service_crash(struct service *service, int64_t down_ns);
