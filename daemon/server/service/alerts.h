/* Firings in Alertmanager's two formats: what its API takes, and what it sends to a receiver. */
#pragma once

#include "collect/watch/watch.h"

struct alert {
    enum trigger trigger;
    int64_t unix_ns;
    const char *summary;
    const char *model, *session, *verdict; /* each may be NULL */
    bool is_simulated;
};

/* As POST /api/v2/alerts takes each. NULL without memory. */
json_t *alert_describe(const struct alert *alert);

/*
 * The body for an array of those, from malloc(), or NULL. Alertmanager's own API gets the array;
 * any other URL gets version 4 of the message that Alertmanager would send to a webhook.
 */
char *alerts_message(json_t *alerts, const char *url);
