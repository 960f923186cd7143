#include "server/settings.h"

#include <ctype.h>

#include "base/config/config.h"
#include "base/parse/input.h"
#include "base/text.h"
#include "proto/clock.h"

#define MIB (INT64_C(1) << 20)
#define GIB (INT64_C(1) << 30)
#define HOUR_NS (3600 * NS_PER_S)
#define TOKEN_SIZE_MAX 4096

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    json_decref(settings->config);
    access_free(settings->access);
    free(settings->tls_certificate);
    free(settings->tls_key);
    free(settings);
}

static int read_text(char **ret, const char *path, const char *kind, struct error *error)
{
    return input_read_text(ret, path, kind, "configuration", error);
}

/* The path that was set, or else systemd's credential of that name. NULL if neither. */
static char *secret_path(const json_t *config, const char *key, const char *credential)
{
    const char *folder = getenv("CREDENTIALS_DIRECTORY"), *given = params_text(config, key, NULL);
    AUTO_FREE char *path = given    ? strdup(given)
                           : folder ? text_format("%s/%s", folder, credential)
                                    : NULL;

    return given || (path && access(path, F_OK) == 0) ? TAKE(path) : NULL;
}

static int read_token(char **ret, const char *path, struct error *error)
{
    AUTO_FREE char *text = NULL;
    int r = read_text(&text, path, "token file", error);

    if (r < 0)
        return r;

    const char *token = text_trim(text);
    size_t size = 0;
    while (isgraph((unsigned char)token[size]))
        size++;
    if (!size || size > TOKEN_SIZE_MAX || token[size])
        return error_set(error, -EINVAL, "configuration",
                         "the token file %s must hold one word of ASCII, and is empty or holds "
                         "more; make one with: openssl rand -hex 32",
                         path);
    *ret = strndup(token, size);
    return *ret ? 0 : error_no_memory(error);
}

static int load_access(struct settings *settings, struct error *error)
{
    AUTO_FREE char *path = secret_path(settings->config, "token_file", "token");
    AUTO_FREE char *token = NULL;
    int r = path ? read_token(&token, path, error) : 0;

    r = r ?: access_new(&settings->access, token, settings->config, error);
    return r ?: access_check_exposure(settings->access, &settings->server.endpoint.address, error);
}

static int load_tls(struct settings *settings, struct error *error)
{
    AUTO_FREE char *certificate =
        secret_path(settings->config, "tls_certificate", "tls_certificate");
    AUTO_FREE char *key = secret_path(settings->config, "tls_key", "tls_key");

    if (!certificate && !key)
        return 0;
    if (!certificate || !key)
        return error_set(error, -EINVAL, "configuration",
                         "TLS needs both tls_certificate and tls_key");

    int r = read_text(&settings->tls_certificate, certificate, "TLS certificate", error)
                ?: read_text(&settings->tls_key, key, "TLS key", error);
    settings->server.tls_certificate = settings->tls_certificate;
    settings->server.tls_key = settings->tls_key;
    return r;
}

static int load_webhook(struct webhook_settings *ret, const json_t *config, struct error *error)
{
    const char *url = params_text(config, "webhook", "");
    AUTO_FREE char *path = secret_path(config, "webhook_file", "webhook");
    AUTO_FREE char *text = NULL;

    if (url[0] && path)
        return error_set(error, -EINVAL, "configuration",
                         "'webhook' is set, and so is a file or a credential for it; keep one");
    if (path) {
        int r = read_text(&text, path, "webhook file", error);

        r = r ?: config_check_webhook(url = text_trim(text), path, error);
        if (r < 0)
            return r;
    }
    snprintf(ret->url, sizeof(ret->url), "%s", url);
    ret->timeout_ns = params_ns(config, "webhook_timeout", 5 * NS_PER_S);
    return 0;
}

/* A limit, where the trigger has one and it is set, has the last word: 0 is off. */
static bool is_trigger_on(const json_t *config, enum trigger trigger)
{
    const char *limit = trigger == TRIGGER_TTFT  ? "trigger_ttft"
                        : trigger == TRIGGER_ITL ? "trigger_itl"
                                                 : NULL;

    if (limit && json_object_get(config, limit))
        return params_ns(config, limit, 0) > 0;
    return !json_object_get(config, "triggers") ||
           params_has_item(config, "triggers", trigger_names[trigger]);
}

