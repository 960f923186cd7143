#include "analysis/compare/why.h"

#include "analysis/diagnosis/ledger.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

#define ALIKE_PCT 25 /* noise that hides a larger change shows nothing of the two sides */

/* The figures that a conclusion may rest on. A tail only ever qualifies one. */
static const struct headline {
    const char *metric, *words, *unit;
    enum ledger_sides sides; /* that hold its causes; 0 for a tail */
} headlines[] = {
    { "ttft_ms.mean", "mean TTFT", "ms", SIDE_TTFT },
    { "tpot_ms.mean", "mean TPOT", "ms", SIDE_DECODE },
    { "e2e_ms.mean", "mean latency", "ms", SIDE_BOTH },
    { "throughput.output_tokens_per_s", "throughput", "tokens/s", SIDE_BOTH },
    { "ttft_ms.p99", "p99 of TTFT", "ms" },
    { "itl_ms.p99", "p99 of ITL", "ms" },
};

static bool weigh_side(const struct compared_side *side, enum ledger_sides sides, double sign,
                       double growth_ms[static CAUSE_COUNT])
{
    for (size_t i = 0; i < side->count; i++) {
        const json_t *ledger = compared_run_at(&side->runs[i], "ledger");

        if (json_array_size(json_at(ledger, "ttft_ms")) == 0)
            return false;
        ledger_weigh(ledger, sides, sign / (double)side->count, growth_ms);
    }
    return true;
}

static json_t *describe_growth(const struct compared_side *a, const struct compared_side *b,
                               enum ledger_sides sides)
{
    double growth_ms[CAUSE_COUNT] = { 0 };

    return weigh_side(a, sides, -1, growth_ms) && weigh_side(b, sides, 1, growth_ms)
               ? ledger_describe_times(growth_ms)
               : json_array();
}

json_t *why_describe(const struct compared_side *a, const struct compared_side *b)
{
    return describe_growth(a, b, SIDE_BOTH);
}

struct gist {
    const struct headline *headline;
    const json_t *row;
    int certainty; /* 0 without an interval, 1 within noise, 2 beyond it */
};

/* The surest difference, and of those the largest. With `wanted`, only one of that verdict. */
static struct gist find_gist(const json_t *metrics, const char *wanted)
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
                !json_at(row, "change_pct") || certainty < gist.certainty ||
                (wanted ? !text_equal(verdict ?: "", wanted) : !each->sides))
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

static json_t *tell(struct gist gist, const json_t *why)
{
    if (!gist.row)
        return sentence_new("The two sides have no latency or throughput to compare.");

    const char *words = gist.headline->words, *unit = gist.headline->unit;
    double a = number_at(gist.row, "a"), b = number_at(gist.row, "b");
    bool is_alike = gist.certainty == 1 && fabs(number_at(gist.row, "change_pct")) <= ALIKE_PCT;
    if (gist.certainty < 2)
        return sentence_new(is_alike ? "B is within the noise of A: the largest change is in "
                                       "%s, from %.1f to %.1f %s."
                                     : "These runs cannot tell whether B differs from A: the "
                                       "largest change is in %s, from %.1f to %.1f %s.",
                            words, a, b, unit);

    const char *verdict = json_string_value(json_at(gist.row, "verdict"));
    const json_t *reason = find_reason(why, text_equal(verdict, "worse"));
    if (!reason)
        return sentence_new("B is %s than A: its %s is %.1f %s instead of %.1f.", verdict, words, b,
                            unit, a);
    return sentence_new("B is %s than A: its %s is %.1f %s instead of %.1f, and the time that goes "
                        "to %s changed by %+.1f ms a request.",
                        verdict, words, b, unit, a,
                        cause_phrase(json_string_value(json_at(reason, "cause"))),
                        number_at(reason, "ms"));
}

int why_conclude(json_t *comparison, const struct compared_side *a, const struct compared_side *b)
{
    const json_t *metrics = json_at(comparison, "metrics");
    struct gist gist = find_gist(metrics, NULL), price = find_gist(metrics, "worse");
    json_auto_t *why = gist.row ? describe_growth(a, b, gist.headline->sides) : NULL;
    json_auto_t *sentences = json_pack("[o]", tell(gist, why));

    if (price.row && text_equal(json_text_at(gist.row, "verdict"), "better") &&
        json_array_append_new(sentences,
                              sentence_new("But its %s is %.1f %s instead of %.1f.",
                                           price.headline->words, number_at(price.row, "b"),
                                           price.headline->unit, number_at(price.row, "a"))) < 0)
        return -ENOMEM;
    return sentences_set(comparison, "conclusion", sentences);
}
