#include "relay.h"

#include <stdlib.h>

#include "agent/lib/proxy.h"
#include "inbox.h"
#include "proto/clock.h"

#define ROUND_NS (5 * NS_PER_MS)
/* By default the daemon waits a second at a stop. What is left after this is only counted. */
#define GRACE_NS (500 * NS_PER_MS)

_Atomic uint32_t relay_level;
const char *_Atomic relay_domains;

static struct {
    struct translator *translator; /* while the thread runs */
    pthread_t thread;
    uint64_t opened_ns;
    _Atomic int64_t closed_ns; /* 0 while the window is open */
    _Atomic uint32_t kv_blocks;
} relay;

static void record_span(const struct mindie_span *span)
{
    struct npuprof_attribute attributes[MINDIE_ATTRIBUTES_MAX];

    for (size_t i = 0; i < span->attribute_count; i++) {
        attributes[i] = span->attributes[i].typed;
        attributes[i].name = npuprof_intern(span->attributes[i].name);
    }
    proxy_record_span(span->event->tid, npuprof_intern(span->name), span->event->start_ns,
                      span->event->end_ns, attributes, span->attribute_count);
}

static void record_counter(void *process, const char *name, uint64_t time_ns, double value)
{
    proxy_record_counter(npuprof_intern(name), time_ns, value);
}

static void record_request(void *process, const struct npuprof_request_event *event)
{
    npuprof_request_record(event);
}

static void record_tokens(void *process, const char *id, uint64_t time_ns, uint32_t count)
{
    npuprof_tokens_record(time_ns, &(struct npuprof_output){ id, strlen(id), count }, 1);
}

static uint64_t begin_batch(void *process, const struct npuprof_batch *batch,
                            const struct npuprof_member *members, size_t count)
{
    return npuprof_batch_begin(batch, members, count);
}

static void end_batch(void *process, uint64_t handle, uint64_t time_ns)
{
    npuprof_batch_end(handle, time_ns, NPUPROF_UNKNOWN);
}

static void describe(void *process, const char *key, const char *value)
{
    npuprof_describe(key, value);
}

static void count_unreadable(void *process)
{
    proxy_count_drops(AGENT_DROP_INVALID, 1);
}

static void record_step(void *process, const struct npuprof_step *step)
{
    npuprof_step_record(step);
}

static const struct mindie_sink sink = {
    record_span, record_counter, record_request,   record_tokens, begin_batch,
    end_batch,   describe,       count_unreadable, record_step,
};

static bool is_out_of_time(void)
{
    return relay.closed_ns && monotonic_ns() - relay.closed_ns > GRACE_NS;
}

/* A thread may have seen the last window open, and written only after its end. */
static void translate(const struct mindie_event *given)
{
    struct mindie_event event = *given;

    if (event.end_ns < relay.opened_ns)
        return;
    if (event.start_ns < relay.opened_ns)
        event.start_ns = 0;
    if (is_out_of_time())
        proxy_count_drops(AGENT_DROP_RING_FULL, 1);
    else
        translator_feed(relay.translator, &event);
}

/* Returns how many messages are left. */
static uint32_t run_round(void)
{
    uint64_t began_ns = monotonic_ns(), full, too_large;

    translator_set_kv_blocks(relay.translator, relay.kv_blocks);

    uint32_t left = inbox_drain(translate);
    if (!left)
        translator_advance(relay.translator, began_ns);
    inbox_take_drops(&full, &too_large);
    proxy_count_drops(AGENT_DROP_RING_FULL, full);
    proxy_count_drops(AGENT_DROP_TOO_LARGE, too_large);
    return left;
}

static void rest(void)
{
    nanosleep(&(struct timespec){ .tv_nsec = ROUND_NS }, NULL);
}

static void *run_relay(void *unused)
{
    pthread_setname_np(pthread_self(), "npuprof-mindie");
    for (; !relay.closed_ns; rest())
        run_round();

    /* A thread may have been preempted in the middle of a message. */
    uint32_t left;
    while ((left = run_round()) && !is_out_of_time())
        rest();
    proxy_count_drops(AGENT_DROP_RING_FULL, left);
    translator_finish(relay.translator, relay.closed_ns);
    return unused;
}

/* MindIE's threads may be reading the old text, so it is never freed, and seldom replaced. */
static bool set_domains(const char *domains)
{
    static char *last;

    if (domains && !(last && strcmp(last, domains) == 0))
        last = strdup(domains);
    relay_domains = domains ? last : NULL;
    return !domains || last;
}

bool relay_start(uint32_t level, const char *domains)
{
    if (!inbox_create() || !set_domains(domains))
        return false;
    relay.translator = translator_new(&sink, relay_domains);
    relay.closed_ns = 0;
    relay.opened_ns = monotonic_ns();
    if (!relay.translator || proxy_start_thread(&relay.thread, run_relay) < 0) {
        translator_free(relay.translator);
        relay.translator = NULL;
        return false;
    }
    relay_level = level < LEVEL_HIGHEST ? level : LEVEL_HIGHEST;
    return true;
}

void relay_stop(void)
{
    if (!relay.translator)
        return;
    relay_level = 0;
    relay.closed_ns = monotonic_ns();
    pthread_join(relay.thread, NULL);
    translator_free(relay.translator);
    relay.translator = NULL;
    relay_domains = NULL;
}

void relay_forget(void)
{
    relay_level = LEVEL_FORKED;
    relay.translator = NULL;
    inbox_forget();
}

void relay_set_kv_blocks(uint32_t blocks)
{
    relay.kv_blocks = blocks;
}
