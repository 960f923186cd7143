#include "server/service/triggers.h"

#include "base/log.h"
#include "proto/clock.h"

static void save(void *context)
{
    struct triggers *triggers = context;
    struct start start;
    struct error error;

    if (!triggers->pending)
        return;

    int r = start_parse(&start, triggers->pending, &error)
                ?: node_snapshot(triggers->node, &start, true, NULL, &error);
    if (r == -EBUSY) { /* behind another snapshot */
        alarm_set(triggers->alarm, NS_PER_S);
        return;
    }
    if (r < 0)
        log_error("cannot save the recorder: %s", error.message);

    json_decref(TAKE(triggers->pending));
}

int triggers_init(struct triggers *triggers, sd_event *event, struct node *node,
                  const struct trigger_policy *policy, struct error *error)
{
    triggers->node = node;
    triggers->policy = policy;
    return alarm_new(&triggers->alarm, event, save, triggers, error);
}

void triggers_clear(struct triggers *triggers)
{
    alarm_free(TAKE(triggers->alarm));
    json_decref(TAKE(triggers->pending));
}

/* Each kind has its own interval, so that frequent slow steps cannot hide a dead worker. */
void triggers_fire(struct triggers *triggers, enum trigger trigger, const char *what_happened)
{
    int64_t now_ns = monotonic_ns(), *fired_ns = &triggers->fired_ns[trigger];

    if (!triggers->alarm || (*fired_ns && now_ns - *fired_ns < triggers->policy->interval_ns))
        return;
    *fired_ns = now_ns;
    log_warning("%s; saving the recorder", what_happened);
    if (!triggers->pending) {
        triggers->pending = json_pack("{s:s, s:{s:s}}", "name", what_happened, "labels", "trigger",
                                      trigger_names[trigger]);
        alarm_set(triggers->alarm, triggers->policy->delay_ns);
    }
    json_object_set_new(json_object_get(triggers->pending, "labels"), trigger_names[trigger],
                        json_string(what_happened));
}

void triggers_shut_down(struct triggers *triggers)
{
    save(triggers);
    triggers_clear(triggers);
}
