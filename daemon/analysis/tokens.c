/*
 * The log is in time order, so only the requests in flight need any state. It is kept for blocks
 * of consecutive requests, from the first token of any to the last token of all.
 */
#include "analysis/tokens.h"

#include "session/token_log.h"

#define BLOCK_REQUESTS 64

/* What a pass needs of a request, small enough that a step's requests stay in the CPU's cache. */
struct progress {
    int64_t last_ns;
    int32_t steps_left;
    int16_t instance, phase, node;
    enum crossing crossing : 8;
    bool has_gaps;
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
        block->requests[i] = (struct progress){ .last_ns = INT64_MAX,
                                                .steps_left = request->logged_steps,
                                                .instance = request->instance,
                                                .phase = request->phase,
                                                .node = request->node,
                                                .crossing = request->crossing,
                                                .has_gaps = request_counts_for_latency(request) };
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
    bool has_gap = request->has_gaps && request->last_ns <= time_ns;
    int64_t gap_ns = has_gap ? time_ns - request->last_ns : GAP_NONE;

    request->last_ns = time_ns;
    if (run->time_ns != time_ns || run->gap_ns != gap_ns || run->instance != request->instance ||
        run->phase != request->phase || run->node != request->node ||
        run->crossing != request->crossing) {
        end_run(reader);
        *run = (struct token_run){ .time_ns = time_ns,
                                   .gap_ns = gap_ns,
                                   .instance = request->instance,
                                   .phase = request->phase,
                                   .node = request->node,
                                   .crossing = request->crossing };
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

static int read_blob(struct reader *reader, struct session *session, const uint8_t *in, size_t size,
                     struct error *error)
{
    const uint8_t *end = in + size;
    struct token_entry entry = { 0 };

    while (in < end) {
        if (!token_entry_get(&in, end, &entry))
            return session_damaged(session, "its token log is incomplete", error);

        ptrdiff_t index = workload_find_request(reader->workload, entry.request);
        if (index >= 0 && !take_step(reader, (struct token_step){ time_clamp(entry.time_ns), index,
                                                                  entry.count }))
            return error_no_memory(error);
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
