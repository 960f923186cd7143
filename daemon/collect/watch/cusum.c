#include "collect/watch/cusum.h"

#include <math.h>
#include <sys/param.h>

#include "proto/clock.h"

#define WARM_UP_SECONDS 20
#define ALARM_INTERVAL_NS (10 * NS_PER_S)
#define SILENCE_NS (300 * NS_PER_S) /* what follows so long a pause is another matter */
#define NEW_NORMAL_NS (1800 * NS_PER_S)

#define SPIKE_TIMES 5
#define WORST_MEMORY_SECONDS 600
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
    struct excess one = { time_ns - (int64_t)ns, 1, ns, usual_ns };

    cusum->opened_ns = cusum->opened_ns ?: time_ns;
    if (usual_ns <= 0)
        return;
    if (!cusum->second.count || ns * cusum->worst.usual_ns > cusum->worst.sum_ns * usual_ns)
        cusum->worst = one;
    merge(&cusum->second, &one);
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

static double log_times(const struct excess *one, const struct cusum_rule *rule)
{
    return log(one->sum_ns / (one->usual_ns + rule->margin_ns));
}

/* Sets `*ret` to the duration that stands for the second, which must not be empty. */
static double weigh_second(const struct cusum *cusum, const struct cusum_rule *rule,
                           struct excess *ret)
{
    const struct excess *second = &cusum->second;
    struct excess mean = { second->began_ns, 1, second->sum_ns / second->count,
                           second->usual_ns / second->count };
    double of_mean = log_times(&mean, rule);
    double of_worst = log_times(&cusum->worst, rule) - cusum->usual_worst;
    bool is_spike = !rule->ignores_spikes && of_worst > MAX(of_mean, log(SPIKE_TIMES));
    double weight = is_spike ? of_worst : rule->ignores_spikes ? MIN(of_mean, M_LN2) : of_mean;

    *ret = is_spike ? cusum->worst : mean;
    return MAX(weight - log(rule->slack), -M_LN2);
}

static void learn_worst(struct cusum *cusum, const struct cusum_rule *rule)
{
    double worst = MAX(log_times(&cusum->worst, rule), 0);

    cusum->usual_worst += (worst - cusum->usual_worst) / MIN(cusum->seconds, WORST_MEMORY_SECONDS);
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

static enum cusum_result add_evidence(struct cusum *cusum, const struct cusum_rule *rule,
                                      struct excess *ret)
{
    struct excess second;
    double threshold = threshold_of(cusum, rule), evidence = weigh_second(cusum, rule, &second);

    /* What is told of a spike is not watered down by the seconds around it. */
    if (evidence > 2 * cusum->sum || (cusum->first_alarm_ns && evidence < 0))
        cusum->untold = (struct excess){ 0 };
    if (!cusum->first_alarm_ns || evidence >= 0)
        merge(&cusum->untold, &second);
    cusum->sum += evidence;
    cusum->peak = MAX(cusum->peak, cusum->sum);
    if (cusum->sum <= 0)
        end_excursion(cusum, rule);
    if (cusum->sum >= threshold && evidence > 0)
        return raise_alarm(cusum, threshold, ret);
    return cusum->first_alarm_ns || cusum->sum > threshold / 2 ? CUSUM_SUSPECT : CUSUM_USUAL;
}

enum cusum_result cusum_judge(struct cusum *cusum, const struct cusum_rule *rule,
                              struct excess *ret)
{
    int64_t now_ns = cusum->opened_ns, pause_ns = MAX(now_ns - cusum->judged_ns, 0);
    enum cusum_result result = CUSUM_USUAL;

    cusum->judged_ns = now_ns;
    if (pause_ns > SILENCE_NS)
        end_excursion(cusum, rule);
    cusum->chance_peak *= exp(-(double)MIN(pause_ns, SILENCE_NS) / CHANCE_MEMORY_NS);
    if (cusum->first_alarm_ns && now_ns - cusum->first_alarm_ns >= NEW_NORMAL_NS) {
        *cusum = (struct cusum){ .judged_ns = now_ns, .chance_peak = cusum->chance_peak };
        return CUSUM_NEW_NORMAL;
    }
    if (++cusum->seconds > WARM_UP_SECONDS && cusum->second.count)
        result = add_evidence(cusum, rule, ret);
    if (result == CUSUM_USUAL && cusum->second.count)
        learn_worst(cusum, rule);
    cusum->second = (struct excess){ 0 };
    cusum->opened_ns = 0;
    return result;
}
