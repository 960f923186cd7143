#include "analysis/workload.h"

#include <sys/param.h>

#include "analysis/pacer.h"
#include "base/text.h"

struct scheduler {
    int64_t id;
    int16_t instance, node;
};

/* Some of the prompt of a request that has no first token. */
struct prefill {
    int64_t request;
    int32_t tokens;
};

struct loader {
    struct workload *workload;
    struct pacer *pacer;
    VECTOR(struct scheduler) schedulers;
    SPOOL(struct prefill) prefills; /* by request */
    struct spool_cursor next_prefill;
};

void workload_free(struct workload *workload)
{
    if (!workload)
        return;
    VECTOR_FOREACH (instance, &workload->instances)
        free(instance->name);
    VECTOR_FOREACH (phase, &workload->phases)
        free(phase->name);
    VECTOR_FOREACH (reason, &workload->reasons)
        free(*reason);
    free(workload->instances.items);
    free(workload->phases.items);
    free(workload->reasons.items);
    spool_clear(&workload->requests);
    spool_clear(&workload->batches);
    free(workload->id_runs.items);
    free(workload);
}

static char *copy_text(sqlite3_stmt *row, int column)
{
    const char *text = row_text(row, column) ?: "";

    return text_copy(text, strlen(text));
}

static bool add_instance(struct loader *loader, sqlite3_stmt *row)
{
    struct workload *workload = loader->workload;

    if (workload->instances.count == WORKLOAD_INSTANCES_MAX)
        return true;

    AUTO_FREE char *name = copy_text(row, 1);
    return name && vector_push(&workload->instances,
                               (struct instance){ sqlite3_column_int64(row, 0), TAKE(name),
                                                  time_or(row_time(row, 2), 0),
                                                  time_or(row_time(row, 3), 0), TIME_UNKNOWN });
}

static bool add_mark(struct loader *loader, sqlite3_stmt *row)
{
    struct workload *workload = loader->workload;
    struct phase *last = &workload->phases.items[workload->phases.count - 1];

    if (workload->phases.count > WORKLOAD_MARKS_MAX)
        return true;

    AUTO_FREE char *name = copy_text(row, 1);
    int64_t time_ns = clamp(row_time(row, 0), last->start_ns, workload->duration_ns);

    last->end_ns = time_ns;
    return name && vector_push(&workload->phases,
                               (struct phase){ time_ns, workload->duration_ns, TAKE(name) });
}

int16_t workload_phase_at(const struct workload *workload, int64_t time_ns)
{
    size_t begun = vector_count_before(&workload->phases, phase, phase->start_ns <= time_ns);

    return (int16_t)(begun ? begun - 1 : 0);
}

/* Negative without memory. */
static int16_t number_reason(struct workload *workload, const char *text)
{
    AUTO_FREE char *name = text_copy(text, strlen(text));

    VECTOR_FOREACH (reason, &workload->reasons)
        if (name && text_equal(*reason, name))
            return (int16_t)(reason - workload->reasons.items);
    if (workload->reasons.count == WORKLOAD_REASONS_MAX)
        return WORKLOAD_REASONS_MAX;
    if (!name || !vector_push(&workload->reasons, TAKE(name)))
        return -1;
    return (int16_t)(workload->reasons.count - 1);
}

/* After a preemption, a prefill would be the prompt and the output over again. */
static bool may_have_cut_prefill(const struct request *request)
{
    return request->outcome == OUTCOME_PARTIAL && request->first_token_ns == TIME_UNKNOWN &&
           request->preemptions <= 0;
}

static enum crossing find_crossing(const struct workload *workload, const struct request *request)
{
    if (request->outcome == OUTCOME_PARTIAL)
        return CROSSES_WINDOW;
    return workload_phase_at(workload, request->finished_ns) > request->phase ? CROSSES_MARK
                                                                              : CROSSES_NOTHING;
}

static bool add_prefill(struct loader *loader, sqlite3_stmt *row)
{
    return spool_push(&loader->prefills,
                      (struct prefill){ sqlite3_column_int64(row, 0), MAX(row_count(row, 1), 0) });
}

static int32_t sum_prefills(struct spool_cursor *prefills, int64_t request)
{
    const struct prefill *prefill;
    int64_t tokens = 0;

    for (; (prefill = spool_peek(prefills)) && prefill->request <= request; prefills->index++)
        if (prefill->request == request)
            tokens = MIN(tokens + prefill->tokens, INT32_MAX);
    return (int32_t)tokens;
}

static bool note_id(struct workload *workload, int64_t id)
{
    if (workload->id_runs.count > 0) {
        struct id_run *last = &workload->id_runs.items[workload->id_runs.count - 1];

        if ((uint64_t)id - (uint64_t)last->first_id == last->count) {
            last->count++;
            return true;
        }
    }
    return vector_push(&workload->id_runs, (struct id_run){ id, workload->requests.count, 1 });
}

static bool add_request(struct loader *loader, sqlite3_stmt *row)
{
    struct workload *workload = loader->workload;
    struct request request = request_read(row);
    const char *reason = row_text(row, REQUEST_COLUMN_COUNT) ?: "unknown";

    request.instance = (int16_t)rows_find(&workload->instances, request.instance_id);
    request.phase = workload_phase_at(workload, request.start_ns);
    request.reason = number_reason(workload, reason);
    request.crossing = find_crossing(workload, &request);
    request.is_completed = request_is_completed(&request, reason);
    request.remote_kv_ns = row_time(row, REQUEST_COLUMN_COUNT + 1);
    if (request.instance >= 0) {
        int64_t *last_ns = &workload->instances.items[request.instance].last_token_ns;

        *last_ns = MAX(*last_ns, request.last_token_ns);
    }
    if (may_have_cut_prefill(&request))
        request.prefilled_tokens = sum_prefills(&loader->next_prefill, request.id);
    return request.reason >= 0 && note_id(workload, request.id) &&
           spool_push(&workload->requests, request);
}

