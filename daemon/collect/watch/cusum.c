#include "collect/watch/cusum.h"

#include <math.h>
#include <sys/param.h>

#include "proto/clock.h"

#define WARM_UP_SECONDS 20
#define ALARM_INTERVAL_NS (10 * NS_PER_S)
#define SILENCE_NS (300 * NS_PER_S) /* what follows so long a pause is another matter */
#define NEW_NORMAL_NS (1800 * NS_PER_S)

#define CHANCE_FACTOR 2
#define CHANCE_MEMORY_NS (48 * 3600 * NS_PER_S)
#define HABITUATION 1.25 /* of the threshold, so that a spike that keeps coming ceases to alarm */

static void merge(struct excess *into, const struct excess *from)
{
    into->began_ns = into->count ? MIN(into->began_ns, from->began_ns) : from->began_ns;
    into->count += from->count;
    into->sum_ns += from->sum_ns;
    into->usual_ns += from->usual_ns;
}

void cusum_add(struct cusum *cusum, int64_t time_ns, double ns, double usual_ns)
{
    cusum->opened_ns = cusum->opened_ns ?: time_ns;
    if (usual_ns > 0)
        merge(&cusum->second, &(struct excess){ time_ns - (int64_t)ns, 1, ns, usual_ns });
}

bool cusum_is_due(const struct cusum *cusum, int64_t time_ns)
{
    int64_t open_ns = time_ns - cusum->opened_ns;

    return cusum->opened_ns && (open_ns >= NS_PER_S || open_ns < -SILENCE_NS);
}

static double threshold_of(const struct cusum *cusum, const struct cusum_rule *rule)
{
    return MIN(MAX(rule->min_threshold, CHANCE_FACTOR * cusum->chance_peak), rule->max_threshold);
}

static double evidence_of(const struct excess *second, const struct cusum_rule *rule)
{
    double times = second->sum_ns / (second->usual_ns + second->count * rule->margin_ns);

    return second->count ? log(MAX(MIN(times, rule->ceiling) / rule->slack, 0.5)) : 0;
}

static void end_excursion(struct cusum *cusum, const struct cusum_rule *rule)
{
    if (!cusum->first_alarm_ns)
        cusum->chance_peak = MAX(cusum->chance_peak, cusum->peak);
    else if (cusum->first_alarm_ns == cusum->last_alarm_ns)
        cusum->chance_peak = HABITUATION * threshold_of(cusum, rule) / CHANCE_FACTOR;
    cusum->sum = cusum->peak = 0;
    cusum->first_alarm_ns = 0;
    cusum->untold = (struct excess){ 0 };
}

/* The sum falls to half the threshold, so that another alarm takes new evidence. */
static enum cusum_result raise_alarm(struct cusum *cusum, double threshold, struct excess *ret)
{
    int64_t now_ns = cusum->judged_ns;

    cusum->sum = threshold;
    if (cusum->first_alarm_ns && now_ns - cusum->last_alarm_ns < ALARM_INTERVAL_NS &&
        excess_times(&cusum->untold) < 2 * cusum->told_times)
        return CUSUM_SUSPECT;
    cusum->first_alarm_ns = cusum->first_alarm_ns ?: now_ns;
    cusum->last_alarm_ns = now_ns;
    cusum->sum = threshold / 2;
    cusum->told_times = excess_times(&cusum->untold);
    *ret = cusum->untold;
    cusum->untold = (struct excess){ 0 };
    return CUSUM_ALARM;
}

enum cusum_result cusum_judge(struct cusum *cusum, const struct cusum_rule *rule,
                              struct excess *ret)
{
    struct excess second = cusum->second;
    int64_t now_ns = cusum->opened_ns, pause_ns = MAX(now_ns - cusum->judged_ns, 0);

    cusum->second = (struct excess){ 0 };
    cusum->opened_ns = 0;
    cusum->judged_ns = now_ns;
    if (pause_ns > SILENCE_NS)
        end_excursion(cusum, rule);
    cusum->chance_peak *= exp(-(double)MIN(pause_ns, SILENCE_NS) / CHANCE_MEMORY_NS);
    if (cusum->seconds < WARM_UP_SECONDS) {
        cusum->seconds++;
        return CUSUM_USUAL;
    }
    if (cusum->first_alarm_ns && now_ns - cusum->first_alarm_ns >= NEW_NORMAL_NS) {
        *cusum = (struct cusum){ .judged_ns = now_ns, .chance_peak = cusum->chance_peak };
        return CUSUM_NEW_NORMAL;
    }

    double threshold = threshold_of(cusum, rule), evidence = evidence_of(&second, rule);
    cusum->sum += evidence;
    cusum->peak = MAX(cusum->peak, cusum->sum);
    if (cusum->first_alarm_ns && evidence < 0)
        cusum->untold = (struct excess){ 0 };
    else if (second.count)
        merge(&cusum->untold, &second);
    if (cusum->sum <= 0)
        end_excursion(cusum, rule);
    if (cusum->sum >= threshold && evidence > 0)
        return raise_alarm(cusum, threshold, ret);
    return cusum->first_alarm_ns || cusum->sum > threshold / 2 ? CUSUM_SUSPECT : CUSUM_USUAL;
}
