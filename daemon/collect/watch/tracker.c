#include "collect/watch/tracker.h"

#include <math.h>
#include <sys/param.h>

#include "base/params.h"
#include "base/text.h"
#include "collect/watch/request_table.h"
#include "collect/watch/tracked_instance.h"
#include "proto/clock.h"
#include "session/record/cursor.h"
#include "session/record/decode.h"

#define STALL_FOLLOWED_NS (600 * NS_PER_S)
#define PACE_PERIOD_NS (20 * NS_PER_MS)

static void settle_paces(struct tracked_instance *instance, int64_t now_ns)
{
    if (now_ns < instance->next_settling_ns)
        return;
    instance->next_settling_ns = now_ns + PACE_PERIOD_NS;
    traffic_advance(&instance->traffic, instance->traffic.totals, now_ns);
    replicas_settle(&instance->replicas, now_ns - SETTLING_NS, &instance->traffic);
}

void tracker_settle(struct tracker *tracker, int64_t now_ns)
{
    struct tracked_instance *instance;

    LIST_FOREACH (instance, &tracker->instances, link)
        settle_paces(instance, now_ns);
    if (tracker->requests)
        request_table_settle(tracker->requests, now_ns);
}

static enum cause find_hold(const struct tracked_process *process, const struct record_batch *batch,
                            const struct step_shape *shape, enum hold held_by)
{
    struct batch_fill fill = {
        MAX(batch->running == RECORD_UNKNOWN ? 0 : batch->running, batch->header.argument),
        shape->measures[STEP_PREFILL_TOKENS] + shape->measures[STEP_DECODE_TOKENS], batch->kv_usage,
        batch->waiting == 0, held_by
    };

    return cause_of_hold(&fill, process->sequence_limit, process->token_budget);
}

static void track_batch(struct tracked_process *process, const struct record_batch *batch,
                        struct request_ref *ref, int64_t now_ns)
{
    struct cursor rest = cursor_after(&batch->header, sizeof(*batch));
    const struct record_member *member;
    struct batch_reading reading = { ref->time_ns };

    for (uint32_t i = 0; i < batch->header.argument && (member = take_member(&rest, ref)); i++) {
        step_shape_add(&reading.shape, member->is_prefill, member->tokens,
                       member->sequence_length == RECORD_UNKNOWN ? member->tokens
                                                                 : member->sequence_length);
        reading.has_earlier_member =
            request_table_join_batch(process, ref, member, reading.has_earlier_member, now_ns);
    }
    reading.hold = find_hold(process, batch, &reading.shape, take_hold(&rest));
    process->only_fronts = false;
    traffic_add_batch(&process->instance->traffic, batch);
    replicas_begin_batch(&process->instance->replicas, &process->member, batch, &reading,
                         &process->instance->traffic);
    process->instance->expected_step_ns =
        watch_step_begin(&process->tracker->watch, &process->instance->watched, &process->steps,
                         batch->handle, ref->time_ns, &reading.shape);
}

static void track_batch_end(struct tracked_process *process, const struct record_batch_end *end,
                            int64_t time_ns)
{
    struct tracked_instance *instance = process->instance;

    watch_step_end(&process->tracker->watch, &instance->watched, process->steps, process->label,
                   end->handle, time_ns, process->member.launch);
    replicas_end_batch(&instance->replicas, &process->member, end->handle, time_ns,
                       &instance->traffic);
}

static void track_step(struct tracked_process *process, const struct record *record, int64_t now_ns)
{
    struct rank_step step;

    if (decode_rank_step(record, process->clock_offset_ns, &step))
        replicas_add_step(&process->instance->replicas, &process->member, &step, now_ns);
}

static void track_pause(struct tracked_process *process, const struct record_span *span)
{
    uint32_t name = span->header.argument;
    uint64_t start_ns = span->start - (uint64_t)process->clock_offset_ns;
    uint64_t end_ns = span->end - (uint64_t)process->clock_offset_ns;

    if (name && (name == process->gc_name || name == process->compile_name) && start_ns < end_ns &&
        end_ns <= INT64_MAX / 2)
        replicas_add_pause(&process->instance->replicas, &process->member,
                           (struct pause){ (int64_t)start_ns, (int64_t)end_ns,
                                           name == process->gc_name ? LOSS_GC : LOSS_COMPILE });
}

static void track(struct tracked_process *process, const struct record *record, int64_t now_ns)
{
    const struct record_stamp *stamp = (const void *)(record + 1);
    uint64_t time_ns = stamp->time - (uint64_t)process->clock_offset_ns;
    struct request_ref ref = { .source = (intptr_t)process,
                               .source_joined_ns = process->connected_ns,
                               .time_ns = (int64_t)time_ns };

    if (time_ns == 0 || time_ns > INT64_MAX / 2)
        return;
    if (record_kind(record) == RECORD_REQUEST) {
        request_table_update(process, record, &ref, now_ns);
        return;
    }
    process->instance->progress_ns = ref.time_ns;
    if (record_kind(record) == RECORD_TOKENS)
        request_table_add_tokens(process, record, &ref, now_ns);
    else if (record_kind(record) == RECORD_BATCH)
        track_batch(process, (const void *)record, &ref, now_ns);
    else
        track_batch_end(process, (const void *)record, ref.time_ns);
}

static struct tracked_instance *find_instance(const struct tracked_process *process)
{
    struct tracked_instance *instance;

    LIST_FOREACH (instance, &process->tracker->instances, link)
        if (instance->key == process->instance_key)
            return instance;
    return NULL;
}

/* NULL without memory. */
static struct tracked_instance *add_instance(const struct tracked_process *process)
{
    struct tracker *tracker = process->tracker;
    AUTO_FREE struct tracked_instance *instance = calloc(1, sizeof(*instance));

