#include "server/service/service.h"

#include <malloc.h>

#include "base/json.h"
#include "base/log.h"
#include "proto/clock.h"
#include "server/service/call.h"
#include "server/service/engine_calls.h"
#include "server/service/recorder_switch.h"

#define CHORE_INTERVAL_NS (60 * NS_PER_S)

struct chores {
    struct job job;
    struct service *service;
    struct retention retention;
    int64_t free_bytes;
    struct kept_sessions kept;
};

static void run_chores(struct job *job)
{
    struct chores *chores = (struct chores *)job;

    chores->kept = store_tidy(chores->service->store, &chores->retention);
    chores->free_bytes = store_free_bytes(chores->service->store);
    malloc_trim(0); /* an idle daemon should not keep what a capture needed */
}

static void after_chores(struct job *job)
{
    AUTO_FREE struct chores *chores = (struct chores *)job;
    struct service *service = chores->service;

    service->free_bytes = chores->free_bytes;
    service->kept = chores->kept;
    service->is_doing_chores = false;
    alarm_set_at_latest(service->chore_alarm, service->are_chores_due ? 0 : CHORE_INTERVAL_NS);
}

static void start_chores(void *context)
{
    struct service *service = context;

    service->are_chores_due = service->is_doing_chores;
    if (service->is_doing_chores)
        return;

    struct chores *chores = malloc(sizeof(*chores));
    if (!chores) {
        alarm_set(service->chore_alarm, CHORE_INTERVAL_NS);
        return;
    }
    *chores =
        (struct chores){ { run_chores, after_chores }, service, service->policy.limits.retention };
    service->is_doing_chores = true;
    jobs_submit(service->chores, &chores->job);
}

void service_do_chores(struct service *service)
{
    alarm_set(service->chore_alarm, 0);
}

struct handover {
    struct job job;
    struct service *service;
    char id[SESSION_ID_SIZE];
    int fd;
};

static void run_handover(struct job *job)
{
    struct handover *handover = (struct handover *)job;

    store_note_handover(handover->service->store, handover->id, handover->fd);
    close(handover->fd);
}

static void after_handover(struct job *job)
{
    AUTO_FREE struct handover *handover = (struct handover *)job;

    alarm_set_at_latest(handover->service->chore_alarm, NS_PER_S);
}

void service_note_handover(struct service *service, const char *id, int fd)
{
    struct handover *handover = malloc(sizeof(*handover));

    if (!handover) {
        close(fd);
        return;
    }
    *handover = (struct handover){ { run_handover, after_handover }, service, .fd = fd };
    snprintf(handover->id, sizeof(handover->id), "%s", id);
    jobs_submit(service->chores, &handover->job);
}

static void on_capture_finished(void *context, const struct capture *capture)
{
    struct service *service = context;

    service->finished.count++;
    service->finished.failures += capture->progress.failure != 0;
    receipt_add(&service->finished.receipt, &capture->progress.receipt);
    stopped_remember(&service->stopped, capture);
    deliveries_note_finish(service->deliveries, capture->id);
    alarm_set_at_latest(service->chore_alarm, NS_PER_S); /* after its summary, with luck */
}

static void on_window_request(void *context, const struct window_request *request)
{
    engine_calls_take(context, request);
}

static bool on_order(void *context, struct capture *capture, const struct operator_order *order)
{
    struct service *service = context;

    return deliveries_expect(service->deliveries, capture, order);
}

static bool is_profiled(void *context, int device)
{
    struct service *service = context;

    return deliveries_is_profiled(service->deliveries, node_sampler(service->node), device);
}

static void on_trigger(void *context, const struct firing *firing)
{
    struct service *service = context;

    triggers_fire(&service->triggers, firing);
}

static void on_departure(void *context, const struct peer *peer)
{
    struct service *service = context;

    history_note_departure(service->history, peer);
}

int service_new(struct service **ret, sd_event *event, const struct service_settings *settings,
                struct error *error)
{
    AUTO(service) service = malloc(sizeof(*service));

    if (!service)
        return error_no_memory(error);
    *service = (struct service){ .event = event,
                                 .policy = settings->policy,
                                 .started_ns = monotonic_ns() };

