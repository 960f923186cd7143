#include "analysis/tokens.h"

#include "session/token_log.h"

#define KEPT_RUNS_BASE (1 << 20)
#define SORTED_STEPS_MAX (1 << 20)

/* What a pass needs of a request, small enough that a step's requests stay in the CPU's cache. */
struct cursor {
    int64_t id;
    int64_t last_ns;
    int32_t steps_left;
    int16_t instance, phase, node;
    enum crossing crossing : 4;
    enum {
        TAKE_NOW,
        TAKE_SORTED,
        TAKE_NOT
    } take : 4;
    bool has_gaps;
};

struct step {
    int64_t time_ns;
    uint32_t cursor, tokens;
};

struct tokens {
    struct session *session;
    const struct workload *workload;
    VECTOR(struct cursor) cursors;
    VECTOR(struct step) unsorted;
    VECTOR(struct token_run) kept;
    enum {
        KEPT_NOT_YET,
        KEPT_ALL,
        KEPT_NEVER
    } keeping;

    struct token_run run; /* still growing */
    token_visitor *visit;
    void *context;
};

void tokens_free(struct tokens *tokens)
{
    if (!tokens)
        return;
    free(tokens->cursors.items);
    free(tokens->unsorted.items);
    free(tokens->kept.items);
    free(tokens);
}

int tokens_new(struct tokens **ret, struct session *session, const struct workload *workload,
               struct error *error)
{
    AUTO(tokens) tokens = calloc(1, sizeof(*tokens));

    if (!tokens || !vector_reserve(&tokens->cursors, workload->requests.count))
        return error_no_memory(error);
    tokens->session = session;
    tokens->workload = workload;
    tokens->cursors.count = workload->requests.count;
    *ret = TAKE(tokens);
    return 0;
}

/* A step makes a run or two, so what is kept stays in proportion to what the workload holds. */
static size_t kept_runs_max(const struct workload *workload)
{
    return KEPT_RUNS_BASE + 2 * (workload->batches.count + workload->requests.count);
}

static void end_run(struct tokens *tokens)
{
    if (tokens->run.requests == 0)
        return;
    tokens->visit(tokens->context, &tokens->run);
    if (tokens->keeping == KEPT_NOT_YET && (tokens->kept.count == kept_runs_max(tokens->workload) ||
                                            !vector_push(&tokens->kept, tokens->run))) {
        tokens->keeping = KEPT_NEVER;
        vector_clear(&tokens->kept);
    }
    tokens->run = (struct token_run){ 0 };
}

static inline void take_step(struct tokens *tokens, struct cursor *cursor, int64_t time_ns,
                             uint32_t count)
{
    struct token_run *run = &tokens->run;

    /* An engine may run past a stop string; the client never saw those steps. */
    if (cursor->steps_left <= 0)
        return;

    bool has_gap = cursor->has_gaps && cursor->last_ns <= time_ns;
    int64_t gap_ns = has_gap ? time_ns - cursor->last_ns : GAP_NONE;

    cursor->steps_left--;
    cursor->last_ns = time_ns;
    if (run->time_ns != time_ns || run->gap_ns != gap_ns || run->instance != cursor->instance ||
        run->phase != cursor->phase || run->node != cursor->node ||
        run->crossing != cursor->crossing) {
        end_run(tokens);
        *run = (struct token_run){ .time_ns = time_ns,
                                   .gap_ns = gap_ns,
                                   .instance = cursor->instance,
                                   .phase = cursor->phase,
                                   .node = cursor->node,
                                   .crossing = cursor->crossing };
    }
    run->tokens += count;
    run->requests++;
}