    if (instance && !tracker->requests)
        tracker->requests = request_table_new();
    if (!instance || !tracker->requests)
        return NULL;
    instance->key = process->instance_key;
    instance->since_ns = process->since_ns;
    LIST_INSERT_HEAD(&tracker->instances, instance, link);
    return TAKE(instance);
}

void tracker_note_name(struct tracked_process *process, const char *name)
{
    process->names++;
    process->gc_name = text_equal(name, "gc") ? process->names : process->gc_name;
    process->compile_name = text_equal(name, "compile") ? process->names : process->compile_name;
}

static double stated_limit(const json_t *facts, const struct limit_settings *settings)
{
    struct limit tightest = { NAN };

    for (; settings->name; settings++) {
        char key[CATALOG_KEY_MAX + 1];

        snprintf(key, sizeof(key), "setting.%s", settings->name);
        limit_tighten(&tightest, settings, params_text(facts, key, NULL));
    }
    return tightest.value;
}

void tracker_note_facts(struct tracked_process *process, const json_t *facts)
{
    const char *role = params_text(facts, "role", "");

    process->only_fronts =
        strstr(role, "front") && !strstr(role, "scheduler") && !strstr(role, "worker");
    process->sequence_limit = stated_limit(facts, sequence_limits);
    process->token_budget = stated_limit(facts, token_budgets);
}

void tracker_add_segment(struct tracked_process *process, const char *model,
                         const struct segment *segment, int64_t now_ns)
{
    size_t offset = 0;

    tracker_settle(process->tracker, now_ns);
    if (process->instance && process->instance->key != process->instance_key)
        tracker_remove(process);
    if (!process->instance) {
        process->instance = find_instance(process) ?: add_instance(process);
        if (!process->instance)
            return;
        process->instance->processes++;
    }
    traffic_advance(&process->instance->traffic,
                    models_find(&process->tracker->models, model, now_ns), now_ns);
    process->instance->watched.name = process->instance->traffic.totals->name;
    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));)
        if (decode_is_ordered(record))
            track(process, record, now_ns);
        else if (record_kind(record) == RECORD_STEP)
            track_step(process, record, now_ns);
        else if (record_kind(record) == RECORD_SPAN && !process->only_fronts)
            track_pause(process, (const void *)record);
}

void tracker_remove(struct tracked_process *process)
{
    if (process->has_requests)
        request_table_forget(process->tracker->requests, process);
    process->has_requests = false;
    free(TAKE(process->steps));
    process->member =
        (struct replica_member){ process->member.dp_rank, process->member.has_pipeline };

    struct tracked_instance *instance = TAKE(process->instance);
    if (!instance || --instance->processes > 0)
        return;
    watch_settle(&process->tracker->watch, &instance->watched, INT64_MAX);
    replicas_settle(&instance->replicas, INT64_MAX, &instance->traffic);
    replicas_clear(&instance->replicas);
    LIST_REMOVE(instance, link);
    free(instance);
    if (LIST_EMPTY(&process->tracker->instances))
        free(TAKE(process->tracker->requests));
}

/* One that goes on is told again each time that it has doubled. */
static void find_stall(struct tracker *tracker, struct tracked_instance *instance, int64_t now_ns)
{
    int64_t patience_ns = watch_patience_ns(&tracker->watch, instance->expected_step_ns);
    struct stall *stall = &instance->stall;
    const struct tracked_process *reporter = NULL;

    if (stall->progress_ns != instance->progress_ns || now_ns - stall->began_ns > STALL_FOLLOWED_NS)
        *stall = (struct stall){ instance->progress_ns };
    if (now_ns - MAX(instance->progress_ns, instance->backlog_ns) <= patience_ns ||
        now_ns < stall->next_ns || !(stall->began_ns || instance->watched.in_flight))
        return;

    int64_t began_ns = stall->began_ns ?: now_ns - patience_ns;
    unsigned waiting = request_table_write_off(tracker->requests, instance, now_ns - patience_ns,
                                               began_ns, &reporter);
    if (!reporter) {
        *stall = (struct stall){ instance->progress_ns };
        return;
    }
    *stall = (struct stall){ instance->progress_ns, began_ns, 2 * now_ns - began_ns, waiting };
    watch_stall(&tracker->watch, &instance->watched, reporter->label, began_ns, now_ns, waiting);
}

void tracker_look_for_trouble(struct tracker *tracker, int64_t now_ns)
{
    struct tracked_instance *instance;

    tracker_settle(tracker, now_ns);
    LIST_FOREACH (instance, &tracker->instances, link) {
        watch_settle(&tracker->watch, &instance->watched, now_ns - 2 * SETTLING_NS);
        find_stall(tracker, instance, now_ns);
    }
}

void tracker_note_backlog(struct tracked_process *process, int64_t now_ns)
{
    if (process->instance)
        process->instance->backlog_ns = now_ns;
}

/* Many a hang ends with a death. */
void tracker_note_departure(struct tracked_process *process, int64_t now_ns)
{
    const struct tracked_instance *instance = process->instance;

    if (!instance)
        return;

    bool is_stalled = instance->stall.progress_ns == instance->progress_ns;
    watch_departure(&process->tracker->watch, &instance->watched, process->label, now_ns,
                    instance->watched.in_flight + (is_stalled ? instance->stall.waiting : 0));
}

json_t *tracker_describe(const struct tracked_process *process, int64_t now_ns)
{
    const struct tracked_instance *instance = find_instance(process);

    tracker_settle(process->tracker, now_ns);
    return instance ? traffic_describe(&instance->traffic, instance->since_ns, now_ns)
                    : traffic_describe(NULL, process->since_ns, now_ns);
}
