#include "collect/capture/capture.h"

#include <sys/param.h>

#include "base/log.h"
#include "collect/capture/host_facts.h"
#include "collect/capture/kernel_level.h"
#include "collect/capture/notes.h"
#include "proto/clock.h"

static void answer_starter(struct capture *capture)
{
    struct waiter *waiter = TAKE(capture->starter);

    if (waiter)
        waiter->done(waiter, capture);
}

static void answer_everyone(struct capture *capture)
{
    answer_starter(capture);
    for (struct waiter *waiter; (waiter = STAILQ_FIRST(&capture->stoppers));) {
        STAILQ_REMOVE_HEAD(&capture->stoppers, link);
        waiter->done(waiter, capture);
    }
}

/* The consumer carries on; only those who wait for it are let go. */
static void on_disk_late(void *context)
{
    struct capture *capture = context;

    capture->has_outlasted_waiters = true;
    capture_warn(capture, NULL,
                 "the state folder's disk has not answered yet; until it does, events wait in "
                 "memory, and are dropped once that is full");
    answer_everyone(capture);
}

/* Before a waiter is added. */
static void begin_waiting(struct capture *capture)
{
    const struct capture_limits *limits = &capture->shared->limits;

    if (!capture->starter && STAILQ_EMPTY(&capture->stoppers))
        alarm_set(capture->patience, limits->agent_timeout_ns + limits->disk_timeout_ns);
}

static void on_time_limit(void *context)
{
    struct capture *capture = context;
    int64_t longest_ns = capture->shared->limits.max_duration_ns;

    if (capture->opened_ns && (capture->start.duration_ns ?: INT64_MAX) <= longest_ns) {
        capture_stop(capture, "duration", NULL);
        return;
    }
    capture_warn(capture, "time_limit", "the capture ended by itself at max_duration, %.15g s",
                 (double)longest_ns / NS_PER_S);
    capture_stop(capture, "time_limit", NULL);
}

static void note_opening(struct capture *capture, int64_t opened_ns)
{
    int64_t ago_ns = monotonic_ns() - opened_ns,
            longest_ns = capture->shared->limits.max_duration_ns;

    capture->opened_ns = opened_ns;
    capture->opened_unix_ns = clock_ns(CLOCK_REALTIME) - ago_ns;
    alarm_set(capture->time_limit, MIN(capture->start.duration_ns ?: longest_ns, longest_ns) -
                                       MAX(ago_ns - capture->before_ns, 0));
}

static void open_at(struct capture *capture, int64_t opened_ns)
{
    note_opening(capture, opened_ns);
    consumer_enqueue(capture->consumer,
                     &(struct packet){ PACKET_OPEN, .time_ns = capture->opened_ns,
                                       .unix_ns = capture->opened_unix_ns });
}

/* Opens the window, as far in the past as is wished for and held. */
static void open_window(struct capture *capture)
{
    struct recorder *recorder = capture->shared->recorder;
    int64_t wish_ns = capture->start.before_ns ?: (capture->is_snapshot ? INT64_MAX : 0);
    int64_t since_ns = recorder ? recorder_reach(recorder, wish_ns) : monotonic_ns();

    capture->before_ns = wish_ns ? monotonic_ns() - since_ns : 0;
    if (capture->start.start_step) /* the consumer says when that comes */
        alarm_set(capture->time_limit, capture->shared->limits.max_duration_ns);
    else
        open_at(capture, since_ns);
    if (recorder)
        capture->members.sources = recorder_play(recorder, capture->consumer, &capture->selection,
                                                 since_ns, capture->is_snapshot);
    if (wish_ns != INT64_MAX && capture->before_ns < wish_ns)
        capture_warn(capture, "short_buffer",
                     "the recorder held only the last %.1f s; it keeps `recorder` seconds within "
                     "recorder_size, from when it was turned on",
                     (double)capture->before_ns / NS_PER_S);
}

static void begin_recording(struct capture *capture)
{
    struct capture_shared *shared = capture->shared;

    capture->state = CAPTURE_STARTING;
    open_window(capture);
    members_gather(capture);
    capture_note_devices(capture);
    capture_warn_of_start(capture);
    alarm_set(capture->deadline, shared->limits.agent_timeout_ns);
    shared->on_change(shared->context, capture);
}

static void close_file(struct capture *capture)
{
    alarm_cancel(capture->deadline);
    kernel_level_warn(capture);
    members_dismiss(capture);
    if (capture->shared->recorder) /* the agents never stopped */
        capture->stopped_ns = monotonic_ns();
    consumer_enqueue(capture->consumer,
                     &(struct packet){ PACKET_CLOSE, .time_ns = capture->stopped_ns,
                                       .text = capture->stop_reason });
    capture->state = CAPTURE_FINISHING;
}

/* Moves on if what the present state waits for has happened. */
static void advance(struct capture *capture)
{
    if (capture->state == CAPTURE_STARTING && members_have_acknowledged(capture)) {
        alarm_cancel(capture->deadline);
        capture->state = CAPTURE_RECORDING;
    }
    if (capture->state == CAPTURE_RECORDING)
        kernel_level_warn(capture);
    if (capture->state == CAPTURE_STOPPING && members_have_acknowledged(capture))
        close_file(capture);
    if (capture->state != CAPTURE_STARTING && capture->progress.is_created)
        answer_starter(capture);
}

static void on_deadline(void *context)
{
    struct capture *capture = context;

    if (capture->state == CAPTURE_WAITING) {
        begin_recording(capture);
    } else if (capture->state == CAPTURE_STARTING) {
        members_name_latecomers(capture, "start", "it joins when it runs again");
        capture->state = CAPTURE_RECORDING;
    } else {
        members_name_latecomers(capture, "stop", "what it had recorded is kept");
        close_file(capture);
    }
    advance(capture);
}

