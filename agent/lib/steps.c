/* A rank's steps. */
#include <errno.h>

#include "device.h"
#include "producer.h"

/* Those that are 0 are unknown. */
static bool is_in_order(uint64_t first, uint64_t second, uint64_t third)
{
    return (!second || first <= second) && (!third || (second ?: first) <= third);
}

void npuprof_step_record(const struct npuprof_step *given)
{
    struct npuprof_step step = NPUPROF_STEP_INIT;

    READ_SIZED(&step, given);

    struct producer *producer = step.host_start_ns ? producer_get(true) : NULL;
    if (!producer)
        return;
    if (!is_in_order(step.host_start_ns, step.host_prepared_ns,
                     step.host_launched_ns ?: step.host_end_ns) ||
        !is_in_order(step.host_start_ns, step.host_launched_ns, step.host_end_ns) ||
        !is_in_order(step.device_start_ns, step.device_launched_ns, step.device_end_ns)) {
        producer_drop(producer, AGENT_DROP_INVALID);
        return;
    }

    struct record_step *record = producer_reserve(producer, sizeof(*record));
    if (!record)
        return;
    *record = (struct record_step){
        .header = record_header(RECORD_STEP, sizeof(*record), step.padded_tokens),
        .host_start = step.host_start_ns,
        .host_prepared = step.host_prepared_ns,
        .host_launched = step.host_launched_ns,
        .host_end = step.host_end_ns,
        .device_start = step.device_start_ns,
        .device_launched = step.device_launched_ns,
        .device_end = step.device_end_ns,
        .engine_step = step.engine_step,
        .graph_mode = step.graph_mode,
        .is_dummy = step.is_dummy,
    };
    producer_publish(producer, sizeof(*record));
}

/* One that began in an earlier window has missed calls since, and its times would be wrong. */
static bool is_under_way(const struct npuprof_step *step)
{
    return step->host_start_ns && !step->host_end_ns &&
           link_has_listened_since(step->host_start_ns);
}

void npuprof_step_begin(struct npuprof_step *step)
{
    if (step->host_start_ns && !step->host_end_ns)
        device_end_step(step);
    step->host_start_ns = step->host_prepared_ns = step->host_launched_ns = step->host_end_ns = 0;
    step->device_start_ns = step->device_launched_ns = step->device_end_ns = 0;
    if (!npuprof_enabled())
        return;

    int saved_errno = errno;
    step->host_start_ns = monotonic_ns();
    npuprof_step_record(step);
    device_begin_step(step);
    errno = saved_errno;
}

void npuprof_step_prepared(struct npuprof_step *step)
{
    if (!step->host_prepared_ns && !step->host_launched_ns && is_under_way(step))
        step->host_prepared_ns = monotonic_ns();
}

void npuprof_step_launched(struct npuprof_step *step)
{
    if (step->host_launched_ns || !is_under_way(step))
        return;

    int saved_errno = errno;
    step->host_launched_ns = monotonic_ns();
    device_note_launch(step);
    errno = saved_errno;
}

void npuprof_step_end(struct npuprof_step *step)
{
    if (!step->host_start_ns || step->host_end_ns)
        return;

    int saved_errno = errno;
    if (is_under_way(step)) {
        step->host_end_ns = monotonic_ns();
        npuprof_step_record(step);
    }
    device_end_step(step);
    step->host_start_ns = step->host_end_ns ? step->host_start_ns : 0;
    errno = saved_errno;
}
