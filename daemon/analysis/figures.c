#include "analysis/figures.h"

struct request_values {
    struct values ttft_ms, tpot_ms, frontend_ms, pickup_ms, queue_ms, e2e_ms;
    struct values input_lengths, output_lengths;
};

static bool is_good(const struct request *request, struct limits limits)
{
    bool has_tpot_limit = !isnan(limits.tpot_ms) && request->output_tokens > 1;

    return (isnan(limits.ttft_ms) || request_ttft_ms(request) <= limits.ttft_ms) &&
           (!has_tpot_limit || request_tpot_ms(request) <= limits.tpot_ms);
}

static void count_finished(struct request_figures *figures, const struct request *request,
                           struct limits limits)
{
    figures->input_tokens += count_or_zero(request->input_tokens);
    figures->output_tokens += count_or_zero(request->output_tokens);
    if (is_good(request, limits)) {
        figures->good_requests++;
        figures->good_output_tokens += count_or_zero(request->output_tokens);
    }
}

static void count_unfinished(struct request_figures *figures, const struct request *request,
                             int64_t window_end_ns)
{
    double age_ms = fmax(0, elapsed_ms(request->start_ns, window_end_ns));

    figures->unfinished++;
    figures->oldest_unfinished_ms = fmax(figures->oldest_unfinished_ms, age_ms);
    if (!request_has_tokens(request)) {
        figures->waiting++;
        figures->oldest_waiting_ms = fmax(figures->oldest_waiting_ms, age_ms);
    }
}

static void count_engine_state(struct request_figures *figures, const struct request *request)
{
    figures->preemptions += count_or_zero(request->preemptions);
    figures->preempted_requests += request->preemptions > 0;
    if (request->cached_tokens != COUNT_UNKNOWN && request->input_tokens != COUNT_UNKNOWN) {
        figures->cached_tokens += request->cached_tokens;
        figures->cacheable_tokens += request->input_tokens;
    }
}

static void add_values(struct request_values *values, const struct request *request)
{
    values_add(&values->ttft_ms, request_ttft_ms(request));
    values_add(&values->tpot_ms, request_tpot_ms(request));
    values_add(&values->frontend_ms, request_frontend_ms(request));
    values_add(&values->pickup_ms, request_pickup_ms(request));
    values_add(&values->queue_ms, request_queue_ms(request));
    values_add(&values->e2e_ms, request_e2e_ms(request));
    if (request->outcome == OUTCOME_FINISHED) {
        values_add(&values->input_lengths, count_or_nan(request->input_tokens));
        values_add(&values->output_lengths, count_or_nan(request->output_tokens));
    }
}

bool request_figures_compute(struct request_figures *ret, const struct workload *workload,
                             struct scope scope, struct limits limits)
{
    struct request_values values = { 0 };

    *ret = (struct request_figures){ .oldest_unfinished_ms = NAN, .oldest_waiting_ms = NAN };
    SPOOL_FOREACH (request, &workload->requests) {
        if (!scope_holds(scope, request))
            continue;
        ret->outcomes[request->outcome]++;
        count_engine_state(ret, request);
        if (request->outcome == OUTCOME_FINISHED)
            count_finished(ret, request, limits);
        if (request->outcome != OUTCOME_PARTIAL)
            ret->reasons[request->reason]++;
        else if (request->finished_ns == TIME_UNKNOWN)
            count_unfinished(ret, request, workload->duration_ns);
        if (request_counts_for_latency(request))
            add_values(&values, request);
    }

    bool is_whole = values_finish(&values.ttft_ms, &ret->ttft_ms);
    is_whole &= values_finish(&values.tpot_ms, &ret->tpot_ms);
    is_whole &= values_finish(&values.frontend_ms, &ret->frontend_ms);
    is_whole &= values_finish(&values.pickup_ms, &ret->pickup_ms);
    is_whole &= values_finish(&values.queue_ms, &ret->queue_ms);
    is_whole &= values_finish(&values.e2e_ms, &ret->e2e_ms);
    is_whole &= values_finish(&values.input_lengths, &ret->input_lengths);
    is_whole &= values_finish(&values.output_lengths, &ret->output_lengths);
    return is_whole;
}

static void count_batch(struct batch_figures *figures, const struct batch *batch)
{
    figures->count++;
    pace_tally_add(&figures->pace.tally, &batch->pace);
    tally_add(&figures->kv_usage, batch->kv_usage);
    tally_add(&figures->running, count_or_nan(batch->running));
    tally_add(&figures->waiting, count_or_nan(batch->waiting));
    if (batch->draft_tokens != COUNT_UNKNOWN && batch->accepted_tokens != COUNT_UNKNOWN) {
        figures->draft_tokens += batch->draft_tokens;
        figures->accepted_tokens += batch->accepted_tokens;
    }
}

struct pace_values {
    struct values device_ms, gap_ms, in_flight_ms;
};

static void add_pace(struct pace_values *values, const struct batch *batch)
{
    values_add(&values->device_ms, batch_device_ms(batch));
    values_add(&values->gap_ms, batch_device_gap_ms(batch));
    if (batch_is_overlapped(batch))
        values_add(&values->in_flight_ms, batch_in_flight_ms(batch));
}

bool batch_figures_compute(struct batch_figures *ret, const struct workload *workload,
                           struct scope scope)
{
    struct {
        struct values size, tokens, step_ms;
    } values[BATCH_KIND_COUNT] = { 0 };
    struct pace_values pace = { 0 };
    bool is_whole = true;

    *ret = (struct batch_figures){ 0 };
    SPOOL_FOREACH (batch, &workload->batches) {
        if (!scope_holds(scope, batch))
            continue;
        count_batch(ret, batch);
        add_pace(&pace, batch);
        values_add(&values[batch_kind(batch)].size, (double)batch_size(batch));
        values_add(&values[batch_kind(batch)].tokens, (double)batch_tokens(batch));
        values_add(&values[batch_kind(batch)].step_ms, batch_step_ms(batch));
    }
    for (enum batch_kind kind = 0; kind < BATCH_KIND_COUNT; kind++) {
        is_whole &= values_finish(&values[kind].size, &ret->kinds[kind].size);
        is_whole &= values_finish(&values[kind].tokens, &ret->kinds[kind].tokens);
        is_whole &= values_finish(&values[kind].step_ms, &ret->kinds[kind].step_ms);
    }
    is_whole &= values_finish(&pace.device_ms, &ret->pace.device_ms);
    is_whole &= values_finish(&pace.gap_ms, &ret->pace.gap_ms);
    is_whole &= values_finish(&pace.in_flight_ms, &ret->pace.in_flight_ms);
    return is_whole;
}
