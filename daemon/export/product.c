#include "export/product.h"

#include "analysis/rows.h"
#include "analysis/summary.h"
#include "analysis/timeline.h"
#include "base/json.h"
#include "base/text.h"

#define TYPE_JSON "application/json"

static int print(const json_t *answer, FILE *out, struct error *error)
{
    if (json_print(answer, out) < 0)
        return error_set(error, -errno, "write_failed", "cannot write the output: %m");
    return 0;
}

static int write_summary(struct session *session, const json_t *params, FILE *out,
                         struct error *error)
{
    json_auto_t *summary = NULL;
    int r = summary_build(session, params, &summary, error);

    return r < 0 ? r : print(summary, out, error);
}

static int write_timeline(struct session *session, const json_t *params, FILE *out,
                          struct error *error)
{
    json_auto_t *timeline = NULL;
    int r = timeline_build(session, params, &timeline, error);

    return r < 0 ? r : print(timeline, out, error);
}

const struct product products[] = {
    { "summary", TYPE_JSON, summary_params, .write = write_summary },
    { "timeline", TYPE_JSON, timeline_params, .write = write_timeline },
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
    else
        *ret =
            has_agents ? product->why_empty : "no engine was connected while the window was open";
    return r;
}
