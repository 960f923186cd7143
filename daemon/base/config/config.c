/* Not read with inih, which as distributions build it cuts lines at 200 bytes and keeps a "# note".
 */
#include "base/config/config.h"

#include <ctype.h>
#include <limits.h>

#include "base/config/access.h"
#include "base/config/endpoint.h"
#include "base/parse/input.h"
#include "base/text.h"
#include "proto/control.h"

#define DAY_S 86400.0
#define PEBIBYTE 0x1p50

static const char *const trigger_choices[] = {
    "slow_step", "slowdown", "stall", "dead_worker", "device", "ttft", "itl", "none", NULL,
};

const struct param config_params[] = {
    { "listen", PARAM_TEXT, 1, 300 },
    { "state_dir", PARAM_TEXT, 1, PATH_MAX - 256 },
    { "socket", PARAM_TEXT, 1, PATH_MAX },
    { "socket_mode", PARAM_TEXT, 3, 4 },
    { "socket_group", PARAM_TEXT, 1, 255 },
    { "dcmi", PARAM_TEXT, 1, PATH_MAX },
    { "sample_hz", PARAM_INTEGER, 1, 50 },
    { "stack_hz", PARAM_INTEGER, 0, CONTROL_STACK_HZ_MAX },
    { "peak_tflops", PARAM_NUMBER, 0, 1e5 },
    { "peak_gb_per_s", PARAM_NUMBER, 0, 1e6 },
    { "token_file", PARAM_TEXT, 1, PATH_MAX },
    { "allow_from", PARAM_LIST, 1, 64 },
    { "allow_hosts", PARAM_LIST, 1, 255 },
    { "allow_groups", PARAM_LIST, 1, 64 },
    { "tls_certificate", PARAM_TEXT, 1, PATH_MAX },
    { "tls_key", PARAM_TEXT, 1, PATH_MAX },
    { "http_timeout", PARAM_DURATION, 1, 3600 },
    { "engine_windows", PARAM_BOOLEAN },
    { "max_agents", PARAM_INTEGER, 1, 16384 },
    { "max_agents_per_user", PARAM_INTEGER, 1, 16384 },
    { "agent_timeout", PARAM_DURATION, 0.01, 20 },
    { "disk_timeout", PARAM_DURATION, 0.01, 3600 },
    { "max_duration", PARAM_DURATION, 0.1, 7 * DAY_S },
    { "max_session_size", PARAM_SIZE, 1 << 20, PEBIBYTE },
    { "min_free_space", PARAM_SIZE, 0, PEBIBYTE },
    { "recorder", PARAM_DURATION, 0, RECORDER_SECONDS_MAX },
    { "recorder_size", PARAM_SIZE, RECORDER_SIZE_MIN, RECORDER_SIZE_MAX },
    { "triggers", PARAM_LIST, .choices = trigger_choices },
    { "trigger_ttft", PARAM_DURATION, 0, DAY_S },
    { "trigger_itl", PARAM_DURATION, 0, DAY_S },
    { "trigger_stall", PARAM_DURATION, 0.1, DAY_S },
    { "trigger_delay", PARAM_DURATION, 0, DAY_S },
    { "trigger_interval", PARAM_DURATION, 1, 365 * DAY_S },
    { "webhook", PARAM_TEXT, 1, WEBHOOK_URL_MAX },
    { "webhook_file", PARAM_TEXT, 1, PATH_MAX },
    { "webhook_timeout", PARAM_DURATION, 0.01, 60 },
    { "keep_size", PARAM_SIZE, 0, PEBIBYTE },
    { "keep_sessions", PARAM_INTEGER, 0, 1e6 },
    { "keep_for", PARAM_DURATION, 0, 36500 * DAY_S },
    { 0 },
};

static int check_networks(const json_t *networks, struct error *error)
{
    for (size_t i = 0; i < json_array_size(networks); i++) {
        const char *text = json_string_value(json_array_get(networks, i));

        if (!access_is_network(text))
            return error_set(
                error, -EINVAL, "configuration",
                "'%s' in allow_from is not an address, or a network such as 10.0.0.0/8", text);
    }
    return 0;
}

