#include "output/product.h"

#include "analysis/compare/compare.h"
#include "analysis/diagnosis/explain.h"
#include "analysis/diagnosis/findings.h"
#include "analysis/hotspots/hotspots.h"
#include "analysis/hotspots/selection.h"
#include "analysis/operators.h"
#include "analysis/plan/plan.h"
#include "analysis/summary/summary.h"
#include "analysis/timeline.h"
#include "base/json.h"
#include "base/text.h"
#include "output/operator_tables.h"
#include "output/otlp.h"
#include "output/pages.h"
#include "output/stack_files.h"
#include "output/tables.h"
#include "output/trace.h"
#include "output/web/chart.h"
#include "output/web/flame.h"
#include "output/web/report.h"
#include "session/rows.h"

#define TYPE_JSON "application/json"
#define TYPE_JSON_LINES "application/x-ndjson"
#define TYPE_GZIP "application/gzip"
#define TYPE_TEXT "text/plain; charset=utf-8"
#define TYPE_HTML "text/html; charset=utf-8"
#define TYPE_CSV "text/csv; charset=utf-8"

static int build_once(product_builder *build, enum cache_entry entry, struct session *session,
                      const json_t *params, json_t **ret, struct error *error)
{
    *ret = cache_load(session, entry, params);
    if (*ret)
        return 0;

    int r = build(session, params, ret, error);
    if (r >= 0)
        cache_save(session, entry, params, *ret);
    return r;
}

int product_summary(struct session *session, const json_t *params, json_t **ret,
                    struct error *error)
{
    return build_once(summary_build, CACHE_SUMMARY, session, params, ret, error);
}

int product_findings(struct session *session, const json_t *params, json_t **ret,
                     struct error *error)
{
    return build_once(findings_build, CACHE_FINDINGS, session, params, ret, error);
}

static int print(const json_t *answer, FILE *out, struct error *error)
{
    if (json_print(answer, out) < 0)
        return error_set(error, -errno, "write_failed", "cannot write the output: %m");
    return 0;
}

static int write_answer(product_builder *build, struct session *session, const json_t *params,
                        FILE *out, struct error *error)
{
    json_auto_t *answer = NULL;
    int r = build(session, params, &answer, error);

    return r < 0 ? r : print(answer, out, error);
}

static int read_side(struct compared_side *side, const struct session_runs *runs,
                     const json_t *params, struct error *error)
{
    int r = params ? 0 : error_no_memory(error);

    for (size_t i = 0; r >= 0 && i < runs->count; i++) {
        r = compared_side_add(side, runs->items[i], params, error);
        sqlite3_db_release_memory(runs->items[i]->db);
    }
    return r;
}

int product_write_comparison(const struct session_runs *baseline, const struct session_runs *runs,
                             const json_t *params, FILE *out, struct error *error)
{
    CLEANUP(compared_side_clear) struct compared_side a = { 0 };
    CLEANUP(compared_side_clear) struct compared_side b = { 0 };
    enum gate_result result;
    json_auto_t *of_a = compare_baseline_params(params);
    int r = read_side(&a, baseline, of_a, error) ?: read_side(&b, runs, params, error);

    if (r < 0)
        return r;

    json_auto_t *comparison = compare_sides(&a, &b, NULL, 0, &result);
    return comparison ? print(comparison, out, error) : error_no_memory(error);
}

#define DEFINE_ANSWER(name, build)                                                                 \
    static int name(struct session *session, const json_t *params, FILE *out, struct error *error) \
    {                                                                                              \
        return write_answer(build, session, params, out, error);                                   \
    }

DEFINE_ANSWER(write_summary, product_summary)
DEFINE_ANSWER(write_timeline, timeline_build)
DEFINE_ANSWER(write_findings, product_findings)
DEFINE_ANSWER(write_explanation, explain_build)
DEFINE_ANSWER(write_hotspots, hotspots_build)
DEFINE_ANSWER(write_flame, flame_build)
DEFINE_ANSWER(write_plan, plan_build)
DEFINE_ANSWER(write_operators, operators_report)

static int write_hotspots_against(const struct session_runs *baseline,
                                  const struct session_runs *runs, const json_t *params, FILE *out,
                                  struct error *error)
{
    json_auto_t *answer = NULL;
    int r = hotspots_compare(baseline->items[0], runs->items[0], params, &answer, error);

    return r < 0 ? r : print(answer, out, error);
}

static int write_trace(struct session *session, const json_t *params, FILE *out,
                       struct error *error)
{
    return trace_write(&session, 1, params, out, error);
}

static int write_trace_gzip(struct session *session, const json_t *params, FILE *out,
                            struct error *error)
{
    return trace_write_gzip(&session, 1, params, out, error);
}

#define NEEDS_REQUESTS \
    "SELECT 1 FROM request_rows", "no request reached the engine while the window was open"
#define NEEDS_BATCHES "SELECT 1 FROM batch_rows", "the engine reported no batch"
#define NEEDS_KV_USAGE \
    "SELECT 1 FROM batch_rows WHERE kv_usage IS NOT NULL", "the engine reported no KV-cache use"