    struct node_settings node_settings = { settings->dcmi, settings->socket,
                                           settings->policy.limits,
                                           &service->policy.triggers.limits };
    struct node_handlers handlers = { on_window_request, on_capture_finished, on_order, is_profiled,
                                      on_trigger,        on_departure,        service };
    int r = store_new(&service->store, settings->state_dir, error);
    r = r ?: questions_new(&service->questions, event, service->store, error);
    r = r ?: jobs_new(&service->tables, event, 1, error);
    r = r ?: jobs_new(&service->chores, event, 1, error);
    r = r ?: alarm_new(&service->chore_alarm, event, start_chores, service, error);
    r = r
            ?: deliveries_new(&service->deliveries, event, service->store, settings->state_dir,
                              &service->policy.limits, error);
    r = r ?: node_new(&service->node, event, service->store, &node_settings, &handlers, error);
    r = r ?: history_new(&service->history, event, service->node, settings->state_dir, error);
    r = r ?: webhook_new(&service->webhook, event, error);
    r = r ?: triggers_init(&service->triggers, service, error);
    r = r
            ?: recorder_switch_configure(service, &service->recorder, &service->policy.recorder,
                                         error);
    if (r < 0)
        return r;
    stopped_recall(&service->stopped, service->store);
    service->free_bytes = store_free_bytes(service->store);
    alarm_set(service->chore_alarm, 0);

    *ret = TAKE(service);
    return 0;
}

void service_free(struct service *service)
{
    if (!service)
        return;
    questions_free(service->questions);
    jobs_free(service->tables);
    jobs_free(service->chores);
    alarm_free(service->chore_alarm);
    triggers_clear(&service->triggers);
    webhook_free(service->webhook);
    history_free(service->history);
    node_free(service->node);
    deliveries_free(service->deliveries);
    store_free(service->store);
    vector_clear(&service->stopped);
    free(service);
}

void service_set_policy(struct service *service, const struct service_policy *policy)
{
    struct recorder_settings before = service->policy.recorder;
    struct error error;

    service->policy = *policy;
    node_set_limits(service->node, &policy->limits);
    if (recorder_switch_configure(service, &before, &policy->recorder, &error) < 0)
        log_error("cannot turn the flight recorder on: %s", error.message);
    service_do_chores(service);
}

void service_shut_down(struct service *service)
{
    service->is_shutting_down = true;
    triggers_flush(&service->triggers);
    triggers_clear(&service->triggers);
    for (struct capture *capture = node_first_capture(service->node); capture;
         capture = TAILQ_NEXT(capture, link))
        capture_stop(capture, "shutdown", NULL);
    while (node_is_busy(service->node) && sd_event_run(service->event, UINT64_MAX) >= 0)
        continue;
    questions_free(TAKE(service->questions));
    history_shut_down(service->history);
}

int service_check_running(const struct service *service, struct error *error)
{
    return service->is_shutting_down ? error_shutting_down(error) : 0;
}

static const char *state_name(const struct capture *capture)
{
    if (!capture)
        return "idle";
    if (capture->state >= CAPTURE_STOPPING)
        return "stopping";
    return capture->opened_ns ? "recording" : "waiting";
}

static json_t *describe_storage(const struct service *service)
{
    const struct capture_limits *limits = &service->policy.limits;
    int64_t max_kept_bytes = retention_max_kept_bytes(&limits->retention);
    struct error problem;
    /* An engine is the first to run out of room. */
    bool is_ample =
        retention_room(&limits->retention, &service->kept, OPENER_ENGINE, &problem) == ROOM_AMPLE;

    // clang-format off
    return json_pack("{s:o, s:o, s:I, s:I, s:o, s:s?}",
                     "path", json_text_or_null(store_folder(service->store)),
                     "free_bytes", json_count_or_null(service->free_bytes),
                     "min_free_bytes", (json_int_t)limits->min_free_bytes,
                     "kept_bytes", (json_int_t)service->kept.all.bytes,
                     "max_kept_bytes", json_count_or_null(max_kept_bytes ?: -1),
                     "problem", is_ample ? NULL : problem.message);
    // clang-format on
}

json_t *service_status(struct service *service)
{
    struct capture *first = node_first_capture(service->node);
    json_t *windows = json_array(), *warnings = node_warnings(service->node);
    json_t *storage = describe_storage(service), *problem = json_object_get(storage, "problem");

    if (json_is_string(problem))
        json_array_append(warnings, problem);
    if (history_problem(service->history))
        json_array_append_new(warnings, json_string(history_problem(service->history)));
    if (service->policy.webhook.url[0] && webhook_tally(service->webhook)->problem[0])
        json_array_append_new(warnings,
                              json_text_or_null(webhook_tally(service->webhook)->problem));
    for (struct capture *capture = first; capture; capture = TAILQ_NEXT(capture, link))
        json_array_append_new(windows, capture_describe(capture));
    // clang-format off
    return json_pack("{s:s, s:s, s:f, s:i, s:O?, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "state", state_name(first),
                     "version", NPUPROF_VERSION,
                     "uptime_s", (double)(monotonic_ns() - service->started_ns) / NS_PER_S,
                     "agents", node_count_agents(service->node),
                     "session", json_array_get(windows, 0),
                     "windows", windows,
                     "recorder", node_describe_recorder(service->node),
                     "driver", sampler_describe_driver(node_sampler(service->node)),
                     "socket", json_text_or_null(node_socket(service->node)),
                     "storage", storage,
                     "warnings", warnings);
    // clang-format on
}