static int read_blob(struct tokens *tokens, const uint8_t *in, size_t size, struct error *error)
{
    const uint8_t *end = in + size;
    struct token_entry entry = { 0 };

    while (in < end) {
        if (!token_entry_get(&in, end, &entry))
            return session_damaged(tokens->session, "its token log is incomplete", error);

        ptrdiff_t index = rows_find(&tokens->cursors, entry.request);
        if (index < 0)
            continue;

        struct cursor *cursor = &tokens->cursors.items[index];
        int64_t time_ns = time_clamp(entry.time_ns);

        if (cursor->take == TAKE_NOW)
            take_step(tokens, cursor, time_ns, entry.count);
        else if (cursor->take == TAKE_SORTED &&
                 !vector_push(&tokens->unsorted, (struct step){ time_ns, index, entry.count }))
            return error_no_memory(error);
    }
    return 0;
}

static int compare_steps(const void *a, const void *b)
{
    const struct step *left = a, *right = b;

    return ORDER(left->time_ns, right->time_ns);
}

static int read_log(struct tokens *tokens, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(tokens->session, &row, "SELECT entries FROM token_log ORDER BY rowid",
                            error);

    tokens->unsorted.count = 0;
    while (r >= 0 && (r = session_step(tokens->session, row, error)) > 0) {
        const uint8_t *blob = sqlite3_column_blob(row, 0);

        if (blob)
            r = read_blob(tokens, blob, sqlite3_column_bytes(row, 0), error);
    }
    if (r < 0)
        return r;

    vector_sort(&tokens->unsorted, compare_steps);
    VECTOR_FOREACH (step, &tokens->unsorted)
        take_step(tokens, &tokens->cursors.items[step->cursor], step->time_ns, step->tokens);
    end_run(tokens);
    return 0;
}

/*
 * Sets the cursors for one reading of the log. The first takes all ordered requests. Each takes as
 * many unordered ones, from `first` on, as can be sorted in memory. Returns the next `first`.
 */
static size_t plan_reading(struct tokens *tokens, size_t first)
{
    size_t count = tokens->cursors.count, next = count;
    int64_t sorted_steps = 0;

    for (size_t i = 0; i < count; i++) {
        const struct request *request = &tokens->workload->requests.items[i];
        struct cursor *cursor = &tokens->cursors.items[i];

        *cursor = (struct cursor){ .id = request->id,
                                   .last_ns = INT64_MAX,
                                   .steps_left = request->logged_steps,
                                   .instance = request->instance,
                                   .phase = request->phase,
                                   .node = request->node,
                                   .crossing = request->crossing,
                                   .has_gaps = request_counts_for_latency(request),
                                   .take = first == 0 ? TAKE_NOW : TAKE_NOT };
        if (!request->is_unordered)
            continue;
        if (next == count && sorted_steps >= SORTED_STEPS_MAX)
            next = i;
        cursor->take = i >= first && i < next ? TAKE_SORTED : TAKE_NOT;
        if (cursor->take == TAKE_SORTED)
            sorted_steps += request->logged_steps;
    }
    return next;
}

int tokens_visit(struct tokens *tokens, token_visitor *visit, void *context, struct error *error)
{
    if (tokens->keeping == KEPT_ALL) {
        VECTOR_FOREACH (run, &tokens->kept)
            visit(context, run);
        return 0;
    }

    tokens->visit = visit;
    tokens->context = context;
    for (size_t first = 0; first < tokens->cursors.count;) {
        first = plan_reading(tokens, first);

        int r = read_log(tokens, error);
        if (r < 0)
            return r;
    }
    if (tokens->keeping == KEPT_NOT_YET)
        tokens->keeping = KEPT_ALL;
    return 0;
}

int tokens_sift(struct tokens *tokens, struct sieve *sieves, size_t count, token_visitor *visit,
                void *context, struct error *error)
{
    bool needs_pass = true;
    int r = 0;

    while (r >= 0 && needs_pass) {
        r = tokens_visit(tokens, visit, context, error);
        needs_pass = false;
        for (size_t i = 0; r >= 0 && i < count; i++) {
            r = sieve_next_pass(&sieves[i]);
            needs_pass |= r > 0;
            if (r < 0)
                r = error_no_memory(error);
        }
    }
    for (size_t i = 0; i < count; i++)
        sieve_clear(&sieves[i]);
    return r < 0 ? r : 0;
}
