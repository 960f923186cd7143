/*
 * Tells when durations have been longer than usual by enough, or for long enough, to be no chance.
 *
 * Durations are gathered by the second, since those of one moment have one cause. Each second adds
 * the logarithm of how many times too long they were, less a slack, to a sum that never falls
 * below 0: Page's CUSUM. So a spike and a mild, lasting shift both reach the threshold, and the
 * last time at 0 is when the trouble began. A second is judged by its mean, or by its worst
 * duration if that stands out more from the worst of other seconds. The threshold keeps above what
 * the sum has lately reached by chance, so a bursty service needs more evidence than a steady one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cusum_rule {
    double slack;        /* up to so many times the usual is no evidence */
    double margin_ns;    /* nor is this much more */
    bool ignores_spikes; /* only means count, and none as more than twice the usual */
    double min_threshold, max_threshold;
};

/* Some durations, beside what is usual for each. */
struct excess {
    int64_t began_ns; /* when the first of them began */
    double count, sum_ns, usual_ns;
};

static inline double excess_times(const struct excess *excess)
{
    return excess->sum_ns / excess->usual_ns;
}

/* All zeroes is a new one. */
struct cusum {
    struct excess second, worst; /* the latter is one of the former */
    struct excess untold;        /* with one duration for each second */
    double usual_worst;          /* the mean logarithm of how many times too long that is */
    int64_t opened_ns;           /* that second, or 0 */
    int64_t judged_ns, first_alarm_ns, last_alarm_ns;
    double told_times;  /* how many times too long they were at the last alarm */
    unsigned seconds;   /* that were judged */
    double sum, peak;   /* the latter since the sum was 0 */
    double chance_peak; /* the highest of late that was no alarm */
};

enum cusum_result {
    CUSUM_USUAL,      /* the second may be learnt from */
    CUSUM_SUSPECT,    /* it must not */
    CUSUM_ALARM,      /* and again every ten seconds while the trouble lasts, or as it doubles */
    CUSUM_NEW_NORMAL, /* it has lasted for half an hour: learn anew */
};

/* Of a duration that ended at `time_ns`. `usual_ns` is 0 if that is unknown. */
void cusum_add(struct cusum *cusum, int64_t time_ns, double ns, double usual_ns);

/* Whether a second has been gathered that was over by then. It must be judged before an add. */
bool cusum_is_due(const struct cusum *cusum, int64_t time_ns);
/* With an alarm, sets `*ret` to the durations since the trouble began, or since the last alarm. */
enum cusum_result cusum_judge(struct cusum *cusum, const struct cusum_rule *rule,
                              struct excess *ret);