int config_check_webhook(const char *url, const char *source, struct error *error)
{
    const char *rest = text_after(url, "http://") ?: text_after(url, "https://") ?: "";
    bool is_sound = strcspn(rest, ":/?#") > 0 && strlen(url) <= WEBHOOK_URL_MAX;

    for (; *rest; rest++)
        is_sound &= isgraph((unsigned char)*rest) != 0;
    if (is_sound)
        return 0;
    return error_set(error, -EINVAL, "configuration",
                     "%s must hold one URL, of up to %d ASCII characters with no space, such as "
                     "http://127.0.0.1:9093/api/v2/alerts",
                     source, WEBHOOK_URL_MAX);
}

int config_set(json_t *config, const char *key, const char *value, struct error *error)
{
    int r = params_set_text(config, config_params, key, value, error);

    if (r < 0)
        return r;
    if (text_equal(key, "listen"))
        return endpoint_parse(&(struct endpoint){ 0 }, value, error);
    if (text_equal(key, "allow_from"))
        return check_networks(json_object_get(config, key), error);
    if (text_equal(key, "webhook"))
        return config_check_webhook(value, "'webhook'", error);
    if (text_equal(key, "webhook_file") && strstr(value, "://")) /* else an error would quote it */
        return error_set(error, -EINVAL, "configuration",
                         "'webhook_file' must be a path; a URL goes in 'webhook'");
    if (text_equal(key, "socket_mode") &&
        (value[strspn(value, "01234567")] || strtol(value, NULL, 8) > 0777))
        return error_set(error, -EINVAL, "configuration",
                         "'socket_mode' must be octal, such as 0660");
    return 0;
}

/* A # begins a comment only after a space, and not in quotes, so that a path may hold one. */
static char *bare_value(char *value)
{
    value = text_trim(value);

    char *closing = value[0] == '"' || value[0] == '\'' ? strchr(value + 1, value[0]) : NULL;
    const char *after = closing ? closing + 1 + strspn(closing + 1, " \t") : NULL;
    if (after && (!after[0] || after[0] == '#')) {
        *closing = '\0';
        return value + 1;
    }
    for (char *c = value; *c; c++)
        if (*c == '#' && (c == value || isspace((unsigned char)c[-1])))
            c[0] = c[1] = '\0';
    return text_trim(value);
}

static int read_line(json_t *config, char *line, struct error *error)
{
    char *value = text_trim(line);

    if (!value[0] || value[0] == '#' || value[0] == ';')
        return 0;

    char *key = text_trim(strsep(&value, "="));
    if (!value || strchr(key, '/')) /* a URL's = is no key's, and what precedes it may be secret */
        return error_set(error, -EINVAL, "configuration", "expected 'key = value'");

    const struct param *param = params_find(config_params, key);
    if (!param)
        return error_set(error, -EINVAL, "configuration",
                         "unknown setting '%.64s'; share/doc/npuprof/npuprofd.conf lists them",
                         key);
    if (param->type != PARAM_LIST && json_object_get(config, key))
        return error_set(error, -EINVAL, "configuration", "'%s' is set twice; keep one", key);
    return config_set(config, key, bare_value(value), error);
}

int config_read(json_t *config, const char *path, bool may_be_absent, struct error *error)
{
    AUTO_FREE char *text = NULL;
    int r = input_read_text(&text, path, "configuration", "configuration", error);
    unsigned number = 1;
    struct error cause;

    if (r < 0)
        return r == -ENOENT && may_be_absent ? 0 : r;
    for (char *rest = text, *line; (line = text_next_line(&rest)); number++)
        if (read_line(config, line, &cause) < 0)
            return error_set(error, -EINVAL, "configuration", "%s, line %u: %s", path, number,
                             cause.message);
    return 0;
}
