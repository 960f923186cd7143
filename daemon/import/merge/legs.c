/*
 * With prefill and decode apart, a proxy sends each request to two instances. The first computes
 * the prompt and one token, which the client never gets from it; the second gives all that the
 * client sees. So a request begins with whichever leg began first, and its tokens are the second's.
 *
 * The legs share the caller's id, or else the engine's. Ids recur, and plain replicas may see the
 * same ones, so a leg must also show its side: by its instance's role, or by a remote KV cache.
 */
#include "base/text.h"
#include "import/merge/stages.h"

// clang-format off
static const char prepare_sql[] =
    "CREATE TEMP TABLE joins (decode INTEGER PRIMARY KEY, prefill INTEGER UNIQUE);"
    "CREATE TEMP TABLE roles (instance INTEGER PRIMARY KEY, side);"
    "INSERT INTO roles SELECT instance, CASE WHEN max(value) IN ('kv_producer', 'prefill') "
    "  THEN 'prefill' WHEN max(value) IN ('kv_consumer', 'decode') THEN 'decode' "
    "  WHEN max(value) = 'kv_both' THEN 'both' END FROM process_facts "
    "JOIN processes p ON p.id = process WHERE key IN (" ROLE_KEYS ") GROUP BY instance";

/* A decode leg may arrive before its prefill leg, but has no token before it. */
static const char legs_sql[] =
    "SELECT id, instance, coalesce(caller_id, name), is_decode FROM (SELECT *, "
    "  remote_kv_ns IS NOT NULL OR side IS 'decode' "
    "  OR (side IS 'both' AND coalesce(output_tokens, 0) > 1) AS is_decode "
    "  FROM request_rows LEFT JOIN roles USING (instance)) "
    "WHERE is_decode OR coalesce(output_tokens, 0) <= 1 ORDER BY 3, iif(is_decode, "
    "  coalesce(first_token_ns, finished_ns, last_token_ns, 1e19), "
    "  coalesce(arrived_ns, first_seen_ns)), id";

#define EARLIER(time) "min(p." time ", coalesce(r." time ", p." time "))"

static const char join_sql[] =
    "INSERT INTO leg_rows SELECT r.*, 0 FROM joins CROSS JOIN request_rows r ON id = decode;"
    "INSERT INTO leg_rows SELECT decode, instance, name, caller_id, outcome, finish_reason, "
    "  arrived_ns, scheduled_ns, first_token_ns, last_token_ns, finished_ns, first_seen_ns, "
    "  input_tokens, output_tokens, cached_tokens, preemptions, remote_kv_ns, logged_steps, "
    "  is_unordered, node, submitted_ns, queued_ns, 1 "
    "FROM joins CROSS JOIN request_rows ON id = prefill;"
    "DELETE FROM request_rows WHERE id IN (SELECT prefill FROM joins);"
    "UPDATE request_rows AS r SET arrived_ns = " EARLIER("arrived_ns") ", "
    "  scheduled_ns = " EARLIER("scheduled_ns") ", first_seen_ns = " EARLIER("first_seen_ns") ", "
    "  submitted_ns = p.submitted_ns, queued_ns = p.queued_ns, "
    "  outcome = iif(p.outcome = 'partial' AND (p.arrived_ns IS NULL OR p.finished_ns IS NOT NULL), "
    "    'partial', r.outcome), input_tokens = coalesce(p.input_tokens, r.input_tokens), "
    "  cached_tokens = p.cached_tokens, preemptions = p.preemptions + r.preemptions "
    "FROM leg_rows p WHERE p.id = r.id AND is_prefill;"
    "UPDATE batch_runs SET request = (SELECT decode FROM joins WHERE prefill = request) "
    "WHERE request IN (SELECT prefill FROM joins);"
    "UPDATE preemption_rows SET request = (SELECT decode FROM joins WHERE prefill = request) "
    "WHERE request IN (SELECT prefill FROM joins)";

/* A request's way to its queue may now span two nodes, whose clocks can disagree on the order. */
static const char order_sql[] =
    "UPDATE request_rows SET queued_ns = max(arrived_ns, min(queued_ns, "
    "  coalesce(scheduled_ns, queued_ns))) WHERE queued_ns NOT BETWEEN arrived_ns AND scheduled_ns;"
    "UPDATE request_rows SET submitted_ns = coalesce(queued_ns, scheduled_ns) "
    "WHERE submitted_ns > coalesce(queued_ns, scheduled_ns)";

/* Alone, a prefill leg would pass for a short request, and a decode leg for one with no prompt. */
#define IS_PREFILL_ALONE \
    "outcome = 'finished' AND instance IN (SELECT instance FROM roles WHERE side = 'prefill')"
