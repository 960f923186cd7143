#include "capture/capture.h"

#include <stdarg.h>
#include <sys/param.h>

#include "agent/npuprof.h"
#include "base/log.h"
#include "base/params.h"
#include "base/text.h"
#include "capture/host.h"
#include "proto/clock.h"

/* A thread that does nothing but record fills a default ring in about 4 ms. */
#define ROUND_INTERVAL_NS (2 * NS_PER_MS)
#define HEARTBEAT_NS (100 * NS_PER_MS)
#define SOURCES_MAX 16384
#define MARKS_MAX 1000
#define REPLY_WARNINGS_MAX 64

void capture_warn(struct capture *capture, const char *code, const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    text_repair(message, strlen(message));

    if (capture->starter && json_array_size(capture->warnings) < REPLY_WARNINGS_MAX)
        json_array_append_new(capture->warnings, json_string(message));
    if (code && capture->state < CAPTURE_FINISHING && !scribe_is_swamped(capture->scribe))
        scribe_post(capture->scribe,
                    &(struct parcel){ PARCEL_WARNING, .text = code, .detail = message });
}

static void post_round(struct capture *capture, int64_t began_ns)
{
    capture->round_ns = began_ns;
    scribe_post(capture->scribe,
                &(struct parcel){ PARCEL_ROUND, .time_ns = began_ns, .ended = clock_pair_now() });
}

static void run_round(void *context)
{
    struct capture *capture = context;
    int64_t began_ns = monotonic_ns();
    struct member *member;

    TAILQ_FOREACH (member, &capture->members, link)
        if (member_drain(member))
            capture->rounds_owed = 2;
    if (capture->rounds_owed || began_ns - capture->round_ns >= HEARTBEAT_NS)
        post_round(capture, began_ns);
    capture->rounds_owed -= capture->rounds_owed > 0;
    alarm_set(capture->round, capture->member_count ? ROUND_INTERVAL_NS : HEARTBEAT_NS);
}

static bool is_in_scope(const struct scope *scope, const struct peer *peer)
{
    const char *copy_id = peer_fact(peer, "instance_id", NULL);

    return peer->credentials.uid == scope->uid &&
           text_equal(peer_fact(peer, "instance", ""), scope->instance) &&
           (!copy_id || !scope->instance_id[0] || text_equal(copy_id, scope->instance_id));
}

static bool is_wanted(const struct capture *capture, const struct peer *peer)
{
    if (capture->has_scope)
        return is_in_scope(&capture->scope, peer);
    return !json_array_size(json_object_get(capture->params, "instances")) ||
           params_has_item(capture->params, "instances", peer_fact(peer, "instance", "")) ||
           params_has_item(capture->params, "instances", peer_fact(peer, "instance_id", ""));
}

bool capture_offer(struct capture *capture, struct peer *peer)
{
    uint32_t detail =
        params_flag(capture->params, "worker_spans", false) ? NPUPROF_DETAIL_WORKER_SPANS : 0;

    if (!capture_is_recording(capture) || peer->member || !is_wanted(capture, peer))
        return false;
    if (capture->sources == SOURCES_MAX || scribe_is_swamped(capture->scribe)) {
        capture_warn(capture, "too_many_processes",
                     "more than %d processes joined; the later ones are left out", SOURCES_MAX);
        return false;
    }

    struct member *member = member_new(capture, capture->scribe, peer, capture->sources, detail);
    if (!member)
        return false;
    capture->sources++;
    capture->member_count++;
    TAILQ_INSERT_TAIL(&capture->members, member, link);
    member_set_device(member, sampler_device_of(capture->stage->sampler, peer->credentials.pid));
    alarm_set_at_latest(capture->round, ROUND_INTERVAL_NS);
    return true;
}

static void remove_member(struct capture *capture, struct member *member)
{
    TAILQ_REMOVE(&capture->members, member, link);
    capture->member_count--;
    capture->rounds_owed = 2;
    member_free(member);
}

static bool all_have_acknowledged(const struct capture *capture)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members, link)
        if (!member->peer->has_acknowledged)
            return false;
    return true;
}

