#include "server/service/incident.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "collect/watch/firings.h"
#include "proto/clock.h"
#include "server/service/alerts.h"
#include "server/service/service.h"
#include "session/annotation.h"

struct incident {
    struct job renaming;
    struct waiter saving;
    struct question diagnosis;
    struct service *service;
    folded_firings causes; /* those that are due have yet to be announced */
    int64_t fired_ns;      /* when the first came */
    struct alarm *patience;
    const struct capture *capture; /* while it is being written */
    char session[SESSION_ID_SIZE]; /* empty if there is none */
    json_t *findings, *annotation;
    int64_t min_free_bytes;
};

static void note_session(struct incident *incident)
{
    if (incident->capture && incident->capture->progress.is_created)
        memcpy(incident->session, incident->capture->id, sizeof(incident->session));
}

static void announce(void *context)
{
    struct incident *incident = context;
    struct service *service = incident->service;
    json_auto_t *driver = sampler_describe_driver(node_sampler(service->node));
    json_auto_t *alerts = json_array();

    note_session(incident);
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
        cause->is_due = false;
    }
    if (json_array_size(alerts) && service->policy.webhook.url[0])
        webhook_send(service->webhook, &service->policy.webhook,
                     alerts_message(alerts, service->policy.webhook.url));
}

void incident_conclude(struct incident *incident)
{
    if (!incident)
        return;
    announce(incident);
    alarm_free(incident->patience);
    vector_clear(&incident->causes);
    json_decref(incident->findings);
    json_decref(incident->annotation);
    free(incident);
}

struct incident *incident_new(struct service *service)
{
    struct incident *incident = calloc(1, sizeof(*incident));
    struct error ignored;

    if (!incident)
        return NULL;
    incident->service = service;
    incident->fired_ns = monotonic_ns();
    if (!vector_reserve(&incident->causes, 1) ||
        alarm_new(&incident->patience, service->event, announce, incident, &ignored) < 0)
        incident_conclude(TAKE(incident));
    return incident;
}

void incident_add(struct incident *incident, const struct firing *firing, bool is_due)
{
    const struct service_policy *policy = &incident->service->policy;

    firings_fold(&incident->causes, firing, is_due);
    if (is_due)
        alarm_set_at_latest(incident->patience,
                            policy->triggers.delay_ns + policy->limits.disk_timeout_ns);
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
    const struct incident *incident = OWNER_OF(job, struct incident, renaming);
    struct error error;
    int r = annotation_apply(incident->service->store, incident->session, incident->annotation,
                             incident->min_free_bytes, &error);

    log_no_verdict(incident, r, &error);
}

static void on_renamed(struct job *job)
{
    incident_conclude(OWNER_OF(job, struct incident, renaming));
}

/* Takes `name` over. One that a person has given meanwhile stays. */
static void begin_renaming(struct incident *incident, json_t *name)
{
    incident->annotation =
        json_pack("{s:o, s:s}", "name", name, "if_name", incident->causes.items[0].message);
    incident->min_free_bytes = incident->service->policy.limits.min_free_bytes;
    incident->renaming = (struct job){ rename_session, on_renamed };
    jobs_submit(incident->service->chores, &incident->renaming);
}

static void on_diagnosed(struct question *question, int r, json_t *text, const struct error *error)
{
    struct incident *incident = OWNER_OF(question, struct incident, diagnosis);
    const char *name = incident->causes.items[0].message;

    log_no_verdict(incident, r, error);
    if (r >= 0)
        incident->findings =
            json_loadb(json_string_value(text), json_string_length(text), JSON_ALLOW_NUL, NULL);
    if (incident->findings)
        begin_renaming(incident, name_with_verdict(incident->findings, name));
    else
        incident_conclude(incident);
}

static void on_saved(struct waiter *waiter, const struct capture *capture)
{
    struct incident *incident = OWNER_OF(waiter, struct incident, saving);

    note_session(incident);
    incident->capture = NULL;
    if (capture->progress.failure) {
        incident_conclude(incident);
        return;
    }
    /* The recorder had forgotten the trouble, so a verdict would be about something else. */
    if (capture->opened_ns > incident->fired_ns) {
        begin_renaming(incident,
                       json_sprintf("saved too late: %s", incident->causes.items[0].message));
        return;
    }
    incident->diagnosis = (struct question){ .product = product_find("findings"),
                                             .session = incident->session,
                                             .client_fd = -1,
                                             .answer = on_diagnosed };
    questions_ask(incident->service->questions, &incident->diagnosis);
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
        incident_conclude(incident);
        return;
    }
    incident->capture = node_last_snapshot(incident->service->node);
}
