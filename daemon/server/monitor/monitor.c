#include "server/monitor/monitor.h"

#include <math.h>

#include "base/params.h"
#include "base/text.h"
#include "proto/clock.h"
#include "server/monitor/devices.h"
#include "server/monitor/serving.h"

static void expose_process(struct exposition *out, struct service *service, int64_t now_ns)
{
    exposition_family(out, "npuprof_build_info", "The daemon's version, as a label");
    exposition_sample(out, LABELS({ "version", NPUPROF_VERSION }), 1);
    exposition_single(out, "npuprof_uptime_seconds", "Time since the daemon started",
                      (double)(now_ns - service->started_ns) / NS_PER_S);
    exposition_single(out, "process_cpu_seconds_total",
                      "The daemon's processor time, without its samplers'",
                      (double)clock_ns(CLOCK_PROCESS_CPUTIME_ID) / NS_PER_S);
    exposition_single(out, "npuprof_agents", "Connected processes",
                      node_count_agents(service->node));
}

static void expose_driver(struct exposition *out, const struct sampler *sampler)
{
    json_auto_t *driver = sampler_describe_driver(sampler);
    const char *state = params_text(driver, "state", "");
    bool is_up = text_equal(state, "ok") || text_equal(state, "degraded");

    if (text_equal(state, "off"))
        return;
    exposition_single(out, "npuprof_driver_up", "Whether the NPU driver answers", is_up);
    exposition_single(out, "npuprof_sampler_restarts_total",
                      "Sampler processes that hung, crashed or could not start",
                      (double)params_integer(driver, "failures", 0));
    exposition_family(out, "npuprof_driver_info", "The NPU driver's version, as a label");
    exposition_sample(
        out,
        LABELS({ "version", json_string_value(json_object_get(driver, "version")) },
               { "simulated", params_flag(driver, "simulated", false) ? "true" : NULL }),
        sampler_driver_version(sampler) ? 1 : NAN);
}

static void expose_sessions(struct exposition *out, struct service *service)
{
    struct receipt receipt = service->finished.receipt;
    unsigned windows = 0;

    for (struct capture *capture = node_first_capture(service->node); capture;
         capture = TAILQ_NEXT(capture, link)) {
        windows += capture_is_recording(capture);
        receipt_add(&receipt, &capture->progress.receipt);
    }
    exposition_single(out, "npuprof_recording_windows", "Windows that are open", windows);
    exposition_single(out, "npuprof_sessions_total", "Windows and snapshots that have ended",
                      (double)service->finished.count);
    exposition_single(out, "npuprof_session_failures_total",
                      "Those whose file could not be made or ended",
                      (double)service->finished.failures);
    exposition_single(out, "npuprof_events_stored_total", "Events committed to sessions",
                      (double)receipt.stored);
    exposition_family(out, "npuprof_events_dropped_total", "Events that sessions lack");
    for (int cause = 0; cause < DROP_CAUSE_COUNT; cause++)
        exposition_sample(out, LABELS({ "cause", drop_cause_names[cause] }),
                          (double)receipt.dropped[cause]);
}

static void expose_recorder(struct exposition *out, const struct node *node)
{
    json_auto_t *recorder = node_describe_recorder(node);

    exposition_single(out, "npuprof_recorder_held_seconds", "How far back a snapshot would reach",
                      params_number(recorder, "held_s", NAN));
    exposition_single(out, "npuprof_recorder_bytes", "The flight recorder's memory",
                      params_number(recorder, "bytes", NAN));
    exposition_single(out, "npuprof_recorder_events_dropped_total",
                      "Events that the flight recorder missed",
                      params_number(recorder, "dropped_events", NAN));
}

static void expose_triggers(struct exposition *out, const struct service *service)
{
    const struct trigger_counts *counts = service->triggers.counts;
    const struct webhook_tally *tally = webhook_tally(service->webhook);

    exposition_family(out, "npuprof_trigger_firings_total", "Firings, whether saved or not");
    for (enum trigger i = 0; i < TRIGGER_COUNT; i++)
        exposition_sample(out, LABELS({ "trigger", trigger_names[i] }), (double)counts[i].firings);
    exposition_family(out, "npuprof_trigger_saves_total", "Firings that called for a session");
    for (enum trigger i = 0; i < TRIGGER_COUNT; i++)
        exposition_sample(out, LABELS({ "trigger", trigger_names[i] }), (double)counts[i].saves);
    if (!service->policy.webhook.url[0])
        return;
    exposition_family(out, "npuprof_webhook_messages_total", "Messages that were sent or given up");
    exposition_sample(out, LABELS({ "outcome", "sent" }), (double)tally->sent);
    exposition_sample(out, LABELS({ "outcome", "failed" }), (double)tally->failed);
}

static void expose_disk(struct exposition *out, const struct service *service)
{
    int64_t max_kept_bytes = retention_max_kept_bytes(&service->policy.limits.retention);

    exposition_single(out, "npuprof_disk_free_bytes", "Free space where sessions are kept",
                      service->free_bytes < 0 ? NAN : (double)service->free_bytes);
    exposition_single(out, "npuprof_disk_min_free_bytes", "With less than this, no window opens",
                      (double)service->policy.limits.min_free_bytes);
    exposition_single(out, "npuprof_disk_kept_bytes", "Sessions that people started, unpinned",
                      (double)service->kept.all.bytes);
    exposition_single(out, "npuprof_disk_max_kept_bytes", "With this much kept, no window opens",
                      max_kept_bytes ? (double)max_kept_bytes : NAN);
}

static bool expose(FILE *file, struct service *service)
{
    int64_t now_ns = monotonic_ns();
    AUTO(stream) stream = NULL;
    struct error error;

    if (stream_new(&stream, file, STREAM_PLAIN, &error) < 0)
        return false;

    struct exposition out = { stream };
    expose_process(&out, service, now_ns);
    expose_sessions(&out, service);
    expose_recorder(&out, service->node);
    expose_triggers(&out, service);
    expose_disk(&out, service);
    expose_driver(&out, node_sampler(service->node));
    serving_expose(&out, service->node, now_ns);
    return devices_expose(&out, service->node, now_ns) && stream_finish(stream, &error) >= 0;
}

char *monitor_scrape(struct service *service, size_t *ret_size)
{
    AUTO_FREE char *text = NULL;
    FILE *file = open_memstream(&text, ret_size);

    if (!file)
        return NULL;

    bool is_whole = expose(file, service);
    return fclose(file) == 0 && is_whole ? TAKE(text) : NULL;
}