static void name_latecomers(struct capture *capture, const char *action, const char *consequence)
{
    char label[PEER_LABEL_SIZE];
    struct member *member;

    TAILQ_FOREACH (member, &capture->members, link)
        if (!member->peer->has_acknowledged)
            capture_warn(capture, "agent_late", "%s did not answer the %s within %jd ms; %s",
                         peer_label(member->peer, label), action,
                         (intmax_t)(capture->stage->limits.agent_timeout_ns / NS_PER_MS),
                         consequence);
}

/* The summary finds these for itself, so they go only into the start's reply. */
static void warn_about_agents(struct capture *capture)
{
    char label[PEER_LABEL_SIZE];
    struct member *member;
    const char *key;
    json_t *value;

    if (!capture->member_count)
        capture_warn(capture, NULL,
                     "no agent is connected%s, so only counters are recorded; is the npuprof "
                     "package on the engine's PYTHONPATH, and NPUPROF_SOCKET right?",
                     json_object_get(capture->params, "instances") ? " for those instances" : "");
    TAILQ_FOREACH (member, &capture->members, link)
        json_object_foreach (member->peer->facts, key, value)
            if (text_after(key, "warning."))
                capture_warn(capture, NULL, "%s: %s", peer_label(member->peer, label),
                             json_string_value(value));
}

static void warn_about_instances(struct capture *capture)
{
    json_t *names = json_object_get(capture->params, "instances"), *name;
    size_t i;

    json_array_foreach (names, i, name) {
        const char *wanted = json_string_value(name);
        bool is_present = false;
        struct member *member;

        TAILQ_FOREACH (member, &capture->members, link)
            is_present |= text_equal(peer_fact(member->peer, "instance", ""), wanted) ||
                          text_equal(peer_fact(member->peer, "instance_id", ""), wanted);
        if (!is_present)
            capture_warn(
                capture, "unknown_instance",
                "no agent of instance '%s' was connected at the start; GET /agents lists them",
                wanted);
    }
}

static void answer_starter(struct capture *capture)
{
    struct waiter *waiter = TAKE(capture->starter);

    if (waiter)
        waiter->done(waiter, capture);
}

static void on_time_limit(void *context)
{
    struct capture *capture = context;
    int64_t longest_ns = capture->stage->limits.max_duration_ns;

    if (capture->opened_ns && params_ns(capture->params, "duration", INT64_MAX) <= longest_ns) {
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
            longest_ns = capture->stage->limits.max_duration_ns;

    capture->opened_ns = opened_ns;
    capture->opened_unix_ns = clock_ns(CLOCK_REALTIME) - ago_ns;
    alarm_set(capture->time_limit,
              MIN(params_ns(capture->params, "duration", longest_ns), longest_ns) - MAX(ago_ns, 0));
}

static void begin_recording(struct capture *capture)
{
    struct stage *stage = capture->stage;
    const char *refusal = listener_refusal(stage->listener),
               *problem = sampler_problem(stage->sampler);
    struct peer *peer;

    capture->state = CAPTURE_STARTING;
    if (params_integer(capture->params, "start_step",
                       0)) { /* the scribe sees that step, and says */
        alarm_set(capture->time_limit, stage->limits.max_duration_ns);
    } else {
        note_opening(capture, monotonic_ns());
        scribe_post(capture->scribe, &(struct parcel){ PARCEL_OPEN, .time_ns = capture->opened_ns,
                                                       .unix_ns = capture->opened_unix_ns });
    }
    TAILQ_FOREACH (peer, listener_peers(stage->listener), link)
        if (peer->tap) {
            peer_read_facts(peer);
            capture_offer(capture, peer);
        }
    capture_note_devices(capture);
    warn_about_agents(capture);
    warn_about_instances(capture);
    if (refusal)
        capture_warn(capture, "agent_refused", "%s", refusal);
    if (problem)
        capture_warn(capture, NULL, "%s", problem);
    alarm_set_at_latest(capture->round, HEARTBEAT_NS);
    alarm_set(capture->deadline, stage->limits.agent_timeout_ns);
    stage->on_change(stage->context, capture);
}

static void close_file(struct capture *capture)
{
    int64_t began_ns = monotonic_ns();

    alarm_cancel(capture->deadline);
    alarm_cancel(capture->round);
    for (struct member *member = TAILQ_FIRST(&capture->members), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        remove_member(capture, member);
    }
    post_round(capture, began_ns);
    scribe_post(capture->scribe, &(struct parcel){ PARCEL_CLOSE, .time_ns = capture->stopped_ns,
                                                   .text = capture->stop_reason });
    capture->state = CAPTURE_FINISHING;
}

/* Moves on if what the present state waits for has happened. */
static void advance(struct capture *capture)
{
    if (capture->state == CAPTURE_STARTING && all_have_acknowledged(capture)) {
        alarm_cancel(capture->deadline);
        capture->state = CAPTURE_RECORDING;
    }
    if (capture->state == CAPTURE_STOPPING && all_have_acknowledged(capture))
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
        name_latecomers(capture, "start", "it joins when it runs again");
        capture->state = CAPTURE_RECORDING;
    } else {
        name_latecomers(capture, "stop", "what it had recorded is kept");
        close_file(capture);
    }
    advance(capture);
}

