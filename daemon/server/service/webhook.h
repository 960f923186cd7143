/*
 * Posts messages to a URL, each with a deadline and a few retries. An attempt is a run of
 * npuprof-webhook, awaited on another thread: libcurl and its dozens of libraries would double an
 * idle daemon's memory, and only a process can be ended in the middle of a name lookup.
 *
 * The URL is a secret. It goes nowhere but to that process's stdin.
 */
#pragma once

#include <systemd/sd-event.h>

#include "base/config/config.h"

struct webhook_settings {
    char url[WEBHOOK_URL_MAX + 1]; /* empty: there is none */
    int64_t timeout_ns;            /* of each attempt */
};

struct webhook_tally {
    uint64_t sent, failed; /* messages, not attempts */
    char problem[300];     /* why the last one failed; empty if it did not */
};

struct webhook;

int webhook_new(struct webhook **ret, sd_event *event, struct error *error);
/* Waits for the attempts that are under way, and makes no more. */
void webhook_free(struct webhook *webhook);
DEFINE_AUTO(webhook)

/* Takes `body`, which is JSON, over. NULL counts as a failure. */
void webhook_send(struct webhook *webhook, const struct webhook_settings *settings, char *body);

const struct webhook_tally *webhook_tally(const struct webhook *webhook);
