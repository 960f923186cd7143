#include "collect/watch/slowdown.h"

#include <string.h>
#include <sys/param.h>

#include "proto/clock.h"

/* A class that is full takes a step this often, and so is half renewed in 45 minutes. */
#define RENEWAL_NS (120 * NS_PER_S)
#define FIT_STEPS_MAX 128

/* One stall is too little, however long: it takes six seconds. */
static const struct cusum_rule rule = { .slack = 1.2,
                                        .margin_ns = NS_PER_MS,
                                        .ignores_spikes = true,
                                        .min_threshold = 3,
                                        .max_threshold = 15 };

/* An engine that has become faster is followed at once, or it could fall back unseen. */
static void learn(struct slowdown *slowdown, bool is_faster)
{
    struct step_cost *cost = &slowdown->cost;
    int64_t now_ns = slowdown->cusum.judged_ns;

    cost->forgets = true;
    for (unsigned i = 0; i < slowdown->new_count; i++) {
        const struct timed_step *step = &slowdown->new_steps[i];
        int class = step_shape_class(&step->shape);
        int64_t pause_ns = cost->classes[class].steps < STEP_COST_KEPT ? 0
                           : is_faster                                 ? NS_PER_S
                                                                       : RENEWAL_NS;

        if (now_ns - slowdown->learnt_ns[class] < pause_ns)
            continue;
        slowdown->learnt_ns[class] = now_ns;
        step_cost_add(cost, &step->shape, step->ns);
    }
    if (cost->steps <= slowdown->next_fit)
        return;
    step_cost_fit(cost);
    slowdown->next_fit = cost->steps + MIN(cost->steps / 8, FIT_STEPS_MAX);
}

static bool judge(struct slowdown *slowdown, struct excess *ret)
{
    const struct excess *second = &slowdown->cusum.second;
    bool is_faster = second->sum_ns * rule.slack < second->usual_ns;
    enum cusum_result result = cusum_judge(&slowdown->cusum, &rule, ret);

    if (result == CUSUM_USUAL)
        learn(slowdown, is_faster);
    if (result == CUSUM_NEW_NORMAL) {
        memset(&slowdown->cost, 0, sizeof(slowdown->cost));
        slowdown->next_fit = 0;
    }
    slowdown->new_count = 0;
    return result == CUSUM_ALARM;
}

bool slowdown_observe(struct slowdown *slowdown, const struct step_shape *shape, int64_t end_ns,
                      double ns, struct excess *ret)
{
    bool is_alarm = cusum_is_due(&slowdown->cusum, end_ns) && judge(slowdown, ret);

    cusum_add(&slowdown->cusum, end_ns, ns, step_cost_estimate(&slowdown->cost, shape).most_ns);
    if (slowdown->new_count < SLOWDOWN_NEW_STEPS)
        slowdown->new_steps[slowdown->new_count++] = (struct timed_step){ *shape, (float)ns };
    return is_alarm;
}
