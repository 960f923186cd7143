#include "cli/remote/collector.h"

#include <ctype.h>
#include <sys/param.h>

#include "base/text.h"
#include "cli/remote/client.h"
#include "cli/views/terminal.h"
#include "proto/clock.h"

#define TRACES_PATH "/v1/traces"
#define REPLY_MAX (64 << 10)
#define TIMEOUT_DEFAULT_NS (10 * NS_PER_S)
#define RETRIES_DEFAULT 4
#define FIRST_PAUSE_MS 500L
#define LONGEST_PAUSE_MS 60000L
#define HEADER_NAME_MARKS "!#$%&'*+-.^_`|~"

const struct param collector_params[] = {
    { "endpoint", PARAM_TEXT, 1, 4096, .help = "The collector, as http://HOST:4318" },
    { "header", PARAM_PAIRS, 1, 8192, .help = "Send this header, as NAME=VALUE" },
    { "timeout", PARAM_DURATION, 0.001, 3600, .help = "For each message. Default: 10s" },
    { "retries", PARAM_INTEGER, 0, 20, .help = "While the collector is away or busy. Default: 4" },
    { 0 },
};

struct collector {
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers;
    char *name, *remark;
    int64_t retries, rejected;
    char detail[CURL_ERROR_SIZE];
    char reply[REPLY_MAX + 1];
    size_t reply_size;
};

