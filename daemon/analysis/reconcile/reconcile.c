#include "analysis/reconcile/reconcile.h"

#include "analysis/reconcile/comparison.h"
#include "analysis/request.h"
#include "base/json.h"

const struct param reconcile_params[] = {
    { "run", PARAM_INTEGER, 1, 1e9, .help = "Which of the file's runs, from 1. Default: the last" },
    { "instances", PARAM_LIST, 1, 255, .help = "Look only at these served models" },
    { 0 },
};

enum {
    COLUMN_ID = REQUEST_COLUMN_COUNT,
    COLUMN_INSTANCE
};

static const char *const latency_names[TIMING_COUNT] = { "ttft_ms", "tpot_ms", "e2e_ms" };

static void comparison_clear(struct comparison *c)
{
    match_clear(&c->match);
    timed_requests_clear(&c->served);
    load_test_free(c->test);
}

static const char *text_column(sqlite3_stmt *row, int index)
{
    return row_text(row, index) ?: "";
}

static int read_request(struct comparison *c, sqlite3_stmt *row, struct error *error)
{
    struct request served = request_read(row);
    struct timed_request request = {
        .start_s = elapsed_ms(0, served.arrived_ns) / 1e3,
        .input_tokens = served.input_tokens < 0 ? NAN : (double)served.input_tokens,
        .output_tokens = served.output_tokens < 0 ? NAN : (double)served.output_tokens,
        .ms = { request_ttft_ms(&served), request_tpot_ms(&served), request_e2e_ms(&served) },
        .wait_ms = { request_frontend_ms(&served), request_pickup_ms(&served),
                     request_queue_ms(&served) },
    };

    if (served.outcome == OUTCOME_PARTIAL || isnan(request.start_s))
        c->others.partial++;
    else if (served.outcome != OUTCOME_FINISHED)
        c->others.unsuccessful++;
    else
        return timed_requests_add(&c->served, request, text_column(row, COLUMN_ID), error);
    return 0;
}

static int read_requests(struct comparison *c, struct session *session, const json_t *params,
                         struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(
        session, &row,
        "SELECT " REQUEST_COLUMNS ", r.name, i.name"
        " FROM request_rows r JOIN instances i ON i.id = r.instance ORDER BY arrived_ns",
        error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (!json_object_get(params, "instances") ||
            params_has_item(params, "instances", text_column(row, COLUMN_INSTANCE)))
            r = read_request(c, row, error);
    return r;
}

static void count_others(struct comparison *c)
{
    const timed_requests *chosen = &c->match.chosen;

    if (chosen->count == 0)
        return;
    VECTOR_FOREACH (request, &c->served) {
        c->others.before += request->start_s < chosen->items[0].start_s;
        c->others.after += request->start_s > chosen->items[chosen->count - 1].start_s;
    }
    c->others.during = c->served.count - c->others.before - c->others.after - chosen->count;
}

static void side_clear(struct side *side)
{
    vector_clear(&side->requests);
}

/* Over the requests that ids joined, where they are not the whole test. */
static int take_pairs(const struct match *match, struct side *client, struct side *server,
                      struct error *error)
{
    VECTOR_FOREACH (pair, &match->pairs)
        if (!pair->client->is_untimed && (!vector_push(&client->requests, *pair->client) ||
                                          !vector_push(&server->requests, *pair->server)))
            return error_no_memory(error);

    int r = figures_complete(&client->figures, &client->requests, error);
    return r < 0 ? r : figures_complete(&server->figures, &server->requests, error);
}

static int take_all(struct side *side, const struct figures *figures,
                    const timed_requests *requests, struct error *error)
{
    side->figures = *figures;
    VECTOR_FOREACH (request, requests)
        if (!request->is_untimed && !vector_push(&side->requests, *request))
            return error_no_memory(error);
    return 0;
}

/* The means of different requests cannot be subtracted, so there may be no breakdown. */
static int break_down(const struct comparison *c, int64_t origin_ns, json_t **ret,
                      struct error *error)
{
    CLEANUP(side_clear) struct side client = { FIGURES_UNKNOWN };
    CLEANUP(side_clear) struct side server = { FIGURES_UNKNOWN };
    size_t pair_count = c->match.pairs.count;
    int r = 0;

    if (pair_count > 0 && (double)pair_count < c->test->figures.requests)
        r = take_pairs(&c->match, &client, &server, error);
    else if (pair_count > 0 || comparison_counts_agree(c))
        r = take_all(&client, &c->test->figures, &c->test->requests, error)
                ?: take_all(&server, &c->server, &c->match.chosen, error);
    if (r < 0)
        return r;
    *ret = server.requests.count ? breakdown_describe(&client, &server, origin_ns) : json_null();
    return 0;
}

static json_t *count_or_null(double count)
{
    return fabs(count) < 0x1p53 ? json_integer((json_int_t)count) : json_null();
}

static json_t *describe_figures(const struct figures *figures)
{
    json_t *object = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "requests", count_or_null(figures->requests),
        "failed", count_or_null(figures->failed), "input_tokens",
        count_or_null(figures->input_tokens), "output_tokens",
        count_or_null(figures->output_tokens), "duration_s",
        json_number_or_null(figures->duration_s), "requests_per_s",
        json_number_or_null(figures->requests / figures->duration_s), "output_tokens_per_s",
        json_number_or_null(figures->output_tokens / figures->duration_s));

    for (int i = 0; i < TIMING_COUNT; i++)
        json_object_set_new(object, latency_names[i],
                            json_pack("{s:o, s:o, s:o}", "mean",
                                      json_number_or_null(figures->ms[i].mean), "p50",
                                      json_number_or_null(figures->ms[i].p50), "p99",
                                      json_number_or_null(figures->ms[i].p99)));
    return object;
}