#define NEEDS_WORK                                                                      \
    "SELECT 1 FROM request_rows WHERE outcome = 'finished' OR outcome = 'partial' AND " \
    "output_tokens > 0",                                                                \
        "no request finished or was being answered while the window was open"

#define ANALYSIS .is_analysis = true

// clang-format off
#define OPERATOR_CSV(name, write) \
    { name, TYPE_CSV, operator_params, true, write, .is_of_operators = true }
// clang-format on

const struct product products[] = {
    { "summary", TYPE_JSON, summary_params, false, write_summary, ANALYSIS, CACHE_SUMMARY },
    { "timeline", TYPE_JSON, timeline_params, false, write_timeline, ANALYSIS },
    { "findings", TYPE_JSON, findings_params, false, write_findings, ANALYSIS, CACHE_FINDINGS },
    { "explain", TYPE_JSON, explain_params, false, write_explanation, ANALYSIS },
    { "hotspots", TYPE_JSON, hotspots_params, false, write_hotspots, ANALYSIS,
      .write_against = write_hotspots_against },
    { "plan", TYPE_JSON, plan_params, false, write_plan, ANALYSIS },
    { "operators", TYPE_JSON, operator_params, false, write_operators },
    { "requests", TYPE_JSON, request_page_params, false, page_write_requests },
    { "batches", TYPE_JSON, batch_page_params, false, page_write_batches },
    { "samples", TYPE_JSON, sample_page_params, false, page_write_samples },
    { "chart", TYPE_JSON, chart_params, false, chart_write },
    { "flame", TYPE_JSON, selection_params, false, write_flame, ANALYSIS },
    { "report.html", TYPE_HTML, NULL, true, report_write, ANALYSIS },
    { "trace_view.json", TYPE_JSON, trace_params, true, write_trace },
    { "trace_view.json.gz", TYPE_GZIP, trace_params, true, write_trace_gzip },
    /* A session's trace already has all of its instances. */
    { "overview_trace_view.json", TYPE_JSON, trace_params, true, write_trace },
    { "otlp_traces.jsonl", TYPE_JSON_LINES, otlp_params, true, otlp_write },
    { FOLDED_NAME, TYPE_TEXT, selection_params, true, folded_write, ANALYSIS,
      .is_of_stacks = true },
    { PPROF_NAME, TYPE_GZIP, selection_params, true, pprof_write, ANALYSIS, .is_of_stacks = true },
    { "request.csv", TYPE_CSV, NULL, true, table_write_requests, NEEDS_REQUESTS },
    { "batch.csv", TYPE_CSV, NULL, true, table_write_batches, NEEDS_BATCHES },
    { "kvcache.csv", TYPE_CSV, NULL, true, table_write_kvcache, NEEDS_KV_USAGE },
    { "request_summary.csv", TYPE_CSV, NULL, true, table_write_request_summary, NEEDS_REQUESTS,
      ANALYSIS },
    { "batch_summary.csv", TYPE_CSV, NULL, true, table_write_batch_summary, NEEDS_BATCHES,
      ANALYSIS },
    { "service_summary.csv", TYPE_CSV, NULL, true, table_write_service_summary, NEEDS_WORK,
      ANALYSIS },
    OPERATOR_CSV("kernel_details.csv", operator_write_kernels),
    OPERATOR_CSV("op_statistic.csv", operator_write_statistics),
    OPERATOR_CSV("step_trace_time.csv", operator_write_steps),
    OPERATOR_CSV("operator_units.csv", operator_write_units),
    OPERATOR_CSV("operator_names.csv", operator_write_names),
    OPERATOR_CSV("operator_shapes.csv", operator_write_shapes),
    OPERATOR_CSV("operator_pipes.csv", operator_write_pipes),
    OPERATOR_CSV("collectives.csv", operator_write_collectives),
    OPERATOR_CSV("links.csv", operator_write_links),
    OPERATOR_CSV("communication_matrix.csv", operator_write_matrix),
    OPERATOR_CSV("memory_peaks.csv", operator_write_memory),
    { 0 },
};

const struct product *product_find(const char *name)
{
    for (const struct product *product = products; product->name; product++)
        if (text_equal(product->name, name))
            return product;
    return NULL;
}

int product_why_empty(const struct product *product, struct session *session, const char **ret,
                      struct error *error)
{
    int64_t has_data = true, has_agents = true;
    int r = product->data_sql ? rows_integer(session, product->data_sql, &has_data, error) : 0;

    if (r >= 0 && !has_data)
        r = rows_integer(session, "SELECT 1 FROM processes", &has_agents, error);
    if (has_data)
        *ret = NULL;
    else if (has_agents)
        *ret = product->why_empty;
    else if (text_equal(session->stop_reason ?: "", "import"))
        *ret = "it was imported from a profile that has no such events";
    else
        *ret = "no engine was connected while the window was open";
    return r;
}
