#include "server/history/differences.h"

#include "analysis/statistics.h"
#include "base/json.h"
#include "base/text.h"

/* A difference must be this share of the smaller value. Who names a baseline looks for less. */
#define SHARE_OF_USUAL 0.25
#define SHARE_OF_BASELINE 0.1
#define SHARE_OF_PHASE 0.1    /* and a cause's must also be this share of its usual phase */
#define SAMPLING_DEVIATIONS 3 /* of the chance in so many requests */
#define RANGE_DEVIATIONS 4    /* of earlier ranges among themselves */
#define SAMPLES_MIN 5
#define MAD_TO_DEVIATION 1.4826
#define RATE "" /* in place of the path of a count: it is counted over the recorded time */

static const struct figure {
    const char *path, *name, *unit;
    double scale, floor; /* into that unit; the least difference that matters, before that */
    const char *count;   /* of the samples behind it, or NULL if chance plays no part */
    double tail;         /* the share of those that decide it, if not all */
} figures[] = {
    { "ttft_ms/p50", "The median TTFT", "ms", 1, 1, "ttft_ms/count" },
    { "ttft_ms/p99", "The p99 TTFT", "ms", 1, 1, "ttft_ms/count", 0.05 },
    { "tpot_ms/p50", "The median TPOT", "ms", 1, 0.1, "steps" },
    { "tpot_ms/p99", "The p99 TPOT", "ms", 1, 0.1, "tpot_ms/count", 0.05 },
    { "itl_ms/p99", "The p99 ITL", "ms", 1, 1, "steps", 0.05 },
    { "requests_per_s", "The rate of requests", "/min", 60, 0, RATE },
    { "failed_per_s", "The rate of failures", "/min", 60, 0, RATE },
    { "aborted_per_s", "The rate of aborts", "/min", 60, 0, RATE },
    { "preemptions_per_s", "The rate of preemptions", "/min", 60, 0, RATE },
    { "mean_input_tokens", "The mean prompt", "tokens", 1, 1, "requests" },
    { "mean_output_tokens", "The mean output", "tokens", 1, 1, "requests" },
    { "mean_step_ms", "The mean step", "ms", 1, 0.1, "steps" },
    { "mean_batch_size", "The mean batch", "requests", 1, 1, "requests" },
    { "device_gap_share", "The devices' share of gaps", "%", 100, 0.05, "steps" },
    { "devices/throttled_share", "The NPUs' share of throttled time", "%", 100, 0.02 },
};

static const char *const phase_paths[LEDGER_PHASES] = { "ledger/ttft_ms", "ledger/decode_ms" };

const char *cause_path(char path[static FIGURE_PATH_SIZE], enum ledger_phase phase,
                       enum cause cause)
{
    snprintf(path, FIGURE_PATH_SIZE, "%s/%s", phase_paths[phase], cause_words[cause].name);
    return path;
}

/* Of one cause in a ledger's list, or of all for NULL. NAN if the list is empty. */
static double time_in(const json_t *entries, const char *cause)
{
    double sum_ms = json_array_size(entries) > 0 ? 0 : NAN;
    const json_t *entry;
    size_t i;

    json_array_foreach (entries, i, entry)
        if (!cause || text_equal(json_text_at(entry, "cause"), cause))
            sum_ms += number_at(entry, "ms");
    return sum_ms;
}

static double figure_at(const json_t *range, const char *path)
{
    for (enum ledger_phase phase = 0; phase < LEDGER_PHASES; phase++) {
        const char *rest = text_after(path, phase_paths[phase]);

        if (rest)
            return time_in(json_at(range, phase_paths[phase]), text_after(rest, "/"));
    }
    return json_at(range, path) ? number_at(range, path) : NAN;
}

struct spread figure_spread(const json_t *ranges, const char *path)
{
    double values[SPREAD_RANGES_MAX];
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(ranges) && count < LENGTH(values); i++) {
        values[count] = figure_at(json_array_get(ranges, i), path);
        count += !isnan(values[count]);
    }
    if (count < SPREAD_RANGES_MIN)
        return (struct spread){ NAN, NAN };

    double median = select_lower_median(values, count);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - median);
    return (struct spread){ median, MAD_TO_DEVIATION * select_lower_median(values, count) };
}

struct comparison {
    const json_t *total, *usual, *earlier;
    json_t *differences;
};

