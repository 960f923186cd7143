/*
 * Turns what MindIE tells its profiler into requests, batches, counters and spans. The drop-in
 * feeds it as MindIE runs, and `npuprof import` from the vendor's files. It needs libc alone.
 *
 * One translator serves one MindIE, on one thread, and takes events in the order of their ends.
 */
#pragma once

#include "agent/npuprof.h"

#define MINDIE_TEXT_MAX (256u << 10) /* bytes of a message: a batch of some thousands */
#define MINDIE_KV_BLOCKS_KEY "allocatableBlockNum" /* of AddMetaInfo() */

struct mindie_event {
    const char *name, *domain; /* empty in the old calls, which have them in the text */
    const char *text;
    bool is_span;
    uint64_t start_ns, end_ns; /* a start of 0 is before the window */
    uint32_t tid;
    void *process; /* the caller's, for the sink */
};

struct mindie_attribute {
    const char *name;
    struct npuprof_attribute typed; /* its own name is not set */
};

struct mindie_span {
    const char *name;
    const struct mindie_event *event; /* gives the times and the thread */
    const struct mindie_attribute *attributes;
    size_t attribute_count;
};

#define MINDIE_ATTRIBUTES_MAX 32

/* Each means what its namesake in npuprof.h does. */
struct mindie_sink {
    void (*span)(const struct mindie_span *span);
    void (*counter)(void *process, const char *name, uint64_t time_ns, double value);
    void (*request)(void *process, const struct npuprof_request_event *event);
    void (*tokens)(void *process, const char *id, uint64_t time_ns, uint32_t count);
    uint64_t (*batch_begin)(void *process, const struct npuprof_batch *batch,
                            const struct npuprof_member *members, size_t count);
    void (*batch_end)(void *process, uint64_t handle, uint64_t time_ns);
    void (*describe)(void *process, const char *key, const char *value);
    void (*unreadable)(void *process); /* an event was lost to its text */
    void (*step)(void *process, const struct npuprof_step *step);
};

struct translator;

/* `domains` is as mindie_has_domain() takes it, and is kept. NULL without memory. */
struct translator *translator_new(const struct mindie_sink *sink, const char *domains);
void translator_free(struct translator *translator);

/* The cache's capacity. Without it there are free blocks, but no share of the cache. */
void translator_set_kv_blocks(struct translator *translator, uint32_t blocks);

void translator_feed(struct translator *translator, const struct mindie_event *event);

/* Gives up on what is overdue. An event does that too. */
void translator_advance(struct translator *translator, uint64_t now_ns);

/* At the window's end: passes on all that was held back. */
void translator_finish(struct translator *translator, uint64_t now_ns);

/* `domains` is NULL for all, or names that each end with ';'. */
bool mindie_has_domain(const char *domains, const char *domain);

/* Whether text under this key could be a prompt, an output or token ids. */
bool mindie_is_private(const char *key);

/* Whether a key of AddMetaInfo() is recorded: it is one that MindIE or the vendor's library sets.
 */
bool mindie_is_setting(const char *key);
