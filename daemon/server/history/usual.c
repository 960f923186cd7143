#include "server/history/usual.h"

#include "analysis/diagnosis/ledger.h"
#include "base/json.h"
#include "server/history/differences.h"
#include "server/history/figures.h"

#define DAYS 7

/* Those of the ranges so far back, and `count` times as far, in which anything was recorded. */
static int read_earlier(sqlite3 *db, struct wall_range range, int64_t back_s, size_t count,
                        const char *instance, json_t *earlier)
{
    int status = SQLITE_OK;

    json_array_clear(earlier);
    for (size_t i = 0; status == SQLITE_OK && i < count && range.from_s >= back_s; i++) {
        json_auto_t *figures = NULL;

        range = (struct wall_range){ range.from_s - back_s, range.to_s - back_s };
        status = figures_read(db, range, instance, &figures);
        if (number_at(figures, "recorded_s") > 0)
            json_array_append(earlier, figures);
    }
    return status;
}

static json_t *median_ledger(const json_t *earlier, enum ledger_phase phase)
{
    double time_ms[CAUSE_COUNT];

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
        char path[FIGURE_PATH_SIZE];

        time_ms[cause] = fmax(figure_spread(earlier, cause_path(path, phase, cause)).median, 0);
    }
    return ledger_describe_times(time_ms);
}

/* Replaces each number of an object, which is at `prefix` among the figures. */
static void take_medians(json_t *object, const char *prefix, const json_t *earlier)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        char path[FIGURE_PATH_SIZE];

        snprintf(path, sizeof(path), "%s%s%s", prefix, prefix[0] ? "/" : "", key);
        if (json_is_number(value) || json_is_null(value))
            json_object_iter_set_new(object, json_object_key_to_iter(key),
                                     json_number_or_null(figure_spread(earlier, path).median));
    }
}

static json_t *describe_medians(const json_t *earlier)
{
    json_t *usual = json_deep_copy(json_array_get(earlier, 0)), *value;
    const char *key;

    json_object_del(usual, "start");
    take_medians(usual, "", earlier);
    json_object_foreach (usual, key, value)
        take_medians(value, key, earlier);
    json_object_set_new(usual, "ledger",
                        json_pack("{s:o, s:o}", "ttft_ms", median_ledger(earlier, LEDGER_TTFT),
                                  "decode_ms", median_ledger(earlier, LEDGER_DECODE)));
    return usual;
}

/* Takes over `basis` and `usual`, which are NULL if there is nothing to go by. */
static int conclude(json_t *answer, json_t *basis, json_t *usual, const json_t *earlier)
{
    const json_t *total = json_object_get(answer, "total");
    bool can_tell = number_at(usual, "recorded_s") > 0 && number_at(total, "recorded_s") > 0;
    json_auto_t *members =
        json_pack("{s:o?, s:o?, s:o?}", "basis", basis, "usual", usual, "differences",
                  can_tell ? differences_find(total, usual, earlier) : NULL);

    return json_object_update(answer, members) < 0 ? SQLITE_NOMEM : SQLITE_OK;
}

int usual_add(json_t *answer, sqlite3 *db, struct wall_range range, struct wall_range baseline,
              const char *instance)
{
    json_auto_t *earlier = json_array();
    int64_t length_s = range.to_s - range.from_s;
    const char *kind = "days";
    int status = SQLITE_OK;

    if (baseline.to_s > baseline.from_s) {
        json_t *figures = NULL;

        return figures_read(db, baseline, instance, &figures)
                   ?: conclude(answer, json_pack("{s:s, s:i}", "kind", "baseline", "count", 1),
                               figures, NULL);
    }
    /* Load follows the time of day, so the same hours of other days are the fairest to go by. */
    if (length_s <= DAY_S)
        status = read_earlier(db, range, DAY_S, DAYS, instance, earlier);
    if (status == SQLITE_OK && json_array_size(earlier) < SPREAD_RANGES_MIN) {
        kind = "preceding";
        status = read_earlier(db, range, length_s, SPREAD_RANGES_MAX, instance, earlier);
    }
    if (status != SQLITE_OK || json_array_size(earlier) < SPREAD_RANGES_MIN)
        return status ?: conclude(answer, NULL, NULL, NULL);
    return conclude(answer,
                    json_pack("{s:s, s:i}", "kind", kind, "count", (int)json_array_size(earlier)),
                    describe_medians(earlier), earlier);
}
