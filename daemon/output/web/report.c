#include "output/web/report.h"

#include <sys/param.h>

#include "analysis/diagnosis/explain.h"
#include "analysis/operators.h"
#include "analysis/plan/plan.h"
#include "base/json.h"
#include "output/pages.h"
#include "output/product.h"
#include "output/web/chart.h"
#include "output/web/flame.h"
#include "session/rows.h"

/* These keep a report under 5 MB, however long its session is. */
#define POINTS_MIN 300
#define POINTS_MAX 10000
#define POINT_NS (2 * NS_PER_MS)
#define LANE_VALUES 200000
#define ROWS 2000
#define BLOCKS 20000
#define EXPLANATIONS 1000
#define SLOWEST_BY_EACH 50
#define OPERATOR_ROWS 300
#define PLANS_MAX 4

/* The page asks the daemon for a plan in the same way: any limit makes it find the curve. */
#define LOOSEST_LIMIT_S 86400.0

#define LANES_SQL                                                                       \
    "SELECT 1 + 2 * (SELECT count(*) FROM processes) + (SELECT count(*) FROM devices) " \
    "+ 2 * (SELECT count(*) FROM profiles)"

int web_check_page(struct error *error)
{
    if (web_page[0])
        return 0;
    return error_set(error, -ENOENT, "no_page",
                     "this build has no web page, since uPlot was missing; build again with "
                     "scripts/build, which gets it with npm");
}

struct report {
    struct session *session;
    json_t *data;
    struct error *error;
};

/* Sets a member of `object` to an answer. Takes `params`. */
static int add(const struct report *report, json_t *object, const char *name,
               product_builder *build, json_t *params)
{
    json_auto_t *taken = params, *answer = NULL;
    int r = taken ? build(report->session, taken, &answer, report->error)
                  : error_no_memory(report->error);

    return r < 0 || json_object_set(object, name, answer) == 0 ? r : error_no_memory(report->error);
}

static int add_chart(const struct report *report)
{
    int64_t lanes;
    int r = rows_integer(report->session, LANES_SQL, &lanes, report->error);

    if (r < 0)
        return r;

    json_int_t points =
        MIN(MAX(report->session->duration_ns / POINT_NS, 1000), LANE_VALUES / lanes);
    return add(report, report->data, "chart", chart_build,
               json_pack("{s:I, s:i, s:i}", "points",
                         (json_int_t)clamp(points, POINTS_MIN, POINTS_MAX), "rows", ROWS, "blocks",
                         BLOCKS));
}

static int build_requests(struct session *session, const json_t *params, json_t **ret,
                          struct error *error)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return error_no_memory(error);

    int r = page_write_requests(session, params, out, error);
    *ret = fclose(out) == 0 && r >= 0 ? json_loadb(text, size, JSON_ALLOW_NUL, NULL) : NULL;
    return r < 0 || *ret ? r : error_no_memory(error);
}

/* The chart has only a sample, in which the table's first page would be wrong. */
static int add_slowest(const struct report *report)
{
    static const char *const sorts[] = { "queue", "ttft",         "tpot",
                                         "e2e",   "input_tokens", "output_tokens" };
    bool is_sample = number_at(report->data, "chart/requests/total") > ROWS;
    int r = 0;

    for (size_t i = 0; r >= 0 && is_sample && i < LENGTH(sorts); i++)
        r = add(report, json_at(report->data, "slowest"), sorts[i], build_requests,
                json_pack("{s:s, s:i}", "sort", sorts[i], "limit", SLOWEST_BY_EACH));
    return r;
}

static int add_operators(const struct report *report, const char *phase)
{
    json_t *all = json_at(report->data, "operators");
    int r = add(report, all, phase ?: "all", operators_report,
                json_pack("{s:i, s:s*}", "top", OPERATOR_ROWS, "phase", phase));

    json_object_del(json_at(all, phase ?: "all"), "steps"); /* long, and not shown */
    return r;
}

static int add_operator_phases(const struct report *report)
{
    int64_t has_phases;
    int r = operators_have_phases(report->session, &has_phases, report->error);

    for (const char *const *phase = operator_phases; r >= 0 && has_phases && *phase; phase++)
        r = add_operators(report, *phase);
    return r;
}

static int add_plans(const struct report *report)
{
    json_t *plans = json_at(report->data, "plans"), *instance;
    size_t i;
    int r = 0;

    json_array_foreach (json_at(report->data, "summary/instances"), i, instance) {
        const char *name = json_text_at(instance, "name");

        if (r >= 0 && number_at(instance, "requests/finished") > 0 &&
            json_object_size(plans) < PLANS_MAX)
            r = add(report, plans, name, plan_build,
                    json_pack("{s:s, s:f}", "instance", name, "ttft_limit", LOOSEST_LIMIT_S));
        r = r == -EINVAL ? 0 : r; /* a name that had to be repaired finds no instance */
    }
    return r;
}

static int gather(struct session *session, json_t **ret, struct error *error)
{
    json_auto_t *data = json_pack("{s:{}, s:{}, s:{}}", "slowest", "operators", "plans");
    const struct report *report = &(struct report){ session, data, error };
    int r = data ? 0 : error_no_memory(error);

    r = r ?: add(report, data, "summary", product_summary, json_object());
    r = r ?: add(report, data, "findings", product_findings, json_object());
    r = r ?: add_chart(report);
    r = r ?: add_slowest(report);
    r = r
            ?: add(report, data, "explained", explain_build,
                   json_pack("{s:i}", "slowest", EXPLANATIONS));
    r = r ?: add_operators(report, NULL);
    r = r ?: add_operator_phases(report);
    r = r ?: add_plans(report);
    if (r >= 0 && json_at(data, "summary/receipt/stacks"))
        r = add(report, data, "flame", flame_build, json_object());
    if (r >= 0)
        *ret = TAKE(data);
    return r;
}

/* A '<' occurs only in strings, where it could end the element that holds the data. */
static int put_escaped(const char *text, size_t size, void *context)
{
    FILE *out = context;

    for (size_t i = 0; i < size; i++)
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            putc(text[i], out);
    return ferror(out) ? -1 : 0;
}

int report_write(struct session *session, UNUSED const json_t *params, FILE *out,
                 struct error *error)
{
    json_auto_t *data = NULL;
    int r = web_check_page(error) ?: gather(session, &data, error);

    if (r < 0)
        return r;
    fprintf(out, "%s<script type=\"application/json\" id=\"report\">", web_page);
    if (json_dump_callback(data, put_escaped, out, JSON_COMPACT | JSON_PRECISION) < 0 ||
        fputs("</script>\n", out) < 0)
        return error_set(error, -EIO, "write_failed", "cannot write the output: %m");
    return 0;
}