#define IS_DECODE_ALONE "remote_kv_ns IS NOT NULL AND id NOT IN (SELECT decode FROM joins)"
#define HAS_JOINS "EXISTS (SELECT 1 FROM joins)"

static const char leftovers_sql[] =
    "INSERT INTO warnings SELECT 'lone_legs', printf('%d request%s seen only in prefill and %d "
    "only in decode; they count as partial. %d of the %d prefilled were joined', prefills, "
    "  iif(prefills = 1, ' was', 's were'), decodes, joined, joined + prefills) "
    "FROM (SELECT count(*) FILTER (WHERE " IS_PREFILL_ALONE ") AS prefills, "
    "  count(*) FILTER (WHERE " IS_DECODE_ALONE ") AS decodes, "
    "  (SELECT count(*) FROM joins) AS joined FROM request_rows) "
    "WHERE prefills + decodes > 0 AND " HAS_JOINS ";"
    "INSERT INTO warnings SELECT 'unjoined', 'no request could be followed from prefill to decode, "
    "so each side counts its own; merge both sides, behind a proxy that gives them one id' "
    "WHERE NOT " HAS_JOINS " AND EXISTS (SELECT 1 FROM request_rows "
    "  WHERE (" IS_PREFILL_ALONE ") OR remote_kv_ns IS NOT NULL);"
    "UPDATE request_rows SET outcome = 'partial', first_token_ns = NULL "
    "WHERE " IS_PREFILL_ALONE " AND " HAS_JOINS ";"
    "UPDATE request_rows SET outcome = 'partial', arrived_ns = NULL, "
    "  first_seen_ns = coalesce(arrived_ns, first_seen_ns) WHERE " IS_DECODE_ALONE " AND " HAS_JOINS ";"
    "INSERT INTO warnings SELECT 'clocks_disagree', printf('%d request%s decoded before being "
    "prefilled, so the clocks disagree and TTFT is wrong; start and stop with --nodes', count(*), "
    "iif(count(*) = 1, ' was', 's were')) FROM leg_rows p JOIN leg_rows d USING (id) "
    "WHERE p.is_prefill AND NOT d.is_prefill AND d.first_token_ns < p.scheduled_ns "
    "GROUP BY NULL";
// clang-format on

struct leg {
    int64_t id, instance;
};

/* The legs that share one id, as far as they have been read. */
struct namesakes {
    char *key;
    size_t count;
    VECTOR(struct leg) prefills; /* not yet joined */
    struct leg early_decode;     /* one that had no prefill before it */
};

static void join(struct merger *merger, struct leg prefill, struct leg decode)
{
    writer_put(merger->writer, "INSERT INTO joins VALUES (?, ?)", INTEGER(decode.id),
               INTEGER(prefill.id));
}

static bool has_prefill_for(const struct namesakes *legs, struct leg decode)
{
    return legs->prefills.count > 0 &&
           legs->prefills.items[legs->prefills.count - 1].instance != decode.instance;
}

/* On clocks that were not measured, the only two legs of an id belong together in any order. */
static void close_namesakes(struct merger *merger, struct namesakes *legs)
{
    if (!merger->is_measured && legs->count == 2 && legs->early_decode.id &&
        has_prefill_for(legs, legs->early_decode))
        join(merger, legs->prefills.items[0], legs->early_decode);
    free(legs->key);
    vector_clear(&legs->prefills);
    *legs = (struct namesakes){ 0 };
}

/* A decode leg takes the latest prefill: one before that failed, and was tried again. */
static bool take_leg(struct merger *merger, struct namesakes *legs, sqlite3_stmt *row)
{
    struct leg leg = { sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1) };
    const char *key = row_text(row, 2) ?: "";

    if (!legs->key || !text_equal(legs->key, key)) {
        close_namesakes(merger, legs);
        legs->key = strdup(key);
    }
    legs->count++;
    if (!sqlite3_column_int(row, 3))
        return legs->key && vector_push(&legs->prefills, leg);
    if (has_prefill_for(legs, leg))
        join(merger, legs->prefills.items[--legs->prefills.count], leg);
    else
        legs->early_decode = leg;
    return legs->key;
}

void legs_join(struct merger *merger)
{
    struct namesakes legs = { 0 };

    writer_execute(merger->writer, prepare_sql);

    sqlite3_stmt *row = writer_query(merger->writer, legs_sql, NULL, 0);
    while (writer_next(merger->writer, row))
        if (!take_leg(merger, &legs, row))
            writer_fail_for_memory(merger->writer);
    close_namesakes(merger, &legs);
    writer_execute(merger->writer, join_sql);
    writer_execute(merger->writer, order_sql);
    writer_execute(merger->writer, leftovers_sql);
}
