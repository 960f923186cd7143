/* Each rank's part in each batch. */
#include "analysis/diagnosis/stages.h"
#include "analysis/rank_step.h"

static bool add_turn(void *context, int64_t process_id, int32_t batch, const struct rank_step *step)
{
    struct deployment *deployment = context;
    ptrdiff_t index = rows_find(&deployment->processes, process_id);

    if (index < 0)
        return true;

    struct engine_process *process = &deployment->processes.items[index];
    struct device_step device = device_step_of(step, TIME_UNKNOWN);
    struct turn turn = { step->host_start_ns,
                         rank_step_launched_ns(step),
                         device.ranks ? device.fed_ns : TIME_UNKNOWN,
                         device.ranks ? device.end_ns : TIME_UNKNOWN,
                         (int32_t)clamp(device.lag_ns, 0, INT32_MAX),
                         batch };

    process->first_step_ns = MIN(process->first_step_ns, turn.start_ns);
    return !batch || turn.launched_ns == TIME_UNKNOWN || spool_push(&process->turns, turn);
}

static int compare_turns(const void *a, const void *b)
{
    const struct turn *left = a, *right = b;

    return ORDER(left->batch, right->batch) ?: ORDER(left->start_ns, right->start_ns);
}

int turns_load(void *context, struct session *session, struct error *error)
{
    struct deployment *deployment = context;
    int r = rank_steps_visit(session, "true", add_turn, deployment, error);

    VECTOR_FOREACH (process, &deployment->processes)
        if (r >= 0 && !spool_sort(&process->turns, compare_turns))
            return error_no_memory(error);
    return r;
}