void collector_free(struct collector *collector)
{
    if (!collector)
        return;
    curl_easy_cleanup(collector->curl);
    curl_url_cleanup(collector->url);
    curl_slist_free_all(collector->headers);
    curl_free(collector->name);
    free(collector->remark);
    free(collector);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

static bool add_traces_path(CURLU *url)
{
    char *path;

    if (curl_url_get(url, CURLUPART_PATH, &path, 0) != CURLUE_OK)
        return false;

    int size = (int)strlen(path);
    while (size > 0 && path[size - 1] == '/')
        path[--size] = '\0';

    bool has_it = text_equal(path + MAX(size - (int)strlen(TRACES_PATH), 0), TRACES_PATH);
    AUTO_FREE char *whole = text_format("%s%s", path, has_it ? "" : TRACES_PATH);
    curl_free(path);
    return whole && curl_url_set(url, CURLUPART_PATH, whole, 0) == CURLUE_OK;
}

static bool set_name(struct collector *collector)
{
    CURLU *shown = curl_url_dup(collector->url);

    curl_url_set(shown, CURLUPART_USER, NULL, 0);
    curl_url_set(shown, CURLUPART_PASSWORD, NULL, 0);
    curl_url_set(shown, CURLUPART_QUERY, NULL, 0);
    curl_url_get(shown, CURLUPART_URL, &collector->name, 0);
    curl_url_cleanup(shown);
    return collector->name != NULL;
}

static int set_url(struct collector *collector, const json_t *options, struct error *error)
{
    const char *option = params_text(options, "endpoint", NULL);
    const char *exact = option ? NULL : variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    const char *url = option ?: exact ?: variable("OTEL_EXPORTER_OTLP_ENDPOINT");

    if (!url)
        return error_set(error, -EINVAL, "usage",
                         "give -o FILE or --endpoint URL, or set OTEL_EXPORTER_OTLP_ENDPOINT");
    if ((!text_after(url, "http://") && !text_after(url, "https://")) ||
        curl_url_set(collector->url, CURLUPART_URL, url, 0) != CURLUE_OK)
        return error_set(error, -EINVAL, "usage",
                         "the collector's endpoint must be a URL like http://HOST:4318");
    return (exact || add_traces_path(collector->url)) && set_name(collector)
               ? 0
               : error_no_memory(error);
}

static bool is_header(const char *name, const char *value)
{
    for (const char *c = name; *c; c++)
        if (!isascii(*c) || (!isalnum(*c) && !strchr(HEADER_NAME_MARKS, *c)))
            return false;
    for (const char *c = value; *c; c++)
        if (isascii(*c) && iscntrl(*c))
            return false;
    return name[0];
}

/* A value is likely a secret, so no message shows one. */
static int add_header(struct collector *collector, const char *name, const char *value,
                      struct error *error)
{
    if (!is_header(name, value))
        return error_set(error, -EINVAL, "usage",
                         "a header must be NAME=VALUE, with one word as its name and no control "
                         "character in its value");

    AUTO_FREE char *line = text_format("%s: %s", name, value);
    struct curl_slist *headers = line ? curl_slist_append(collector->headers, line) : NULL;
    collector->headers = headers ?: collector->headers;
    return headers ? 0 : error_no_memory(error);
}

/* As a=1,b=2, with the values percent-encoded. */
static int add_listed_headers(struct collector *collector, const char *list, struct error *error)
{
    AUTO_FREE char *copy = strdup(list);
    int r = copy ? 0 : error_no_memory(error);

    for (char *rest = copy, *pair; r >= 0 && (pair = strsep(&rest, ","));) {
        char *name = text_trim(strsep(&pair, "="));
        char *value = pair ? curl_easy_unescape(collector->curl, text_trim(pair), 0, NULL) : NULL;

        if (name[0] || pair)
            r = add_header(collector, value ? name : "", value ?: "", error);
        curl_free(value);
    }
    return r;
}

static int set_headers(struct collector *collector, const json_t *options, struct error *error)
{
    const char *name, *list = variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS")
                                  ?: variable("OTEL_EXPORTER_OTLP_HEADERS");
    json_t *value, *given = json_object_get(options, "header");
    int r = add_header(collector, "Content-Type", "application/json", error);

    json_object_foreach (given, name, value)
        r = r ?: add_header(collector, name, json_string_value(value), error);
    return r || given || !list ? r : add_listed_headers(collector, list, error);
}

static size_t on_reply(char *data, UNUSED size_t one, size_t size, void *context)
{
    struct collector *collector = context;
    size_t kept = MIN(size, REPLY_MAX - collector->reply_size);

    memcpy(collector->reply + collector->reply_size, data, kept);
    collector->reply_size += kept;
    collector->reply[collector->reply_size] = '\0';
    return size;
}

static void set_options(struct collector *collector, const json_t *options)
{
    CURL *curl = collector->curl;

    client_set_up_curl(curl, collector->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, collector->headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     (long)MAX(params_ns(options, "timeout", TIMEOUT_DEFAULT_NS) / NS_PER_MS, 1));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, collector->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, collector);
    if (variable("OTEL_EXPORTER_OTLP_CERTIFICATE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, variable("OTEL_EXPORTER_OTLP_CERTIFICATE"));
}

int collector_new(struct collector **ret, const json_t *options, struct error *error)
{
    AUTO(collector) collector = calloc(1, sizeof(*collector));

    if (!collector)
        return error_no_memory(error);
    collector->curl = curl_easy_init();
    collector->url = curl_url();
    collector->retries = params_integer(options, "retries", RETRIES_DEFAULT);
    if (!collector->curl || !collector->url)
        return error_no_memory(error);

    int r = set_url(collector, options, error) ?: set_headers(collector, options, error);
    if (r < 0)
        return r;
    set_options(collector, options);

    *ret = TAKE(collector);
    return 0;
}

static int note_acceptance(struct collector *collector, int64_t spans, struct error *error)
{
    json_auto_t *reply = json_loads(collector->reply, 0, NULL);
    const json_t *partial = json_object_get(reply, "partialSuccess");
    const json_t *count = json_object_get(partial, "rejectedSpans"); /* a string, or a number */
    const char *remark = json_string_value(json_object_get(partial, "errorMessage"));
    const char *type = NULL;

    curl_easy_getinfo(collector->curl, CURLINFO_CONTENT_TYPE, &type);
    if (collector->reply_size == REPLY_MAX || (!reply && text_after(type ?: "", "text/html")))
        return error_set(error, -EPROTO, "not_a_collector",
                         "%s did not answer as a collector does; OTLP/HTTP's usual port is 4318",
                         collector->name);

    int64_t rejected = json_is_string(count) ? strtoll(json_string_value(count), NULL, 10)
                                             : json_integer_value(count);
    collector->rejected += MIN(MAX(rejected, 0), spans);
    if (!collector->remark && remark && remark[0])
        collector->remark = strdup(remark);
    return 0;
}

static const char *remedy(long status)
{
    switch (status) {
    case 401:
    case 403:
        return "; check --header or OTEL_EXPORTER_OTLP_HEADERS";
    case 413:
        return "; lower --batch-size";
    case 415:
        return "; it must take OTLP as JSON, as the OpenTelemetry Collector does";
    default:
        return status < 429 && status != 400 ? "; check the endpoint" : "";
    }
}

/* -EAGAIN if the protocol allows another try. */
static int post(struct collector *collector, int64_t spans, struct error *error)
{
    long status = 0;

    collector->reply[collector->reply_size = 0] = collector->detail[0] = '\0';

    CURLcode code = curl_easy_perform(collector->curl);
    bool is_passing = code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT ||
                      code == CURLE_GOT_NOTHING || code == CURLE_SEND_ERROR ||
                      code == CURLE_RECV_ERROR;
    if (code != CURLE_OK)
        return error_set(
            error, is_passing ? -EAGAIN : -EIO, "connection", "no answer from %s: %s%s",
            collector->name, collector->detail[0] ? collector->detail : curl_easy_strerror(code),
            strstr(collector->name, ":4317/") ? "; that is gRPC's port: use 4318" : "");

    curl_easy_getinfo(collector->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2)
        return note_acceptance(collector, spans, error);

    json_auto_t *reply = json_loads(collector->reply, 0, NULL);
    const char *why = json_string_value(json_object_get(reply, "message")) ?: collector->reply;
    return error_set(error, status == 429 || (status >= 502 && status <= 504) ? -EAGAIN : -EIO,
                     "collector_refused", "%s answered HTTP %ld%s%.*s%s", collector->name, status,
                     why[0] ? ": " : "", (int)MIN(strcspn(why, "\r\n"), 160), why, remedy(status));
}

/* With jitter, so that many nodes do not return at once. */
static void pause_before(const struct collector *collector, int retry, const struct error *error)
{
    long pause_ms = FIRST_PAUSE_MS << retry;
    curl_off_t asked_s = 0;

    curl_easy_getinfo(collector->curl, CURLINFO_RETRY_AFTER, &asked_s);
    pause_ms += monotonic_ns() % (pause_ms / 2);
    pause_ms = MIN(MAX(pause_ms, MIN(asked_s, LONGEST_PAUSE_MS) * 1000), LONGEST_PAUSE_MS);
    say(stderr, "warning: %s; trying again in %.1f s", error->message, (double)pause_ms / 1000);
    nanosleep(&(struct timespec){ pause_ms / 1000, pause_ms % 1000 * NS_PER_MS }, NULL);
}

int collector_send(void *context, const char *text, size_t size, int64_t spans, struct error *error)
{
    struct collector *collector = context;

    curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDS, text);
    curl_easy_setopt(collector->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    for (int retry = 0;; retry++) {
        int r = post(collector, spans, error);

        if (r != -EAGAIN || retry == collector->retries)
            return r;
        pause_before(collector, retry, error);
    }
}

const char *collector_name(const struct collector *collector)
{
    return collector->name;
}

int64_t collector_rejected(const struct collector *collector)
{
    return collector->rejected;
}

const char *collector_remark(const struct collector *collector)
{
    return collector->remark;
}
