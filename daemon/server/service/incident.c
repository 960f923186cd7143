#include "server/service/incident.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "collect/watch/firings.h"
#include "proto/clock.h"
#include "server/service/alerts.h"
#include "server/service/service.h"
#include "session/annotation.h"

#define VERDICT_PATIENCE_NS (30 * NS_PER_S) /* it may have to wait for readers' analyses */

struct incident {
    struct job renaming;
    struct waiter saving;
    struct question diagnosis;
    struct service *service;
    folded_firings causes;
    struct alarm *patience;
    bool is_announced;
    char session[SESSION_ID_SIZE]; /* empty if there is none */
    json_t *findings, *annotation;
    int64_t min_free_bytes;
};

#define incident_of(pointer, member) \
    ((struct incident *)((char *)(pointer)-offsetof(struct incident, member)))

struct incident *incident_new(struct service *service)
{
    AUTO_FREE struct incident *incident = calloc(1, sizeof(*incident));

    if (!incident || !vector_reserve(&incident->causes, 1))
        return NULL;
    incident->service = service;
    return TAKE(incident);
}

void incident_free(struct incident *incident)
{
    if (!incident)
        return;
    alarm_free(incident->patience);
    vector_clear(&incident->causes);
    json_decref(incident->findings);
    json_decref(incident->annotation);
    free(incident);
}

void incident_add(struct incident *incident, const struct firing *firing, bool is_due)
{
    firings_fold(&incident->causes, firing, is_due);
}

static void announce(void *context)
{
    struct incident *incident = context;
    struct service *service = incident->service;

    if (incident->is_announced || !service->policy.webhook.url[0])
        return;
    incident->is_announced = true;

    json_auto_t *driver = sampler_describe_driver(node_sampler(service->node));
    json_auto_t *alerts = json_array();
    VECTOR_FOREACH (cause, &incident->causes) {
        struct alert alert = {
            .trigger = cause->trigger,
            .unix_ns = clock_ns(CLOCK_REALTIME) - monotonic_ns() + cause->time_ns,
            .model = cause->instance[0] ? cause->instance : NULL,
            .summary = cause->message,
            .session = incident->session[0] ? incident->session : NULL,
            .verdict = params_text(incident->findings, "verdict", NULL),
            .is_simulated = params_flag(driver, "simulated", false),
        };

        if (cause->is_due)
            json_array_append_new(alerts, alert_describe(&alert));
    }
    webhook_send(service->webhook, &service->policy.webhook,
                 alerts_message(alerts, service->policy.webhook.url));
}

static void conclude(struct incident *incident)
{
    announce(incident);
    incident_free(incident);
}

/* As "degraded by engine_stall: a step took ...". A list of sessions has no room for a sentence. */
static json_t *name_with_verdict(const json_t *findings, const char *what_happened)
{
    const char *state = json_text_at(findings, "state");
    const json_t *first = json_array_get(json_at(findings, "findings"), 0);

    if (text_equal(state, "degraded"))
        return json_sprintf("degraded by %s: %s", json_text_at(first, "rule"), what_happened);
    return json_sprintf("%s: %s",
                        text_equal(state, "at_capacity") ? "at capacity"
                        : text_equal(state, "healthy")   ? "no cause found"
                                                         : "no verdict",
                        what_happened);
}

/* It may have been deleted meanwhile. */
static void log_no_verdict(const struct incident *incident, int r, const struct error *error)
{
    if (r < 0 && r != -ENOENT)
        log_warning("the name of session %s lacks its verdict: %s", incident->session,
                    error->message);
}

static void rename_session(struct job *job)
{
    const struct incident *incident = incident_of(job, renaming);
    struct error error;
    int r = annotation_apply(incident->service->store, incident->session, incident->annotation,
                             incident->min_free_bytes, &error);

    log_no_verdict(incident, r, &error);
}

static void on_renamed(struct job *job)
{
    conclude(incident_of(job, renaming));
}

static void on_diagnosed(struct question *question, int r, json_t *text, const struct error *error)
{
    struct incident *incident = incident_of(question, diagnosis);
    const char *name = incident->causes.items[0].message;

    log_no_verdict(incident, r, error);
    if (r >= 0)
        incident->findings =
            json_loadb(json_string_value(text), json_string_length(text), JSON_ALLOW_NUL, NULL);
    if (!incident->findings) {
        conclude(incident);
        return;
    }
    incident->annotation = json_pack("{s:o, s:s}", "name",
                                     name_with_verdict(incident->findings, name), "if_name", name);
    incident->min_free_bytes = incident->service->policy.limits.min_free_bytes;
    incident->renaming = (struct job){ rename_session, on_renamed };
    jobs_submit(incident->service->chores, &incident->renaming);
}

static void on_saved(struct waiter *waiter, const struct capture *capture)
{
    struct incident *incident = incident_of(waiter, saving);
    struct service *service = incident->service;
    struct error ignored;

    if (capture->progress.is_created)
        memcpy(incident->session, capture->id, sizeof(incident->session));
    if (capture->state != CAPTURE_FINISHED || capture->progress.failure) {
        conclude(incident);
        return;
    }
    if (alarm_new(&incident->patience, service->event, announce, incident, &ignored) == 0)
        alarm_set(incident->patience, VERDICT_PATIENCE_NS);
    incident->diagnosis = (struct question){ .product = product_find("findings"),
                                             .session = incident->session,
                                             .client_fd = -1,
                                             .answer = on_diagnosed };
    questions_ask(service->questions, &incident->diagnosis);
}

static json_t *snapshot_params_of(const struct incident *incident)
{
    const struct folded_firing *first = incident->causes.items;
    json_t *labels = json_pack("{s:s}", "trigger", trigger_names[first->trigger]);

    VECTOR_FOREACH (cause, &incident->causes)
        if (!json_object_get(labels, trigger_names[cause->trigger]))
            json_object_set_new(labels, trigger_names[cause->trigger], json_string(cause->message));
    return json_pack("{s:s, s:o}", "name", first->message, "labels", labels);
}

void incident_save(struct incident *incident)
{
    json_auto_t *params = snapshot_params_of(incident);
    struct start start;
    struct error error;

    incident->saving = (struct waiter){ on_saved };

    int r = start_parse(&start, params, &error)
                ?: node_snapshot(incident->service->node, &start, true, &incident->saving, &error);
    if (r < 0) {
        log_error("cannot save the recorder: %s", error.message);
        conclude(incident);
    }
}