/* The standard deviation of the difference, if both sides were alike. Infinite with too few. */
static double chance(const struct comparison *comparison, const struct figure *figure, double value,
                     double usual)
{
    if (!figure->count)
        return 0;
    if (text_equal(figure->count, RATE)) {
        double time_s = number_at(comparison->total, "recorded_s");
        double usual_s = number_at(comparison->usual, "recorded_s");
        double pooled = (value * time_s + usual * usual_s) / (time_s + usual_s);

        /* The first term is for one event, which a rate near 0 would otherwise take for many. */
        return 1 / (SAMPLING_DEVIATIONS * fmin(time_s, usual_s)) +
               sqrt(pooled / time_s + pooled / usual_s);
    }

    double count = number_at(comparison->total, figure->count) * (figure->tail ?: 1);
    double usual_count = number_at(comparison->usual, figure->count) * (figure->tail ?: 1);
    return fmin(count, usual_count) < SAMPLES_MIN
               ? INFINITY
               : fmax(fmin(value, usual), figure->floor) * sqrt(1 / count + 1 / usual_count);
}

static bool differs(const struct comparison *comparison, const struct figure *figure, double value,
                    double usual)
{
    double share = comparison->earlier ? SHARE_OF_USUAL : SHARE_OF_BASELINE;
    double least = fmax(figure->floor, share * fmin(value, usual));

    least = fmax(least, SAMPLING_DEVIATIONS * chance(comparison, figure, value, usual));
    least =
        fmax(least, RANGE_DEVIATIONS * figure_spread(comparison->earlier, figure->path).deviation);
    return fabs(value - usual) > least;
}

static const char *quantity(char text[static FIGURE_PATH_SIZE], const struct figure *figure,
                            double value)
{
    value *= figure->scale;
    snprintf(text, FIGURE_PATH_SIZE, value < 100 ? "%.3g%s%s" : "%.0f%s%s", value,
             figure->unit[0] == '/' ? "" : " ", figure->unit);
    return text;
}

/* `phase` is LEDGER_PHASES unless the figure is a cause. */
static json_t *message_of(const struct comparison *comparison, const struct figure *figure,
                          enum ledger_phase phase, const char *value, const char *usual)
{
    const char *name = figure->name;

    if (phase == LEDGER_PHASES && comparison->earlier)
        return json_sprintf("%s was %s, where %s is usual.", name, value, usual);
    if (phase == LEDGER_PHASES)
        return json_sprintf("%s was %s, against %s in the baseline.", name, value, usual);
    if (phase == LEDGER_TTFT)
        return json_sprintf("Of the mean TTFT, %s went to %s, against %s.", value, name, usual);
    return json_sprintf("Of the mean decoding time, %s went to %s, against %s.", value, name,
                        usual);
}

static void judge(const struct comparison *comparison, const struct figure *figure,
                  enum ledger_phase phase)
{
    double value = figure_at(comparison->total, figure->path);
    double usual = figure_at(comparison->usual, figure->path);
    char value_text[FIGURE_PATH_SIZE], usual_text[FIGURE_PATH_SIZE];

    if (!differs(comparison, figure, value, usual))
        return;
    json_array_append_new(
        comparison->differences,
        json_pack("{s:s, s:f, s:f, s:o}", "figure", figure->path, "value", value, "usual", usual,
                  "message",
                  message_of(comparison, figure, phase, quantity(value_text, figure, value),
                             quantity(usual_text, figure, usual))));
}

static void judge_causes(const struct comparison *comparison, enum ledger_phase phase)
{
    double phase_ms = figure_at(comparison->usual, phase_paths[phase]);
    double floor_ms = fmax(SHARE_OF_PHASE * phase_ms, 1);

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
        char path[FIGURE_PATH_SIZE];

        judge(comparison,
              &(struct figure){ cause_path(path, phase, cause), cause_words[cause].phrase, "ms", 1,
                                floor_ms,
                                phase == LEDGER_TTFT ? "ttft_ms/count" : "tpot_ms/count" },
              phase);
    }
}

json_t *differences_find(const json_t *total, const json_t *usual, const json_t *earlier)
{
    struct comparison comparison = { total, usual, earlier, json_array() };

    for (const struct figure *figure = figures; figure < figures + LENGTH(figures); figure++)
        judge(&comparison, figure, LEDGER_PHASES);
    for (enum ledger_phase phase = 0; phase < LEDGER_PHASES; phase++)
        judge_causes(&comparison, phase);
    return comparison.differences;
}