static json_t *describe_request(const struct timed_request *request)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "input_tokens",
                     count_or_null(request->input_tokens), "output_tokens",
                     count_or_null(request->output_tokens), latency_names[TIMING_TTFT],
                     json_number_or_null(request->ms[TIMING_TTFT]), latency_names[TIMING_TPOT],
                     json_number_or_null(request->ms[TIMING_TPOT]), latency_names[TIMING_E2E],
                     json_number_or_null(request->ms[TIMING_E2E]));
}

/* NULL without memory. */
static json_t *describe_pairs(const struct comparison *c)
{
    enum timing reply = c->test->is_unstreamed ? TIMING_E2E : TIMING_TTFT;
    json_auto_t *pairs = json_array();

    VECTOR_FOREACH (pair, &c->match.pairs) {
        double outside_ms = pair->client->ms[reply] - pair->server->ms[reply];
        json_t *row =
            json_pack("{s:s, s:o, s:o, s:o}", "id", pair->server->id, "client",
                      describe_request(pair->client), "server", describe_request(pair->server),
                      "outside_engine_ms", json_number_or_null(outside_ms));

        if (json_array_append_new(pairs, row) < 0)
            return NULL;
    }
    return TAKE(pairs);
}

static json_t *describe_impossible(const struct load_test *test)
{
    json_t *kinds = json_array();

    VECTOR_FOREACH (kind, &test->impossible)
        json_array_append_new(
            kinds,
            json_pack("{s:s, s:s, s:o, s:o}", "value", kind->value, "problem", kind->problem,
                      "requests", count_or_null(kind->requests ? (double)kind->requests : NAN),
                      "first", count_or_null(kind->requests ? (double)kind->first + 1 : NAN)));
    return kinds;
}

static json_t *describe_others(const struct comparison *c)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I}", "before", (json_int_t)c->others.before, "during",
                     (json_int_t)c->others.during, "after", (json_int_t)c->others.after, "partial",
                     (json_int_t)c->others.partial, "unsuccessful",
                     (json_int_t)c->others.unsuccessful);
}

int reconcile_build(struct session *session, const char *path, const json_t *params, json_t **ret,
                    struct error *error)
{
    CLEANUP(comparison_clear) struct comparison c = { .server = FIGURES_UNKNOWN };
    json_auto_t *breakdown = NULL;
    int r = load_test_read(&c.test, path, params_integer(params, "run", 0), error);

    if (r >= 0)
        r = read_requests(&c, session, params, error);
    if (r >= 0)
        r = match_find(&c.match, c.test, &c.served, error);
    if (r >= 0)
        r = figures_complete(&c.server, &c.match.chosen, error);
    if (r >= 0)
        r = break_down(&c, session->origin_ns, &breakdown, error);
    if (r < 0)
        return r;

    count_others(&c);
    c.server.failed = (double)c.others.unsuccessful;
    *ret = json_pack("{s:s, s:s, s:I, s:I, s:b, s:s, s:o, s:o, s:o, s:b, s:o, s:O, s:o, s:o}",
                     "session", session->id, "tool", c.test->tool, "run", (json_int_t)c.test->run,
                     "runs", (json_int_t)c.test->run_count, "counts_agree",
                     comparison_counts_agree(&c), "matched_by", c.match.method, "client",
                     describe_figures(&c.test->figures), "server", describe_figures(&c.server),
                     "left_out", describe_others(&c), "streamed", !c.test->is_unstreamed,
                     "impossible", describe_impossible(c.test), "breakdown", breakdown, "notes",
                     comparison_explain(&c, breakdown), "requests", describe_pairs(&c));
    return *ret ? 0 : error_no_memory(error);
}
