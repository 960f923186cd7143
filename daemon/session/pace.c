#include "session/pace.h"

#include <math.h>

/* The last kernel, which is often the output layer's, runs after the last launch in any case. */
#define JUST_BEHIND_SHARE 0.1

const char *pace_name(enum pace pace)
{
    return pace == PACE_HOST ? "host" : pace == PACE_DEVICE ? "device" : NULL;
}

struct device_step device_step_of(const struct rank_step *step, int64_t free_ns)
{
    bool has_lag = step->host_launched_ns != UNKNOWN && step->device_launched_ns != UNKNOWN;

    if (step->device_start_ns == UNKNOWN || step->device_end_ns == UNKNOWN)
        return (struct device_step){ 0 };

    int64_t fed_ns = MIN(MAX(step->device_start_ns, step->host_prepared_ns), step->device_end_ns);
    return (struct device_step){
        step->device_start_ns,
        step->device_end_ns,
        fed_ns,
        has_lag ? step->device_launched_ns - step->host_launched_ns : LAG_UNKNOWN,
        free_ns,
        1,
        fed_ns,
        step->device_end_ns,
    };
}

void device_step_merge(struct device_step *step, const struct device_step *other)
{
    if (step->ranks == 0) {
        *step = *other;
    } else if (other->ranks > 0) {
        step->start_ns = MIN(step->start_ns, other->start_ns);
        step->end_ns = MAX(step->end_ns, other->end_ns);
        step->fed_ns = MIN(step->fed_ns, other->fed_ns);
        step->lag_ns = MIN(step->lag_ns, other->lag_ns);
        step->free_ns = MAX(step->free_ns, other->free_ns);
        step->last_fed_ns = MAX(step->last_fed_ns, other->last_fed_ns);
        step->first_end_ns = MIN(step->first_end_ns, other->first_end_ns);
        step->ranks += other->ranks;
    }
}

bool pace_is_just_behind(int64_t lag_ns, int64_t step_ns)
{
    return (double)lag_ns <= JUST_BEHIND_SHARE * (double)step_ns;
}

/* Ranks that end together share collectives, and so all wait for the last to get its inputs. */
static int64_t unfed_ns(const struct device_step *step, const struct step_pace *pace,
                        int64_t begin_ns)
{
    bool are_coupled = pace_is_just_behind(step->end_ns - step->first_end_ns, pace->device_ns);

    return are_coupled ? MAX(step->last_fed_ns - begin_ns, 0) : pace->inputs_ns;
}

struct step_pace pace_judge(const struct device_step *step, const struct device_step *before,
                            int64_t scheduled_ns, bool is_awaited)
{
    if (step->ranks == 0)
        return (struct step_pace){ 0 };

    int64_t free_ns = before->ranks ? MAX(before->end_ns, step->free_ns) : step->start_ns;
    int64_t begin_ns = MAX(step->start_ns, free_ns);
    int64_t wanted_ns = is_awaited ? free_ns : MAX(free_ns, scheduled_ns);
    struct step_pace pace = { .device_ns = MAX(step->end_ns - begin_ns, 0),
                              .inputs_ns = MAX(step->fed_ns - begin_ns, 0),
                              .gap_ns = MAX(step->start_ns - wanted_ns, 0),
                              .is_timed = true,
                              .has_gap = before->ranks > 0 };

    if (step->lag_ns == LAG_UNKNOWN)
        return pace;

    int64_t model_ns = pace.device_ns - pace.inputs_ns;
    bool has_kept_up = pace_is_just_behind(step->lag_ns, model_ns);

    if (has_kept_up)
        pace.launch_ns = model_ns - MAX(step->lag_ns, 0);

    int64_t waited_ns = unfed_ns(step, &pace, begin_ns);
    bool has_starved = pace.gap_ns + waited_ns > pace.device_ns - waited_ns;
    pace.set_by = has_kept_up || has_starved ? PACE_HOST : PACE_DEVICE;
    return pace;
}

void pace_tally_add(struct pace_tally *tally, const struct step_pace *pace)
{
    tally->steps += pace->set_by != PACE_UNKNOWN;
    tally->host_steps += pace->set_by == PACE_HOST;
    count_add(&tally->gap_ns, pace->gap_ns);
    count_add(&tally->device_ns, pace->has_gap ? pace->device_ns : 0);
}

double pace_gap_share(const struct pace_tally *tally)
{
    double whole_ns = (double)tally->gap_ns + (double)tally->device_ns;

    return whole_ns > 0 ? (double)tally->gap_ns / whole_ns : NAN;
}

double pace_host_share(const struct pace_tally *tally)
{
    return tally->steps > 0 ? (double)tally->host_steps / (double)tally->steps : NAN;
}
