/* What the daemon does, apart from how it is asked. */
#pragma once

#include "base/jobs.h"
#include "collect/capture/node.h"
#include "collect/history/history.h"
#include "server/service/call.h"
#include "server/service/deliveries.h"
#include "server/service/questions.h"
#include "server/service/stopped.h"
#include "server/service/triggers.h"
#include "server/service/webhook.h"

/* Those that a reload can change. */
struct service_policy {
    struct capture_limits limits;
    struct recorder_settings recorder; /* as configured */
    struct trigger_policy triggers;
    struct webhook_settings webhook;
    bool engines_may_open_windows;
};

struct service_settings {
    const char *state_dir, *dcmi;
    struct listener_settings socket;
    struct service_policy policy;
};

struct service {
    sd_event *event;
    struct store *store;
    struct node *node;
    struct history *history;
    struct deliveries *deliveries;
    struct service_policy policy;
    struct recorder_settings recorder; /* as it runs */
    int64_t last_recorder_span_ns;     /* while it was on */
    struct triggers triggers;
    struct webhook *webhook;
    struct questions *questions;
    struct jobs *tables, *chores;
    struct alarm *chore_alarm;
    bool is_doing_chores, are_chores_due, is_shutting_down;
    int64_t started_ns, free_bytes;
    struct kept_sessions kept; /* as of the last chores */
    struct {
        uint64_t count, failures;
        struct receipt receipt;
    } finished; /* the sessions since the daemon started */
    unsigned engine_calls;
    stopped_windows stopped;
};

int service_new(struct service **ret, sd_event *event, const struct service_settings *settings,
                struct error *error);
/* After service_shut_down(), if the event loop has run. */
void service_free(struct service *service);
DEFINE_AUTO(service)

void service_set_policy(struct service *service, const struct service_policy *policy);

/* After a change to the folder of sessions, so that the status follows it. */
void service_do_chores(struct service *service);
/* An engine has been sent `fd`, the file of the session `id`. Takes `fd` over. */
void service_note_handover(struct service *service, const char *id, int fd);

/* Closes the open windows, and runs the event loop until they and their callers are done. */
void service_shut_down(struct service *service);
/* From then on, no call may be begun. */
int service_check_running(const struct service *service, struct error *error);

json_t *service_status(struct service *service);
