/*
 * The log is in time order, so only the requests in flight need any state. It is kept for blocks
 * of consecutive requests, from the first token of any to the last token of all.
 */
#include "analysis/tokens.h"

#include <string.h>

#include "session/token_log.h"

#define BLOCK_REQUESTS 64

/* What a pass needs of a request, small enough that a step's requests stay in the CPU's cache. */
struct progress {
    int64_t last_ns;
    int32_t steps_left;
    struct request_kind {
        int16_t instance, phase, node;
        enum crossing crossing : 8;
        bool has_gaps;
    } kind;
};

struct block {
    struct progress *requests; /* NULL unless some are in flight */
    uint64_t unordered;        /* a bit for each request */
    uint32_t unfinished;
    bool has_begun;
};

struct token_step {
    int64_t time_ns;
    uint32_t request, tokens;
};

struct reader {
    const struct workload *workload;
    token_visitor *visit;
    void *context;
    struct token_run run; /* still growing */
    struct block *blocks;
    size_t block_count;
    SPOOL(struct token_step) unordered; /* put aside, to be sorted and replayed */
    bool is_replaying;
    struct spool_cursor requests;
};

static void reset_blocks(struct reader *reader)
{
    for (size_t i = 0; reader->blocks && i < reader->block_count; i++) {
        free(reader->blocks[i].requests);
        reader->blocks[i] = (struct block){ 0 };
    }
}

static void reader_clear(struct reader *reader)
{
    reset_blocks(reader);
    free(reader->blocks);
    spool_clear(&reader->unordered);
}

static bool begin_block(struct reader *reader, struct block *block)
{
    size_t first = (size_t)(block - reader->blocks) * BLOCK_REQUESTS;
    const struct request *request;

    block->has_begun = true;
    block->requests = calloc(BLOCK_REQUESTS, sizeof(*block->requests));
    if (!block->requests)
        return false;
    for (size_t i = 0; i < BLOCK_REQUESTS && (request = spool_at(&reader->requests, first + i));
         i++) {
        if (request->is_unordered && !reader->is_replaying)
            block->unordered |= UINT64_C(1) << i;
        if (request->is_unordered != reader->is_replaying || request->logged_steps <= 0)
            continue;
        block->requests[i] =
            (struct progress){ INT64_MAX,
                               request->logged_steps,
                               { request->instance, request->phase, request->node,
                                 request->crossing, request_counts_for_latency(request) } };
        block->unfinished++;
    }
    if (block->unfinished == 0)
        free(TAKE(block->requests));
    return true;
}

static void end_run(struct reader *reader)
{
    if (reader->run.requests > 0)
        reader->visit(reader->context, &reader->run);
    reader->run = (struct token_run){ 0 };
}

static inline void extend_run(struct reader *reader, struct progress *request, int64_t time_ns,
                              uint32_t tokens)
{
    struct token_run *run = &reader->run;
    bool has_gap = request->kind.has_gaps && request->last_ns <= time_ns;
    int64_t gap_ns = has_gap ? time_ns - request->last_ns : GAP_NONE;

    request->last_ns = time_ns;
    if (run->time_ns != time_ns || run->gap_ns != gap_ns ||
        run->instance != request->kind.instance || run->phase != request->kind.phase ||
        run->node != request->kind.node || run->crossing != request->kind.crossing) {
        end_run(reader);
        *run = (struct token_run){ .time_ns = time_ns,
                                   .gap_ns = gap_ns,
                                   .instance = request->kind.instance,
                                   .phase = request->kind.phase,
                                   .node = request->kind.node,
                                   .crossing = request->kind.crossing };
    }
    run->tokens += tokens;
    run->requests++;
}

/* False without memory. */
static inline __attribute__((always_inline)) bool take_step(struct reader *reader,
                                                            struct token_step step)
{
    struct block *block = &reader->blocks[step.request / BLOCK_REQUESTS];
    size_t place = step.request % BLOCK_REQUESTS;

    if (!block->has_begun && !begin_block(reader, block))
        return false;

    /* An engine may run past a stop string; the client never saw those steps. */
    if (!block->requests || block->requests[place].steps_left == 0)
        return !(block->unordered >> place & 1) || spool_push(&reader->unordered, step);

