/* A rank's steps. */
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
    if (!is_in_order(step.host_start_ns, step.host_launched_ns, step.host_end_ns) ||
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

void npuprof_step_begin(struct npuprof_step *step)
{
    step->host_start_ns = npuprof_enabled() ? monotonic_ns() : 0;
    step->host_launched_ns = step->host_end_ns = 0;
    step->device_start_ns = step->device_launched_ns = step->device_end_ns = 0;
    npuprof_step_record(step);
}

void npuprof_step_end(struct npuprof_step *step)
{
    if (!step->host_start_ns)
        return;
    step->host_end_ns = monotonic_ns();
    npuprof_step_record(step);
}
