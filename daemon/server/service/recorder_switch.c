#include "server/service/recorder_switch.h"

#include "base/json.h"
#include "base/log.h"
#include "proto/clock.h"
#include "server/service/service.h"

#define DEFAULT_SPAN_NS (60 * NS_PER_S)

static int apply(struct service *service, const struct recorder_settings *wanted,
                 struct error *error)
{
    struct recorder_settings *present = &service->recorder;

    if (wanted->span_ns == present->span_ns && wanted->max_bytes == present->max_bytes)
        return 0;
    if (wanted->span_ns < present->span_ns || wanted->max_bytes < present->max_bytes)
        triggers_flush(&service->triggers);

    int r = node_set_recorder(service->node, wanted, error);
    if (r < 0)
        return r;
    if (wanted->span_ns)
        log_info("the flight recorder keeps %.15g s, within %zu MiB",
                 (double)wanted->span_ns / NS_PER_S, wanted->max_bytes >> 20);
    else if (present->span_ns)
        log_info("the flight recorder is off");
    *present = *wanted;
    history_set_recording(service->history, wanted->span_ns);
    service->last_recorder_span_ns = wanted->span_ns ?: service->last_recorder_span_ns;
    service_do_chores(service); /* which give memory back */
    return 0;
}

int recorder_switch_configure(struct service *service, const struct recorder_settings *before,
                              const struct recorder_settings *configured, struct error *error)
{
    struct recorder_settings wanted = service->recorder;

    if (configured->span_ns != before->span_ns)
        wanted.span_ns = configured->span_ns;
    if (configured->max_bytes != before->max_bytes)
        wanted.max_bytes = configured->max_bytes;
    return apply(service, &wanted, error);
}

int recorder_switch_set(struct service *service, const json_t *params, struct error *error)
{
    struct recorder_settings wanted = {
        params_ns(params, "seconds", service->last_recorder_span_ns ?: DEFAULT_SPAN_NS),
        (size_t)params_integer(params, "size", (int64_t)service->recorder.max_bytes),
    };

    return apply(service, &wanted, error);
}

static json_t *describe_webhook(const struct service *service)
{
    const struct webhook_tally *tally = webhook_tally(service->webhook);

    if (!service->policy.webhook.url[0])
        return json_null();
    return json_pack("{s:I, s:I, s:o}", "sent", (json_int_t)tally->sent, "failed",
                     (json_int_t)tally->failed, "problem", json_filled_or_null(tally->problem));
}

json_t *recorder_switch_describe(const struct service *service)
{
    return json_pack("{s:o, s:o, s:o}", "recorder", node_describe_recorder(service->node),
                     "triggers", triggers_describe(&service->triggers), "webhook",
                     describe_webhook(service));
}