    extend_run(reader, &block->requests[place], step.time_ns, step.tokens);
    if (--block->requests[place].steps_left == 0 && --block->unfinished == 0)
        free(TAKE(block->requests));
    return true;
}

/*
 * Most entries give one token at the same time to a nearby request that is like the last, and so
 * only lengthen the run. This takes those that follow the request at `index`, and is given how that
 * one was before its token. Returns by how many requests they moved on.
 */
static size_t take_alike(struct reader *reader, const uint8_t **in, const uint8_t *end,
                         size_t index, struct progress like)
{
    struct progress *requests = reader->blocks[index / BLOCK_REQUESTS].requests;
    size_t place = index % BLOCK_REQUESTS;
    int64_t time_ns = reader->run.time_ns;
    const uint8_t *at = *in;

    for (size_t step; at < end && (step = token_entry_plain_step(*at)); at++, place += step) {
        if (place + step >= BLOCK_REQUESTS)
            break;

        struct progress *request = &requests[place + step];
        if (request->steps_left < 2 || request->last_ns != like.last_ns ||
            memcmp(&request->kind, &like.kind, sizeof(like.kind)) != 0)
            break;
        request->last_ns = time_ns;
        request->steps_left--;
    }
    reader->run.tokens += at - *in;
    reader->run.requests += at - *in;
    *in = at;
    return place - index % BLOCK_REQUESTS;
}

/* All zeroes unless it has more than one step to go. */
static struct progress progress_of(const struct reader *reader, size_t index)
{
    const struct progress *requests = reader->blocks[index / BLOCK_REQUESTS].requests;
    const struct progress *request = requests ? &requests[index % BLOCK_REQUESTS] : NULL;

    return request && request->steps_left > 1 ? *request : (struct progress){ 0 };
}

static int read_blob(struct reader *reader, struct session *session, const uint8_t *in, size_t size,
                     struct error *error)
{
    const uint8_t *end = in + size;
    struct token_entry entry = { 0 };

    while (in < end) {
        if (!token_entry_get(&in, end, &entry))
            return session_damaged(session, "its token log is incomplete", error);

        ptrdiff_t index = workload_find_request(reader->workload, entry.request);
        if (index < 0)
            continue;

        struct progress before = progress_of(reader, index);
        if (!take_step(reader,
                       (struct token_step){ time_clamp(entry.time_ns), index, entry.count }))
            return error_no_memory(error);
        if (before.steps_left && reader->workload->id_runs.count == 1)
            entry.request += (int64_t)take_alike(reader, &in, end, index, before);
    }
    return 0;
}

static int compare_times(const void *a, const void *b)
{
    const struct token_step *left = a, *right = b;

    return ORDER(left->time_ns, right->time_ns);
}

static bool replay_unordered(struct reader *reader)
{
    reset_blocks(reader);
    reader->is_replaying = true;
    if (!spool_sort(&reader->unordered, compare_times))
        return false;
    SPOOL_FOREACH (step, &reader->unordered)
        if (!take_step(reader, *step))
            return false;
    return true;
}

int tokens_visit(struct session *session, const struct workload *workload, token_visitor *visit,
                 void *context, struct error *error)
{
    CLEANUP(reader_clear) struct reader reader = { workload, visit, context };
    AUTO_STATEMENT row = NULL;

    if (workload->requests.count == 0)
        return 0;
    reader.requests = spool_open(&workload->requests);
    reader.block_count = workload->requests.count / BLOCK_REQUESTS + 1;
    reader.blocks = calloc(reader.block_count, sizeof(*reader.blocks));
    if (!reader.blocks)
        return error_no_memory(error);

    int r = session_prepare(session, &row, "SELECT entries FROM token_log ORDER BY rowid", error);
    while (r >= 0 && (r = session_step(session, row, error)) > 0) {
        const uint8_t *blob = sqlite3_column_blob(row, 0);

        if (blob)
            r = read_blob(&reader, session, blob, sqlite3_column_bytes(row, 0), error);
    }
    if (r < 0)
        return r;
    if (!replay_unordered(&reader))
        return error_no_memory(error);
    end_run(&reader);
    return 0;
}
