/* A group of lanes for each instance. A request is a slice, with its stages inside it. */
#include "analysis/request.h"
#include "output/tracer.h"

enum {
    COLUMN_NAME = REQUEST_COLUMN_COUNT,
    COLUMN_CALLER_ID,
    COLUMN_REASON,
    COLUMN_INSTANCE,
    COLUMN_PREEMPTED,
    COLUMN_IS_PREFILL,
    COLUMN_OTHER_SCHEDULED
};

/* A request that two instances served is drawn as its two legs, with an arrow between them. */
// clang-format off
#define REQUESTS_FROM(table, more, join) \
    "SELECT " REQUEST_COLUMNS ", r.name, r.caller_id, r.finish_reason, i.name, p.time_ns, " more ", " \
    "coalesce(r.arrived_ns, r.first_seen_ns) AS start_ns FROM " table " r " \
    "CROSS JOIN instances i ON i.id = r.instance " join "LEFT JOIN preemption_rows p ON p.request = r.id "

/* A request comes once for each time that it was preempted. */
static const char requests_sql[] =
    REQUESTS_FROM("request_rows", "NULL, NULL", "")
    "WHERE r.id NOT IN (SELECT id FROM leg_rows) AND (?1 IS NULL OR r.instance = ?1) UNION ALL "
    REQUESTS_FROM("leg_rows", "r.is_prefill, other.scheduled_ns",
                  "CROSS JOIN leg_rows other ON other.id = r.id AND other.is_prefill != r.is_prefill ")
    "AND p.time_ns BETWEEN r.first_seen_ns AND coalesce(r.finished_ns, p.time_ns) "
    "WHERE (?1 IS NULL OR r.instance = ?1) ORDER BY 2, 16, start_ns, 1";
// clang-format on

struct group {
    int64_t first_arrow; /* sessions in one trace have the same request ids */
    int64_t instance_id;
    int16_t node;
    int pid; /* 0 before the first */
    struct lane_tracks lanes;

    /* The last request. */
    int64_t request_id;
    struct track track;
};

static void write_stage(struct tracer *tracer, struct track track, const char *name,
                        const char *request_id, struct range slice)
{
    if (slice.from_ns == slice.to_ns || !tracer_cut(tracer, &slice))
        return;
    tracer_slice(tracer, track, "stage", name, slice);
    tracer_text(tracer, "request_id", request_id);
    tracer_end(tracer);
}

static void write_request(struct tracer *tracer, struct track track, sqlite3_stmt *row,
                          const struct request *request, struct range slice)
{
    struct life life = request_life(request, tracer->window_end_ns);
    const char *id = row_text(row, COLUMN_NAME) ?: "";

    tracer_slice(tracer, track, "request", id, slice);
    tracer_text(tracer, "request_id", id);
    tracer_text(tracer, "caller_id", row_text(row, COLUMN_CALLER_ID));
    tracer_text(tracer, "outcome", outcome_names[request->outcome]);
    tracer_text(tracer, "finish_reason", row_text(row, COLUMN_REASON));
    tracer_number(tracer, "input_tokens", count_or_nan(request->input_tokens));
    tracer_number(tracer, "cached_tokens", count_or_nan(request->cached_tokens));
    tracer_number(tracer, "output_tokens", count_or_nan(request->output_tokens));
    tracer_number(tracer, "preemptions", count_or_nan(request->preemptions));
    tracer_number(tracer, "frontend_ms", request_frontend_ms(request));
    tracer_number(tracer, "pickup_ms", request_pickup_ms(request));
    tracer_number(tracer, "queue_ms", request_queue_ms(request));
    tracer_number(tracer, "ttft_ms", request_ttft_ms(request));
    tracer_number(tracer, "tpot_ms", request_tpot_ms(request));
    tracer_number(tracer, "e2e_ms", request_e2e_ms(request));
    tracer_end(tracer);
    write_stage(tracer, track, "frontend", id, (struct range){ life.start_ns, life.pickup_ns });
    write_stage(tracer, track, "pickup", id, (struct range){ life.pickup_ns, life.queue_ns });
    write_stage(tracer, track, "queue", id, (struct range){ life.queue_ns, life.prefill_ns });
    write_stage(tracer, track, "prefill", id, (struct range){ life.prefill_ns, life.decode_ns });
    write_stage(tracer, track, "decode", id, (struct range){ life.decode_ns, life.end_ns });
}

/* From the prefill leg's first step to the decode leg's, if both are in the cut. */
static void write_arrow(struct tracer *tracer, const struct group *group, sqlite3_stmt *row,
                        const struct request *leg)
{
    bool is_prefill = sqlite3_column_int(row, COLUMN_IS_PREFILL);
    int64_t own_ns = leg->scheduled_ns, other_ns = row_time(row, COLUMN_OTHER_SCHEDULED);

    if (!tracer->has_instance && tracer_holds(tracer, own_ns) && tracer_holds(tracer, other_ns) &&
        (is_prefill ? own_ns < other_ns : other_ns < own_ns))
        tracer_flow(tracer, group->track, "handover", group->first_arrow + (uint32_t)leg->id,
                    own_ns, is_prefill);
}

/* False without memory. */
static bool write_row(struct tracer *tracer, struct group *group, sqlite3_stmt *row)
{
    struct request request = request_read(row);
    struct life life = request_life(&request, tracer->window_end_ns);
    struct range slice = { life.start_ns, life.end_ns };
    int64_t preempted_ns = row_time(row, COLUMN_PREEMPTED);
    bool is_new_group =
        !group->pid || group->instance_id != request.instance_id || group->node != request.node;
    bool is_new = is_new_group || group->request_id != request.id;

    if (!tracer_cut(tracer, &slice))
        return true;
    if (is_new_group) {
        lane_tracks_clear(&group->lanes);
        group->instance_id = request.instance_id;
        group->node = request.node;
        group->pid = tracer_add_process(tracer, request.node, 0, "%s: requests",
                                        row_text(row, COLUMN_INSTANCE) ?: "");
    }
    if (is_new) {
        if (!tracer_place(tracer, &group->lanes, group->pid, "lane", slice, &group->track))
            return false;
        group->request_id = request.id;
        write_request(tracer, group->track, row, &request, slice);
        write_arrow(tracer, group, row, &request);
    }
    if (tracer_holds(tracer, preempted_ns)) {
        tracer_instant(tracer, group->track, "stage", "preempted", preempted_ns);
        tracer_text(tracer, "request_id", row_text(row, COLUMN_NAME));
        tracer_end(tracer);
    }
    return true;
}

int trace_requests(struct tracer *tracer, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    struct group group = { (int64_t)tracer->next_id << 32 };

    if (!tracer_has_layer(tracer, "requests"))
        return 0;

    int r = tracer_prepare(tracer, &row, requests_sql, error);
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0)
        if (!write_row(tracer, &group, row))
            r = error_no_memory(error);
    lane_tracks_clear(&group.lanes);
    return r;
}
