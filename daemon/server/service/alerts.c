#include "server/service/alerts.h"

#include <sys/utsname.h>

#include "base/json.h"
#include "base/text.h"

#define ALERT_NAME "NpuprofTrigger"
#define API_PATH "/api/v2/alerts"

/* The session is a label, or Alertmanager would take a worse spike for the alert that it has. */
json_t *alert_describe(const struct alert *alert)
{
    bool is_outage = alert->trigger == TRIGGER_STALL || alert->trigger == TRIGGER_DEAD_WORKER;
    struct utsname system = { 0 };
    char time[RFC3339_SIZE];

    uname(&system);
    /* The labels are in the order of their names, which a fingerprint needs. */
    // clang-format off
    return json_pack("{s:{s:s, s:o, s:s*, s:s*, s:s, s:s*, s:s}, s:{s:s, s:s*}, s:s}",
                     "labels",
                         "alertname", ALERT_NAME,
                         "instance", json_text_or_null(system.nodename),
                         "model", alert->model,
                         "session", alert->session,
                         "severity", is_outage ? "critical" : "warning",
                         "simulated", alert->is_simulated ? "true" : NULL,
                         "trigger", trigger_names[alert->trigger],
                     "annotations",
                         "summary", alert->summary,
                         "description", alert->verdict,
                     "startsAt", text_rfc3339(time, alert->unix_ns));
    // clang-format on
}

/* FNV-1a, with the byte that Prometheus puts after each name and value. */
static uint64_t hash_label_part(uint64_t hash, const char *text)
{
    const uint64_t prime = 0x100000001b3;

    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * prime;
    return (hash ^ 0xff) * prime;
}

static json_t *fingerprint_of(json_t *labels)
{
    uint64_t hash = 0xcbf29ce484222325;
    const char *name;
    json_t *value;

    json_object_foreach (labels, name, value)
        hash = hash_label_part(hash_label_part(hash, name), json_string_value(value) ?: "");
    return json_sprintf("%016jx", (uintmax_t)hash);
}

/* The pairs of "labels" or "annotations" that all alerts share. */
static json_t *common_pairs(const json_t *alerts, const char *part)
{
    json_t *common = json_copy(json_at(json_array_get(alerts, 0), part)), *alert, *value;
    const char *name;
    void *next;
    size_t i;

    json_array_foreach (alerts, i, alert)
        json_object_foreach_safe (common, next, name, value)
            if (!json_equal(value, json_object_get(json_at(alert, part), name)))
                json_object_del(common, name);
    return common;
}

static json_t *receiver_message(json_t *alerts)
{
    json_t *alert;
    size_t i;

    json_array_foreach (alerts, i, alert)
        json_object_update_new(alert,
                               json_pack("{s:s, s:s, s:s, s:o}", "status", "firing", "endsAt",
                                         "0001-01-01T00:00:00Z", "generatorURL", "", "fingerprint",
                                         fingerprint_of(json_at(alert, "labels"))));
    // clang-format off
    return json_pack("{s:s, s:s, s:i, s:s, s:s, s:{s:s}, s:o, s:o, s:s, s:O}",
                     "version", "4",
                     "groupKey", "{}:{alertname=\"" ALERT_NAME "\"}",
                     "truncatedAlerts", 0,
                     "status", "firing",
                     "receiver", "npuprof",
                     "groupLabels", "alertname", ALERT_NAME,
                     "commonLabels", common_pairs(alerts, "labels"),
                     "commonAnnotations", common_pairs(alerts, "annotations"),
                     "externalURL", "",
                     "alerts", alerts);
    // clang-format on
}

static bool is_alertmanager(const char *url)
{
    size_t size = strcspn(url, "?#");

    size -= size > 0 && url[size - 1] == '/';
    return size >= strlen(API_PATH) && text_after(url + size - strlen(API_PATH), API_PATH);
}

char *alerts_message(json_t *alerts, const char *url)
{
    json_auto_t *message = is_alertmanager(url) ? json_incref(alerts) : receiver_message(alerts);

    return json_dumps(message, JSON_COMPACT);
}
