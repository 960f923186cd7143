#include "server/service/triggers.h"

#include "base/log.h"
#include "proto/clock.h"
#include "server/service/incident.h"
#include "server/service/service.h"

/* A second save at once could take the recorder's memory once more. */
static void save(struct triggers *triggers, bool can_wait)
{
    if (triggers->pending && can_wait && node_last_snapshot(triggers->service->node))
        alarm_set(triggers->alarm, NS_PER_S);
    else if (triggers->pending)
        incident_save(TAKE(triggers->pending));
}

static void on_alarm(void *context)
{
    save(context, true);
}

int triggers_init(struct triggers *triggers, struct service *service, struct error *error)
{
    triggers->service = service;
    return alarm_new(&triggers->alarm, service->event, on_alarm, triggers, error);
}

void triggers_clear(struct triggers *triggers)
{
    alarm_free(TAKE(triggers->alarm));
    incident_conclude(TAKE(triggers->pending)); /* the last save's own drain may have fired */
}

void triggers_fire(struct triggers *triggers, const struct firing *firing)
{
    const struct trigger_policy *policy = &triggers->service->policy.triggers;
    bool is_due = triggers->alarm && rests_admit(&triggers->rests, firing, policy->interval_ns,
                                                 triggers->pending, monotonic_ns());

    triggers->counts[firing->trigger].firings++;
    triggers->counts[firing->trigger].saves += is_due;
    history_note_firing(triggers->service->history,
                        &(struct history_firing){ firing->time_ns, trigger_names[firing->trigger],
                                                  firing->message, firing->instance,
                                                  firing->severity, is_due });
    if (is_due)
        log_warning("%s; saving the recorder", firing->message);
    if (is_due && !triggers->pending) {
        triggers->pending = incident_new(triggers->service);
        alarm_set(triggers->alarm, policy->delay_ns);
    }
    if (triggers->pending)
        incident_add(triggers->pending, firing, is_due);
}

void triggers_flush(struct triggers *triggers)
{
    save(triggers, false);
}

json_t *triggers_describe(const struct triggers *triggers)
{
    unsigned enabled = triggers->service->policy.triggers.limits.triggers;
    json_t *all = json_object();

    for (enum trigger trigger = 0; trigger < TRIGGER_COUNT; trigger++)
        json_object_set_new(all, trigger_names[trigger],
                            json_pack("{s:b, s:I, s:I}", "enabled", enabled >> trigger & 1,
                                      "firings", (json_int_t)triggers->counts[trigger].firings,
                                      "saves", (json_int_t)triggers->counts[trigger].saves));
    return all;
}
