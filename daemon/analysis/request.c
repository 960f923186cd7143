#include "analysis/request.h"

#include "base/text.h"

static enum outcome parse_outcome(const char *name)
{
    for (enum outcome outcome = 0; name && outcome < OUTCOME_COUNT; outcome++)
        if (text_equal(name, outcome_names[outcome]))
            return outcome;
    return OUTCOME_PARTIAL;
}

struct request request_read(sqlite3_stmt *row)
{
    struct request request = {
        .id = sqlite3_column_int64(row, 0),
        .instance_id = sqlite3_column_int64(row, 1),
        .arrived_ns = row_time(row, 2),
        .scheduled_ns = row_time(row, 3),
        .first_token_ns = row_time(row, 4),
        .last_token_ns = row_time(row, 5),
        .finished_ns = row_time(row, 6),
        .input_tokens = row_count(row, 8),
        .output_tokens = row_count(row, 9),
        .cached_tokens = row_count(row, 10),
        .preemptions = row_count(row, 11),
        .logged_steps = row_count(row, 12),
        .outcome = parse_outcome(row_text(row, 13)),
        .is_unordered = sqlite3_column_int(row, 14),
        .node = row_node(row, 15),
        .submitted_ns = row_time(row, 16),
        .queued_ns = row_time(row, 17),
    };

    request.start_ns = time_or(request.arrived_ns, time_or(row_time(row, 7), 0));
    return request;
}

bool request_is_completed(const struct request *request, const char *reason)
{
    if (request->outcome != OUTCOME_PARTIAL)
        return request->outcome == OUTCOME_FINISHED;
    return request->finished_ns != TIME_UNKNOWN &&
           outcome_of_reason(strview_of(reason ?: "")) == OUTCOME_FINISHED;
}

struct life request_life(const struct request *request, int64_t window_end_ns)
{
    int64_t start_ns = request->start_ns;
    int64_t end_ns = clamp(time_or(request->finished_ns, window_end_ns), start_ns, TIME_MAX);
    bool has_tokens = request_has_tokens(request);
    bool has_arrival = time_or(request->arrived_ns, request->queued_ns) != TIME_UNKNOWN;
    int64_t decode_ns = time_or(request->first_token_ns, has_tokens ? start_ns : end_ns);
    int64_t prefill_ns =
        time_or(request->scheduled_ns, has_arrival && !has_tokens ? end_ns : start_ns);

    decode_ns = clamp(decode_ns, start_ns, end_ns);
    prefill_ns = clamp(prefill_ns, start_ns, decode_ns);

    int64_t pickup_ns = clamp(request->submitted_ns, start_ns, prefill_ns);
    int64_t queue_ns = clamp(request->queued_ns, pickup_ns, prefill_ns);
    return (struct life){ start_ns, pickup_ns, queue_ns, prefill_ns, decode_ns, end_ns };
}
