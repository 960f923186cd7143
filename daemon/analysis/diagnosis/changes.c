#include "analysis/diagnosis/changes.h"

#include "analysis/diagnosis/shift.h"
#include "analysis/sentence.h"
#include "base/text.h"

#define POINTS_MAX 2000 /* requests that are looked at, evenly spread */
#define LOAD_FACTOR_MIN 1.5
#define LOAD_SHIFTS_MAX 3
/* Of the time from the first arrival to the last. Anything shorter is a burst, a ramp or a tail. */
#define LASTING_SHARE 0.05

struct load {
    size_t count;
    int64_t times_ns[POINTS_MAX + 1]; /* the last is where the last point ends */
    float rates[POINTS_MAX], lengths[POINTS_MAX];
};

struct search {
    changes *found;
    size_t first; /* of those that it has found */
    struct range range;
    int64_t margin_ns;
    bool is_out_of_memory;
};

static void read_load(struct load *load, const struct replica *replica, struct range range)
{
    struct spool_cursor timelines = spool_open(&replica->timelines);
    size_t first = replica_arrivals_before(replica, range.from_ns);
    size_t end = replica_arrivals_before(replica, range.to_ns), points = 0;

    for (size_t i = first; i < end; i += (end - first) / POINTS_MAX + 1, points++) {
        const struct request_timeline *timeline = spool_at(&timelines, i);

        load->times_ns[points] = timeline->life.start_ns;
        load->lengths[points] = logf((float)MAX(timeline->input_tokens, 1));
    }
    load->count = points ? points - 1 : 0;

    /* Requests that come together, as clients that finish in one step do, are no infinite rate. */
    double least_ns =
        1 + 0.1 * ratio((double)(load->times_ns[load->count] - load->times_ns[0]), (double)points);
    for (size_t i = 0; i < load->count; i++)
        load->rates[i] =
            -(float)log((double)(load->times_ns[i + 1] - load->times_ns[i]) + least_ns);
}

/* Of two at one time the first is kept: where clients wait, slower steps also thin out arrivals. */
static void add_change(struct search *search, struct change change)
{
    if (change.time_ns <= search->range.from_ns || change.time_ns >= search->range.to_ns)
        return;
    for (size_t i = search->first; i < search->found->count; i++)
        if (llabs(search->found->items[i].time_ns - change.time_ns) <= search->margin_ns)
            return;
    search->is_out_of_memory |= !vector_push(search->found, change);
}

/* How many times as often requests came within the shift as outside it. */
static double rate_factor(const struct load *load, struct shift shift)
{
    double inside = (double)(shift.end - shift.first);
    double inside_ns = (double)(load->times_ns[shift.end] - load->times_ns[shift.first]);
    double outside_ns = (double)(load->times_ns[load->count] - load->times_ns[0]) - inside_ns;

    return ratio(inside * outside_ns, ((double)load->count - inside) * inside_ns);
}

static void find_in_load(struct search *search, struct load *load, float *values, const char *what)
{
    struct level_series series = { values, NULL, load->count };
    struct shift shift;

    for (int i = 0; i < LOAD_SHIFTS_MAX && shift_take(&series, log(LOAD_FACTOR_MIN), &shift); i++) {
        int64_t start_ns = load->times_ns[shift.first], end_ns = load->times_ns[shift.end];
        double factor = values == load->rates ? rate_factor(load, shift) : exp(shift.rise);

        if (end_ns - start_ns < search->margin_ns || !(factor >= LOAD_FACTOR_MIN))
            continue;
        if (start_ns - load->times_ns[0] > search->margin_ns)
            add_change(search, (struct change){ start_ns, what, factor });
        if (load->times_ns[load->count] - end_ns > search->margin_ns)
            add_change(search, (struct change){ end_ns, what, 1 / factor });
    }
}

static int compare_times(const void *a, const void *b)
{
    return ORDER(((const struct change *)a)->time_ns, ((const struct change *)b)->time_ns);
}

bool changes_find(changes *ret, const struct replica *replica, struct range range)
{
    struct search search = { ret, ret->count, range };
    AUTO_FREE struct load *load = calloc(1, sizeof(*load));

    if (!load)
        return false;
    VECTOR_FOREACH (slowdown, &replica->slowdowns) {
        if (slowdown->has_start)
            add_change(&search,
                       (struct change){ slowdown->time.start_ns, "step_time", slowdown->factor });
        if (slowdown->has_end)
            add_change(&search,
                       (struct change){ slowdown->time.end_ns, "step_time", 1 / slowdown->factor });
    }
    read_load(load, replica, range);
    search.margin_ns = part_of(load->times_ns[load->count] - load->times_ns[0], LASTING_SHARE);
    find_in_load(&search, load, load->lengths, "input_tokens");
    find_in_load(&search, load, load->rates, "arrival_rate");
    vector_sort(ret, compare_times);
    return !search.is_out_of_memory;
}

json_t *change_tell(const struct change *change)
{
    double at_s = seconds(change->time_ns), factor = change->factor;

    if (text_equal(change->what, "step_time"))
        return sentence_new("From %.1f s on, steps of the same size took %.2f times as long.", at_s,
                            factor);
    if (text_equal(change->what, "arrival_rate"))
        return sentence_new("From %.1f s on, requests came %.2f times as often.", at_s, factor);
    return sentence_new("From %.1f s on, prompts were %.2f times as long.", at_s, factor);
}
