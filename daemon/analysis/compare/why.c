#include "analysis/compare/why.h"

#include "analysis/diagnosis/ledger.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

/* The figures that a conclusion may rest on. */
static const struct headline {
    const char *metric, *words, *unit;
} headlines[] = {
    { "ttft_ms.mean", "mean TTFT", "ms" },
    { "tpot_ms.mean", "mean TPOT", "ms" },
    { "e2e_ms.mean", "mean latency", "ms" },
    { "throughput.output_tokens_per_s", "throughput", "tokens/s" },
};

static bool weigh_side(const struct compared_side *side, double sign,
                       double growth_ms[static CAUSE_COUNT])
{
    for (size_t i = 0; i < side->count; i++) {
        const json_t *ledger = compared_run_at(&side->runs[i], "ledger");

        if (json_array_size(json_at(ledger, "ttft_ms")) == 0)
            return false;
        ledger_weigh(ledger, sign / (double)side->count, growth_ms);
    }
    return true;
}

json_t *why_describe(const struct compared_side *a, const struct compared_side *b)
{
    double growth_ms[CAUSE_COUNT] = { 0 };

    return weigh_side(a, -1, growth_ms) && weigh_side(b, 1, growth_ms)
               ? ledger_describe_times(growth_ms)
               : json_array();
}

struct gist {
    const struct headline *headline;
    const json_t *row;
    int certainty; /* 0 without an interval, 1 within noise, 2 beyond it */
};

/* The surest difference, and of those the largest. */
static struct gist find_gist(const json_t *metrics)
{
    struct gist gist = { .certainty = -1 };
    const json_t *row;
    size_t i;

    json_array_foreach (metrics, i, row)
        for (const struct headline *each = headlines; each < headlines + LENGTH(headlines);
             each++) {
            const char *verdict = json_string_value(json_at(row, "verdict"));
            int certainty = !verdict ? 0 : text_equal(verdict, "within noise") ? 1 : 2;

            if (!text_equal(json_string_value(json_at(row, "metric")), each->metric) ||
                !json_at(row, "change_pct") || certainty < gist.certainty)
                continue;
            if (certainty > gist.certainty ||
                fabs(number_at(row, "change_pct")) > fabs(number_at(gist.row, "change_pct")))
                gist = (struct gist){ each, row, certainty };
        }
    return gist;
}

/* The largest entry that goes the way in which B differs. */
static const json_t *find_reason(const json_t *why, bool is_worse)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (why, i, entry)
        if ((number_at(entry, "ms") > 0) == is_worse)
            return entry;
    return NULL;
}

static json_t *tell(const json_t *comparison)
{
    struct gist gist = find_gist(json_at(comparison, "metrics"));

    if (!gist.row)
        return sentence_new("The two sides have no latency or throughput to compare.");

    const char *words = gist.headline->words, *unit = gist.headline->unit;
    double a = number_at(gist.row, "a"), b = number_at(gist.row, "b");
    if (gist.certainty < 2)
        return sentence_new(gist.certainty ? "B is within the noise of A: the largest change is in "
                                             "%s, from %.1f to %.1f %s."
                                           : "These runs cannot tell whether B differs from A: the "
                                             "largest change is in %s, from %.1f to %.1f %s.",
                            words, a, b, unit);

    const char *verdict = json_string_value(json_at(gist.row, "verdict"));
    const json_t *reason = find_reason(json_at(comparison, "why"), text_equal(verdict, "worse"));
    if (!reason)
        return sentence_new("B is %s than A: its %s is %.1f %s instead of %.1f.", verdict, words, b,
                            unit, a);
    return sentence_new("B is %s than A: its %s is %.1f %s instead of %.1f, and the time that goes "
                        "to %s changed by %+.1f ms a request.",
                        verdict, words, b, unit, a,
                        cause_phrase(json_string_value(json_at(reason, "cause"))),
                        number_at(reason, "ms"));
}

int why_conclude(json_t *comparison)
{
    json_auto_t *sentences = json_pack("[o]", tell(comparison));

    return sentences_set(comparison, "conclusion", sentences);
}
