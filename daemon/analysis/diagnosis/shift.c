/*
 * A least-squares fit of a level for each class, and one rise for the stretch. Given the rise, the
 * best stretch is a maximum subarray; given the stretch, the rise has a closed form. So the two
 * take turns. Only classes that occur both inside and outside say anything of the rise: steps that
 * are slower because they are larger are no shift.
 */
#include "analysis/diagnosis/shift.h"

#include <math.h>

#define ROUNDS 4
#define FIRST_RISE 0.04
#define WEIGHT_MIN 5 /* as of ten values inside and ten outside */
#define DEVIATIONS 7 /* so many, since all stretches compete, and neighbours are alike */

struct fit {
    struct shift shift;
    double weight; /* the inverse of the rise's variance, for values with a variance of 1 */
    double squares;
    struct {
        double count, inside, sum, level;
    } classes[STEP_COST_CLASSES];
};

static size_t class_of(const struct level_series *series, size_t index)
{
    return series->classes ? series->classes[index] : 0;
}

static void sum_classes(struct fit *fit, const struct level_series *series)
{
    for (size_t i = 0; i < series->count; i++) {
        fit->classes[class_of(series, i)].count++;
        fit->classes[class_of(series, i)].sum += series->values[i];
        fit->squares += (double)series->values[i] * series->values[i];
    }
    for (__auto_type class = fit->classes; class < fit->classes + STEP_COST_CLASSES; class ++) {
        class->level = class->count ? class->sum / class->count : 0;
        fit->squares -= class->level * class->sum;
    }
}

static void fit_stretch(struct fit *fit, const struct level_series *series)
{
    double sum = 0, best = 0, middle = fit->shift.rise / 2;

    fit->shift.first = fit->shift.end = 0;
    for (size_t first = 0, i = 0; i < series->count; i++) {
        sum += series->values[i] - fit->classes[class_of(series, i)].level - middle;
        if (sum <= 0)
            sum = 0, first = i + 1;
        else if (sum > best)
            best = sum, fit->shift.first = first, fit->shift.end = i + 1;
    }
}

static void fit_rise(struct fit *fit, const struct level_series *series)
{
    __auto_type end = fit->classes + STEP_COST_CLASSES;
    double excess = 0;

    fit->weight = 0;
    for (__auto_type class = fit->classes; class < end; class ++)
        class->inside = 0;
    for (size_t i = fit->shift.first; i < fit->shift.end; i++) {
        __auto_type class = &fit->classes[class_of(series, i)];

        class->inside++;
        excess += series->values[i] - class->sum / class->count;
    }
    for (__auto_type class = fit->classes; class < end; class ++)
        fit->weight += class->inside ? class->inside * (1 - class->inside / class->count) : 0;
    fit->shift.rise = fit->weight > 0 ? excess / fit->weight : 0;
    for (__auto_type class = fit->classes; class < end; class ++)
        if (class->count)
            class->level = (class->sum - fit->shift.rise * class->inside) / class->count;
}

/* Whether the values from `first` to `end`, all outside the stretch, show that they are lower. */
static bool is_edge(const struct fit *fit, const struct level_series *series, size_t first,
                    size_t end)
{
    double weight = 0, rise = 0;

    for (size_t i = first; i < end; i++) {
        __auto_type class = &fit->classes[class_of(series, i)];
        double share = class->inside / class->count;

        weight += share;
        rise += share * (class->level + fit->shift.rise - series->values[i]);
    }
    return weight >= WEIGHT_MIN / 2.0 && rise >= weight * fit->shift.rise / 2;
}

bool shift_take(struct level_series *series, double least_rise, struct shift *ret)
{
    struct fit fit = { .shift.rise = FIRST_RISE };

    if (series->count < 4 * WEIGHT_MIN)
        return false;
    sum_classes(&fit, series);
    for (int round = 0; round < ROUNDS && fit.shift.rise >= FIRST_RISE; round++) {
        fit_stretch(&fit, series);
        fit_rise(&fit, series);
    }

    double explained = fit.shift.rise * fit.shift.rise * fit.weight;
    double variance = (fit.squares - explained) / (double)series->count;
    if (!(fit.shift.rise >= least_rise) || fit.weight < WEIGHT_MIN ||
        explained < DEVIATIONS * DEVIATIONS * variance)
        return false;
    fit.shift.has_start = is_edge(&fit, series, 0, fit.shift.first);
    fit.shift.has_end = is_edge(&fit, series, fit.shift.end, series->count);
    for (size_t i = fit.shift.first; i < fit.shift.end; i++)
        series->values[i] -= (float)fit.shift.rise;
    *ret = fit.shift;
    return true;
}