static void finish(struct capture *capture)
{
    capture->state = CAPTURE_FINISHED;
    store_release(capture->shared->store, capture->id);
    if (capture->progress.failure)
        log_error("session %s: %s", capture->id, capture->progress.error.message);
    else
        log_info("session %s stopped: %s", capture->id, capture->stop_reason);

    answer_everyone(capture);
    capture->shared->on_change(capture->shared->context, capture);
}

static void on_progress(void *context)
{
    struct capture *capture = context;

    capture->progress = consumer_progress(capture->consumer);
    if (capture->progress.is_finished) {
        finish(capture);
        return;
    }
    if (capture->progress.opened_ns && !capture->opened_ns && capture_is_recording(capture))
        note_opening(capture, capture->progress.opened_ns);
    if (capture->progress.stop_wish)
        capture_stop(capture, capture->progress.stop_wish, NULL);
    advance(capture);
}

void capture_start(struct capture *capture, struct waiter *waiter)
{
    int64_t delay_ns = capture->start.delay_ns,
            longest_ns = capture->shared->limits.max_duration_ns;

    log_info("session %s started", capture->id);
    begin_waiting(capture);
    capture->starter = waiter;
    capture->opened_unix_ns = clock_ns(CLOCK_REALTIME) + delay_ns;
    host_facts_post(capture->consumer, &capture->shared->limits);
    if (capture->start.duration_ns > longest_ns)
        capture_warn(capture, NULL,
                     "the duration is over max_duration, so the capture will end at %.15g s",
                     (double)longest_ns / NS_PER_S);
    if (delay_ns)
        alarm_set(capture->deadline, delay_ns);
    else
        begin_recording(capture);
    advance(capture);
}

void capture_snapshot(struct capture *capture, bool is_triggered, struct waiter *waiter)
{
    capture->is_snapshot = true;
    capture->state = CAPTURE_RECORDING;
    host_facts_post(capture->consumer, &capture->shared->limits);
    open_window(capture);
    capture_note_devices(capture);
    capture_stop(capture, is_triggered ? "trigger" : "snapshot", waiter);
    if (is_triggered)
        alarm_cancel(capture->patience);
}

void capture_stop(struct capture *capture, const char *reason, struct waiter *waiter)
{
    if (waiter) {
        begin_waiting(capture);
        STAILQ_INSERT_TAIL(&capture->stoppers, waiter, link);
    }
    if (capture->state >= CAPTURE_STOPPING)
        return;
    capture->state = CAPTURE_STOPPING;
    capture->stop_reason = reason;
    capture->stopped_ns = monotonic_ns();
    members_tell_to_stop(capture);
    alarm_cancel(capture->time_limit);
    alarm_set(capture->deadline, capture->shared->limits.agent_timeout_ns);
    capture->shared->on_change(capture->shared->context, capture);
    advance(capture);
}

void capture_note_acknowledgement(struct capture *capture)
{
    if (capture->state == CAPTURE_STOPPING) /* it may have recorded until now */
        capture->stopped_ns = monotonic_ns();
    advance(capture);
}

void capture_note_departure(struct capture *capture, struct member *member)
{
    members_remove(capture, member);
    advance(capture);
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    if (capture->state != CAPTURE_FINISHED)
        store_release(capture->shared->store, capture->id);
    consumer_free(capture->consumer);
    alarm_free(capture->deadline);
    alarm_free(capture->time_limit);
    alarm_free(capture->patience);
    members_clear(capture);
    json_decref(capture->start.texts);
    json_decref(capture->warnings);
    free(capture->plan.path);
    free(capture);
}

static int make_plan(struct capture *capture, enum session_opener opener, struct error *error)
{
    struct capture_shared *shared = capture->shared;

    capture->selection =
        (struct selection){ capture->has_scope ? &capture->scope : NULL, &capture->start };
    capture->plan = (struct ingest_plan){
        .path = store_hold(shared->store, opener, capture->id),
        .id = capture->id,
        .start = &capture->start,
        .store = shared->store,
        .retention = shared->limits.retention,
        .max_bytes = shared->limits.max_bytes,
        .min_free_bytes = shared->limits.min_free_bytes,
        .calibration = shared->calibration,
    };
    scope_text(capture->selection.scope, capture->plan.opener);
    return capture->plan.path ? 0 : error_no_memory(error);
}

int capture_new(struct capture **ret, struct capture_shared *shared, const struct start *start,
                enum session_opener opener, const struct engine_scope *scope, struct error *error)
{
    AUTO(capture) capture = malloc(sizeof(*capture));

    if (!capture)
        return error_no_memory(error);
    *capture = (struct capture){
        .shared = shared,
        .has_scope = scope,
        .scope = scope ? *scope : (struct engine_scope){ 0 },
        .start = *start,
        .warnings = json_array(),
        .stoppers = STAILQ_HEAD_INITIALIZER(capture->stoppers),
    };
    json_incref(start->texts);
    capture->start.sample_hz = start->sample_hz ?: shared->limits.sample_hz;
    if (start->stack_hz == START_DEFAULT_RATE)
        capture->start.stack_hz = shared->limits.stack_hz;

    int r = make_plan(capture, opener, error);
    r = r ?: alarm_new(&capture->deadline, shared->event, on_deadline, capture, error);
    r = r ?: alarm_new(&capture->time_limit, shared->event, on_time_limit, capture, error);
    r = r ?: alarm_new(&capture->patience, shared->event, on_disk_late, capture, error);
    r = r ?: members_init(capture, error);
    r = r
            ?: consumer_new(&capture->consumer, shared->event, &capture->plan, on_progress, capture,
                            error);
    if (r < 0)
        return r;

    *ret = TAKE(capture);
    return 0;
}
