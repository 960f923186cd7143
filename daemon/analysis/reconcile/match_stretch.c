/* Tries every stretch of as many consecutive arrivals as the client counted, in linear time. */
#include "analysis/reconcile/match.h"

#define RHYTHM_POINTS 32
/* A tester's clock runs a little longer than its requests. */
#define DURATION_SLACK_SHARE 0.05
#define DURATION_SLACK_S 0.1

/* Of the requests before some place. */
struct totals {
    double input_tokens, output_tokens, last_end_s;
};

struct search {
    const struct load_test *test;
    const timed_requests *served;
    const struct totals *before;
    const double *sent_s; /* or NULL */
    size_t count;
};

/* Less is better, and an earlier member outweighs all later ones. */
struct misfit {
    double output_differs, input_differs, busy_edges, time_s;
};

static int compare_misfits(const struct misfit *a, const struct misfit *b)
{
    const double differences[] = {
        a->output_differs - b->output_differs,
        a->input_differs - b->input_differs,
        a->busy_edges - b->busy_edges,
        a->time_s - b->time_s,
    };

    for (size_t i = 0; i < LENGTH(differences); i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

/* Whether a request was in flight when the one at `place` arrived. */
static bool is_busy(const struct search *search, size_t place)
{
    return place < search->served->count &&
           search->before[place].last_end_s > search->served->items[place].start_s;
}

/* The right arrivals follow the client's sends at a nearly constant distance. */
static double rhythm_misfit_s(const struct search *search, size_t first)
{
    double least = INFINITY, most = -INFINITY;

    for (size_t point = 0; point < RHYTHM_POINTS; point++) {
        size_t i = point * (search->count - 1) / (RHYTHM_POINTS - 1);
        double distance = search->served->items[first + i].start_s - search->sent_s[i];

        least = fmin(least, distance);
        most = fmax(most, distance);
    }
    return most - least;
}

static struct misfit misfit_at(const struct search *search, size_t first)
{
    const struct figures *client = &search->test->figures;
    const struct totals *from = &search->before[first], *to = from + search->count;
    double slack = search->test->token_slack;
    struct misfit misfit = {
        fabs(to->output_tokens - from->output_tokens - client->output_tokens) > slack,
        fabs(to->input_tokens - from->input_tokens - client->input_tokens) > slack,
    };

    if (search->sent_s) {
        misfit.time_s = rhythm_misfit_s(search, first);
        return misfit;
    }

    double span_s = to->last_end_s - search->served->items[first].start_s;
    double slack_s = DURATION_SLACK_S + DURATION_SLACK_SHARE * client->duration_s;
    misfit.busy_edges = is_busy(search, first) + is_busy(search, first + search->count);
    misfit.time_s = fmax(0, fabs(span_s - client->duration_s) - slack_s);
    return misfit;
}

static struct totals *add_up(const timed_requests *served)
{
    struct totals *before = calloc(served->count + 1, sizeof(*before));

    if (before)
        before[0].last_end_s = -INFINITY;
    for (size_t i = 0; before && i < served->count; i++)
        before[i + 1] = (struct totals){
            before[i].input_tokens + fmax(0, served->items[i].input_tokens),
            before[i].output_tokens + fmax(0, served->items[i].output_tokens),
            fmax(before[i].last_end_s, timed_request_end_s(&served->items[i])),
        };
    return before;
}

bool match_stretch(struct match *match, const struct load_test *test, const timed_requests *served,
                   size_t *ret_first)
{
    AUTO_FREE struct totals *before = add_up(served);
    AUTO_FREE double *sent_s =
        load_test_has_every_request(test) ? sorted_times_s(&test->requests, TIMING_NONE) : NULL;
    struct search search = { test, served, before, sent_s, (size_t)test->figures.requests };
    struct misfit best = { INFINITY };
    size_t earliest = 0;

    if (!before)
        return false;
    /* Of equals the last wins: warm-ups come first, and a file's last run is the one we read. */
    for (size_t first = 0; first + search.count <= served->count; first++) {
        struct misfit misfit = misfit_at(&search, first);
        int order = compare_misfits(&misfit, &best);

        if (order < 0)
            earliest = first;
        if (order <= 0) {
            best = misfit;
            *ret_first = first;
        }
    }
    match->is_ambiguous = *ret_first - earliest >= search.count;
    return true;
}