static struct trigger_policy triggers_from(const json_t *config)
{
    struct trigger_policy policy = {
        .limits = {
            .ttft_ns = params_ns(config, "trigger_ttft", 0),
            .itl_ns = params_ns(config, "trigger_itl", 0),
            .stall_ns = params_ns(config, "trigger_stall", 5 * NS_PER_S),
        },
        .interval_ns = params_ns(config, "trigger_interval", 600 * NS_PER_S),
        .delay_ns = params_ns(config, "trigger_delay", 2 * NS_PER_S),
    };

    for (enum trigger trigger = 0; trigger < TRIGGER_COUNT; trigger++)
        policy.limits.triggers |= (unsigned)is_trigger_on(config, trigger) << trigger;
    return policy;
}

static struct retention retention_from(const json_t *config)
{
    return (struct retention){
        { params_integer(config, "keep_size", 16 * GIB), json_object_get(config, "keep_size") },
        { params_integer(config, "keep_sessions", 200), json_object_get(config, "keep_sessions") },
        { params_ns(config, "keep_for", 30 * 24 * HOUR_NS), json_object_get(config, "keep_for") },
    };
}

static struct service_policy policy_from(const json_t *config)
{
    return (struct service_policy){
        .limits = {
            .max_duration_ns = params_ns(config, "max_duration", 2 * HOUR_NS),
            .max_bytes = params_integer(config, "max_session_size", 4 * GIB),
            .min_free_bytes = params_integer(config, "min_free_space", 512 * MIB),
            .agent_timeout_ns = params_ns(config, "agent_timeout", NS_PER_S),
            .disk_timeout_ns = params_ns(config, "disk_timeout", 20 * NS_PER_S),
            .sample_hz = params_integer(config, "sample_hz", 10),
            .stack_hz = params_integer(config, "stack_hz", 50),
            .peak_tflops = params_number(config, "peak_tflops", 0),
            .peak_gb_per_s = params_number(config, "peak_gb_per_s", 0),
            .retention = retention_from(config),
        },
        .recorder = { params_ns(config, "recorder", 0), params_integer(config, "recorder_size", 64 * MIB) },
        .triggers = triggers_from(config),
        .engines_may_open_windows = params_flag(config, "engine_windows", true),
    };
}

static struct service_settings service_from(const json_t *config)
{
    return (struct service_settings){
        .state_dir = params_text(config, "state_dir", "/var/lib/npuprof"),
        .dcmi = params_text(config, "dcmi", NULL),
        .socket = {
            .path = params_text(config, "socket", CONTROL_DEFAULT_SOCKET),
            .group = params_text(config, "socket_group", NULL),
            .mode = strtol(params_text(config, "socket_mode", "0666"), NULL, 8),
            .max_peers = params_integer(config, "max_agents", 1024),
            .max_peers_per_user = params_integer(config, "max_agents_per_user", 512),
        },
        .policy = policy_from(config),
    };
}

int settings_new(struct settings **ret, const char *path, json_t *flags, struct error *error)
{
    AUTO(settings) settings = calloc(1, sizeof(*settings));

    if (!settings)
        return error_no_memory(error);

    json_t *config = settings->config = json_object();
    int r = config_read(config, path ?: DEFAULT_CONFIG_PATH, !path, error);
    if (r < 0)
        return r;
    if (json_object_update(config, flags) < 0)
        return error_no_memory(error);

    settings->service = service_from(config);
    settings->server.timeout_s = (unsigned)params_number(config, "http_timeout", 30);
    r = endpoint_parse(&settings->server.endpoint, params_text(config, "listen", "127.0.0.1:9910"),
                       error);
    r = r ?: load_access(settings, error);
    r = r ?: load_tls(settings, error);
    r = r ?: load_webhook(&settings->service.policy.webhook, config, error);
    if (r < 0)
        return r;

    *ret = TAKE(settings);
    return 0;
}

const char *settings_need_restart(const struct settings *running, const struct settings *fresh)
{
    static const char *const keys[] = {
        "listen",
        "state_dir",
        "socket",
        "socket_mode",
        "socket_group",
        "dcmi",
        "tls_certificate",
        "tls_key",
        "http_timeout",
        "max_agents",
        "max_agents_per_user",
    };

    for (size_t i = 0; i < LENGTH(keys); i++) {
        const json_t *before = json_object_get(running->config, keys[i]),
                     *after = json_object_get(fresh->config, keys[i]);

        if (before != after && !json_equal(before, after))
            return keys[i];
    }
    return text_equal(running->tls_certificate ?: "", fresh->tls_certificate ?: "")
               ? NULL
               : "the TLS certificate";
}