static void finish(struct capture *capture)
{
    capture->state = CAPTURE_FINISHED;
    shelf_release(capture->stage->shelf, capture->id);
    if (capture->progress.failure)
        log_error("session %s: %s", capture->id, capture->progress.error.message);
    else
        log_info("session %s stopped: %s", capture->id, capture->stop_reason);

    answer_starter(capture);
    for (struct waiter *waiter; (waiter = STAILQ_FIRST(&capture->stoppers));) {
        STAILQ_REMOVE_HEAD(&capture->stoppers, link);
        waiter->done(waiter, capture);
    }
    capture->stage->on_change(capture->stage->context, capture);
}

static void on_progress(void *context)
{
    struct capture *capture = context;

    capture->progress = scribe_progress(capture->scribe);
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
    int64_t delay_ns = params_ns(capture->params, "delay", 0),
            longest_ns = capture->stage->limits.max_duration_ns;

    log_info("session %s started", capture->id);
    capture->starter = waiter;
    capture->opened_unix_ns = clock_ns(CLOCK_REALTIME) + delay_ns;
    host_describe(capture->scribe);
    if (params_ns(capture->params, "duration", 0) > longest_ns)
        capture_warn(capture, NULL,
                     "the duration is over max_duration, so the capture will end at %.15g s",
                     (double)longest_ns / NS_PER_S);
    if (delay_ns)
        alarm_set(capture->deadline, delay_ns);
    else
        begin_recording(capture);
    advance(capture);
}

void capture_stop(struct capture *capture, const char *reason, struct waiter *waiter)
{
    struct member *member;

    if (waiter)
        STAILQ_INSERT_TAIL(&capture->stoppers, waiter, link);
    if (capture->state >= CAPTURE_STOPPING)
        return;
    capture->state = CAPTURE_STOPPING;
    capture->stop_reason = reason;
    capture->stopped_ns = monotonic_ns();
    TAILQ_FOREACH (member, &capture->members, link)
        peer_set_window(member->peer, false, 0);
    alarm_cancel(capture->time_limit);
    alarm_set(capture->deadline, capture->stage->limits.agent_timeout_ns);
    capture->stage->on_change(capture->stage->context, capture);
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
    if (capture_is_recording(capture))
        scribe_post(capture->scribe,
                    &(struct parcel){ PARCEL_LEAVE, member->source, monotonic_ns() });
    remove_member(capture, member);
    advance(capture);
}

static bool has_pid(const struct capture *capture, pid_t pid)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members, link)
        if (member->peer->credentials.pid == pid)
            return true;
    return false;
}

void capture_note_samples(struct capture *capture, const struct sample *samples, size_t count)
{
    AUTO_VECTOR VECTOR(struct sample) own = { 0 };
    bool is_own = true;

    if (!capture_is_recording(capture) || scribe_is_swamped(capture->scribe) ||
        !vector_reserve(&own, count))
        return;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || samples[i].pid != samples[i - 1].pid)
            is_own = !samples[i].pid || has_pid(capture, samples[i].pid);
        if (is_own)
            own.items[own.count++] = samples[i];
    }
    if (own.count)
        scribe_post(capture->scribe, &(struct parcel){ PARCEL_SAMPLES, .data = own.items,
                                                       .size = own.count * sizeof(*samples) });
}

