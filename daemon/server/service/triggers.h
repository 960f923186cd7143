/* Counts what the watch has seen, and saves a session of it: a little later, and not too often. */
#pragma once

#include "base/loop.h"
#include "collect/watch/rests.h"

struct service;

struct trigger_policy {
    struct watch_limits limits;
    int64_t interval_ns, delay_ns;
};

struct triggers {
    struct service *service;
    struct alarm *alarm;
    struct incident *pending; /* that is due to be saved */
    struct rests rests;
    struct trigger_counts {
        uint64_t firings, saves; /* the latter: firings that called for a session */
    } counts[TRIGGER_COUNT];
};

int triggers_init(struct triggers *triggers, struct service *service, struct error *error);
void triggers_clear(struct triggers *triggers);

void triggers_fire(struct triggers *triggers, const struct firing *firing);
/* The recorder is about to go or to shrink, so a session that is due is saved now or never. */
void triggers_flush(struct triggers *triggers);

json_t *triggers_describe(const struct triggers *triggers);
