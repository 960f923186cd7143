#include "output/web/report.h"

#include "analysis/diagnosis/explain.h"
#include "analysis/operators.h"
#include "base/json.h"
#include "output/product.h"
#include "output/web/chart.h"

/* These keep a report under 5 MB, however long its session is. */
#define POINTS_MIN 1000
#define POINTS_MAX 10000
#define POINT_NS (2 * NS_PER_MS)
#define ROWS 3000
#define EXPLANATIONS 1000

int web_check_page(struct error *error)
{
    if (web_page[0])
        return 0;
    return error_set(error, -ENOENT, "no_page",
                     "this build has no web page, since uPlot was missing; build again with "
                     "scripts/build, which gets it with npm");
}

static int gather(struct session *session, json_t **ret, struct error *error)
{
    json_int_t points = clamp(session->duration_ns / POINT_NS, POINTS_MIN, POINTS_MAX);
    json_auto_t *detail = json_pack("{s:I, s:i}", "points", points, "rows", ROWS);
    json_auto_t *slowest = json_pack("{s:i}", "slowest", EXPLANATIONS);
    json_auto_t *summary = NULL, *findings = NULL, *chart = NULL, *explained = NULL;
    json_auto_t *operators = NULL;

    int r = detail && slowest ? 0 : error_no_memory(error);
    r = r ?: product_summary(session, NULL, &summary, error);
    r = r ?: product_findings(session, NULL, &findings, error);
    r = r ?: chart_build(session, detail, &chart, error);
    r = r ?: explain_build(session, slowest, &explained, error);
    r = r ?: operators_report(session, NULL, &operators, error);
    if (r < 0)
        return r;

    json_object_del(operators, "steps"); /* long, and not shown */
    *ret = json_pack("{s:O, s:O, s:O, s:O, s:O}", "summary", summary, "findings", findings, "chart",
                     chart, "explained", explained, "operators", operators);
    return *ret ? 0 : error_no_memory(error);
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