static bool add_scheduler(struct loader *loader, sqlite3_stmt *row)
{
    int64_t instance_id = sqlite3_column_int64(row, 1);
    struct scheduler scheduler = { sqlite3_column_int64(row, 0),
                                   (int16_t)rows_find(&loader->workload->instances, instance_id),
                                   row_node(row, 2) };

    return vector_push(&loader->schedulers, scheduler);
}

static bool add_batch(struct loader *loader, sqlite3_stmt *row)
{
    struct batch batch = batch_read(row);
    ptrdiff_t scheduler = rows_find(&loader->schedulers, batch.scheduler);

    batch.instance = (int16_t)(scheduler < 0 ? -1 : loader->schedulers.items[scheduler].instance);
    batch.node = (int16_t)(scheduler < 0 ? 0 : loader->schedulers.items[scheduler].node);
    batch.phase = workload_phase_at(loader->workload, batch.start_ns);
    pacer_add(loader->pacer, &batch);
    return spool_push(&loader->workload->batches, batch);
}

// clang-format off
static const char schedulers_sql[] =
    "SELECT s.id, instance, " NODE_OF("p.id") " FROM schedulers s "
    "JOIN processes p ON p.id = process ORDER BY s.id";
static const char instances_sql[] =
    "SELECT id, name, joined_ns, left_ns FROM instances LEFT JOIN "
    "  (SELECT instance, min(joined_ns) AS joined_ns, max(coalesce(left_ns, "
    "     (SELECT end_ns FROM nodes WHERE nodes.id = " NODE_OF("p.id") "), "
    "     (SELECT duration_ns FROM session))) AS left_ns FROM processes p GROUP BY instance) "
    "ON instance = id ORDER BY id";
/* The join spares most sessions the pass over a large table. */
static const char prefills_sql[] =
    "WITH cut AS MATERIALIZED "
    "  (SELECT id FROM request_rows WHERE first_token_ns IS NULL AND outcome = 'partial') "
    "SELECT request, tokens * steps FROM (SELECT 1 FROM cut LIMIT 1) CROSS JOIN batch_runs "
    "WHERE is_prefill AND request IN cut ORDER BY request";
// clang-format on

struct part {
    bool (*add)(struct loader *loader, sqlite3_stmt *row); /* false without memory */
    const char *sql;
};

/* Each may refer to those above it. */
static const struct part outline[] = {
    { add_instance, instances_sql },
    { add_mark, "SELECT time_ns, name FROM mark_rows ORDER BY time_ns, rowid" },
    { 0 },
};
static const struct part contents[] = {
    { add_prefill, prefills_sql },
    { add_request,
      "SELECT " REQUEST_COLUMNS ", finish_reason, remote_kv_ns FROM request_rows r ORDER BY id" },
    { add_scheduler, schedulers_sql },
    { add_batch, "SELECT " BATCH_COLUMNS " FROM batch_rows b ORDER BY scheduler, step" },
    { 0 },
};

static int load_part(struct loader *loader, struct session *session, const struct part *part,
                     struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, part->sql, error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (!part->add(loader, row))
            return error_no_memory(error);
    return r;
}

static int load_parts(struct loader loader, struct session *session, const struct part *parts,
                      struct error *error)
{
    int r = 0;

    loader.next_prefill = spool_open(&loader.prefills);
    for (const struct part *part = parts; r >= 0 && part->add; part++)
        r = load_part(&loader, session, part, error);
    spool_clear(&loader.prefills);
    vector_clear(&loader.schedulers);
    return r;
}

static bool cut_out(struct workload *workload, struct range part)
{
    int64_t from_ns = clamp(part.from_ns, 0, workload->duration_ns);
    int64_t to_ns = clamp(part.to_ns, from_ns, workload->duration_ns);

    VECTOR_FOREACH (phase, &workload->phases)
        free(TAKE(phase->name));
    workload->phases.count = 0;
    return vector_push(&workload->phases, (struct phase){ 0, from_ns }) &&
           vector_push(&workload->phases, (struct phase){ from_ns, to_ns }) &&
           vector_push(&workload->phases, (struct phase){ to_ns, workload->duration_ns });
}

int workload_new(struct workload **ret, struct session *session, struct range part,
                 struct error *error)
{
    AUTO(workload) workload = calloc(1, sizeof(*workload));
    int64_t duration_ns = time_clamp(session->duration_ns);

    if (!workload || !vector_push(&workload->phases, (struct phase){ 0, duration_ns }))
        return error_no_memory(error);
    workload->duration_ns = duration_ns;
    workload->read_failures = spool_read_failures();

    int r = load_parts((struct loader){ workload }, session, outline, error);
    if (r >= 0 && !range_is_all(part) && !cut_out(workload, part))
        return error_no_memory(error);
    if (r >= 0)
        *ret = TAKE(workload);
    return r;
}

int workload_fill(struct workload *workload, struct session *session, struct error *error)
{
    AUTO(pacer) pacer = NULL;

    return pacer_new(&pacer, session, error)
               ?: load_parts((struct loader){ workload, pacer }, session, contents, error);
}

int workload_load(struct workload **ret, struct session *session, struct error *error)
{
    AUTO(workload) workload = NULL;
    int r = workload_new(&workload, session, RANGE_ALL, error);

    if (r >= 0)
        r = workload_fill(workload, session, error);
    if (r >= 0)
        *ret = TAKE(workload);
    return r;
}

int workload_check(const struct workload *workload, struct error *error)
{
    return spool_check(workload->read_failures, error);
}