void capture_note_devices(struct capture *capture)
{
    struct member *member;

    if (!capture_is_recording(capture) || scribe_is_swamped(capture->scribe))
        return;
    host_describe_devices(capture->scribe, capture->stage->sampler);
    TAILQ_FOREACH (member, &capture->members, link)
        member_set_device(
            member, sampler_device_of(capture->stage->sampler, member->peer->credentials.pid));
}

static double elapsed_s(const struct capture *capture, int64_t now_ns)
{
    return capture->opened_ns
               ? (double)((capture->stopped_ns ?: now_ns) - capture->opened_ns) / NS_PER_S
               : 0;
}

int capture_mark(struct capture *capture, const char *name, json_t **ret, struct error *error)
{
    int64_t now_ns = monotonic_ns();

    if (capture->marks == MARKS_MAX)
        return error_set(error, -EBUSY, "too_many_marks",
                         "a session takes %d marks; start a new one", MARKS_MAX);
    capture->marks++;
    scribe_post(capture->scribe, &(struct parcel){ PARCEL_MARK, .time_ns = now_ns, .text = name });
    *ret = json_pack("{s:{s:s}, s:{s:s, s:f}}", "session", "id", capture->id, "mark", "name", name,
                     "time_s", elapsed_s(capture, now_ns));
    return 0;
}

json_t *capture_describe(const struct capture *capture)
{
    json_t *labels = json_object_get(capture->params, "labels");
    char started_at[RFC3339_SIZE];

    return json_pack("{s:s, s:s?, s:s, s:s, s:f, s:o, s:s?}", "id", capture->id, "name",
                     params_text(capture->params, "name", NULL), "state", "recording", "started_at",
                     text_rfc3339(started_at, capture->opened_unix_ns), "duration_s",
                     elapsed_s(capture, monotonic_ns()), "labels",
                     labels ? json_deep_copy(labels) : json_object(), "opened_by",
                     capture->has_scope ? capture->scope.instance : NULL);
}

void capture_free(struct capture *capture)
{
    if (!capture)
        return;
    if (capture->state != CAPTURE_FINISHED)
        shelf_release(capture->stage->shelf, capture->id);
    scribe_free(capture->scribe);
    alarm_free(capture->deadline);
    alarm_free(capture->time_limit);
    alarm_free(capture->round);
    json_decref(capture->params);
    json_decref(capture->warnings);
    json_decref(capture->plan.params);
    free(capture->plan.path);
    free(capture);
}

static int make_plan(struct capture *capture, const json_t *params, struct error *error)
{
    struct stage *stage = capture->stage;

    capture->params = json_deep_copy(params);
    json_object_set_new(capture->params, "sample_hz",
                        json_integer(params_integer(params, "sample_hz", stage->limits.sample_hz)));
    capture->plan = (struct transcript_plan){
        .path = shelf_hold(stage->shelf, capture->id),
        .id = capture->id,
        .params = json_deep_copy(capture->params), /* the scribe's own */
        .max_bytes = stage->limits.max_bytes,
        .min_free_bytes = stage->limits.min_free_bytes,
        .calibration = stage->calibration,
    };
    return capture->plan.path && capture->plan.params ? 0 : error_no_memory(error);
}

int capture_new(struct capture **ret, struct stage *stage, const json_t *params,
                const struct scope *scope, struct error *error)
{
    AUTO(capture) capture = malloc(sizeof(*capture));

    if (!capture)
        return error_no_memory(error);
    *capture = (struct capture){
        .stage = stage,
        .has_scope = scope,
        .scope = scope ? *scope : (struct scope){ 0 },
        .warnings = json_array(),
        .members = TAILQ_HEAD_INITIALIZER(capture->members),
        .stoppers = STAILQ_HEAD_INITIALIZER(capture->stoppers),
    };

    int r = make_plan(capture, params, error);
    r = r ?: alarm_new(&capture->deadline, stage->event, on_deadline, capture, error);
    r = r ?: alarm_new(&capture->time_limit, stage->event, on_time_limit, capture, error);
    r = r ?: alarm_new(&capture->round, stage->event, run_round, capture, error);
    r = r
            ?: scribe_new(&capture->scribe, stage->event, &capture->plan, on_progress, capture,
                          error);
    if (r < 0)
        return r;

    *ret = TAKE(capture);
    return 0;
}
