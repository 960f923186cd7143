/* Saves a session when the watch has seen something: a little later, and not too often. */
#pragma once

#include "base/loop.h"
#include "collect/capture/node.h"

struct trigger_policy {
    struct watch_limits limits;
    int64_t interval_ns, delay_ns;
};

struct triggers {
    struct node *node;
    const struct trigger_policy *policy;
    struct alarm *alarm;
    json_t *pending; /* the parameters of the snapshot that is due */
    int64_t fired_ns[TRIGGER_COUNT];
};

int triggers_init(struct triggers *triggers, sd_event *event, struct node *node,
                  const struct trigger_policy *policy, struct error *error);
void triggers_clear(struct triggers *triggers);

void triggers_fire(struct triggers *triggers, enum trigger trigger, const char *what_happened);
/* Saves one that is due now, and none after it. */
void triggers_shut_down(struct triggers *triggers);
