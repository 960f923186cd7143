#include "cli/client.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <strings.h>

#include "base/text.h"
#include "base/vector.h"

#define CONNECT_TIMEOUT_S 5L
#define SILENCE_TIMEOUT_S 300L /* the summary of a very long session takes a while */
#define REPLY_MAX (256 << 20)
#define ID_MAX 128

struct exchange {
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers;
    char detail[CURL_ERROR_SIZE];
    VECTOR(char) reply;
    FILE *download; /* takes a good reply in place of `reply` */
};

static void exchange_clear(struct exchange *exchange)
{
    curl_easy_cleanup(exchange->curl);
    curl_url_cleanup(exchange->url);
    curl_slist_free_all(exchange->headers);
    vector_clear(&exchange->reply);
}

static long patience_s = SILENCE_TIMEOUT_S;

void client_set_patience(long seconds)
{
    patience_s = seconds;
}

const char *client_url(void)
{
    const char *url = getenv("NPUPROF_URL");

    return url && url[0] ? url : CLIENT_DEFAULT_URL;
}

static long status_of(const struct exchange *exchange)
{
    long status = 0;

    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, UNUSED size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;

    if (exchange->download && status_of(exchange) == 200)
        return fwrite(data, 1, size, exchange->download);
    if (!size || exchange->reply.count + size > REPLY_MAX ||
        !vector_reserve(&exchange->reply, size))
        return 0;
    memcpy(exchange->reply.items + exchange->reply.count, data, size);
    exchange->reply.count += size;
    return size;
}

static bool is_loopback(CURLU *url)
{
    struct in_addr address;
    char *host;

    if (curl_url_get(url, CURLUPART_HOST, &host, 0) != CURLUE_OK)
        return false;

    bool is = strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
              (inet_aton(host, &address) && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
    curl_free(host);
    return is;
}

static int set_url(struct exchange *exchange, const char *route, struct error *error)
{
    const char *base = client_url();
    bool is_http = text_after(base, "http://") || text_after(base, "https://");
    int length = (int)strlen(base);
    AUTO_FREE char *url = NULL;

    while (length > 0 && base[length - 1] == '/')
        length--;
    if (asprintf(&url, "%s%.*s%s", is_http ? "" : "http://", length, base, route) < 0)
        return error_no_memory(error);
    if ((!is_http && strstr(base, "://")) || strpbrk(base, "?# ") ||
        curl_url_set(exchange->url, CURLUPART_URL, url, 0) != CURLUE_OK)
        return error_set(error, -EINVAL, "bad_url",
                         "NPUPROF_URL is '%s'; it must be like " CLIENT_DEFAULT_URL, base);

    curl_easy_setopt(exchange->curl, CURLOPT_CURLU, exchange->url);
    /* Nodes behind a proxy set http_proxy for pip, and seldom exempt themselves. */
    if (is_loopback(exchange->url))
        curl_easy_setopt(exchange->curl, CURLOPT_PROXY, "");
    return 0;
}

static bool add_to_query(CURLU *url, const char *name, const json_t *value)
{
    AUTO_FREE char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    AUTO_FREE char *pair = NULL;

    return dumped && asprintf(&pair, "%s=%s", name, json_string_value(value) ?: dumped) >= 0 &&
           curl_url_set(url, CURLUPART_QUERY, pair, CURLU_APPENDQUERY | CURLU_URLENCODE) ==
               CURLUE_OK;
}

static bool set_query(struct exchange *exchange, const json_t *params)
{
    const char *name;
    json_t *value;
    bool ok = true;

    json_object_foreach ((json_t *)params, name, value) {
        for (size_t i = 0; i < json_array_size(value); i++)
            ok = ok && add_to_query(exchange->url, name, json_array_get(value, i));
        ok = ok && (json_is_array(value) || add_to_query(exchange->url, name, value));
    }
    return ok;
}

static bool add_header(struct exchange *exchange, const char *header)
{
    struct curl_slist *headers = curl_slist_append(exchange->headers, header);

    exchange->headers = headers ?: exchange->headers;
    return headers != NULL;
}

static bool set_body(struct exchange *exchange, const json_t *params)
{
    AUTO_FREE char *body = params ? json_dumps(params, JSON_COMPACT) : strdup("{}");

    return body && add_header(exchange, "Content-Type: application/json") &&
           curl_easy_setopt(exchange->curl, CURLOPT_COPYPOSTFIELDS, body) == CURLE_OK;
}

static int set_token(struct exchange *exchange, struct error *error)
{
    const char *token = getenv("NPUPROF_TOKEN") ?: "";
    size_t length = strcspn(token, "\r\n");
    AUTO_FREE char *header = NULL;

    if (token[length + strspn(token + length, "\r\n")])
        return error_set(error, -EINVAL, "bad_token", "NPUPROF_TOKEN must be a single line");
    if (length > 0 && (asprintf(&header, "Authorization: Bearer %.*s", (int)length, token) < 0 ||
                       !add_header(exchange, header)))
        return error_no_memory(error);
    return 0;
}

static int prepare(struct exchange *exchange, const char *method, const char *route,
                   const json_t *params, struct error *error)
{
    CURL *curl = exchange->curl = curl_easy_init();

    exchange->url = curl_url();
    if (!curl || !exchange->url)
        return error_no_memory(error);

    int r = set_url(exchange, route, error);
    if (r >= 0)
        r = set_token(exchange, error);
    if (r < 0)
        return r;
    if (!(text_equal(method, "POST") ? set_body : set_query)(exchange, params))
        return error_no_memory(error);

    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "npuprof/" NPUPROF_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience_s);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    return 0;
}

static json_t *parse_reply(const struct exchange *exchange)
{
    return json_loadb(exchange->reply.items, exchange->reply.count, 0, NULL);
}

static int not_the_daemon(const struct exchange *exchange, struct error *error)
{
    return error_set(error, -EPROTO, "not_npuprofd",
                     "%s answered HTTP %ld, and not as npuprofd does; check NPUPROF_URL",
                     client_url(), status_of(exchange));
}

static int refusal(const struct exchange *exchange, struct error *error)
{
    static char kept_code[64];
    json_auto_t *reply = parse_reply(exchange);
    const char *code, *message;

    if (json_unpack(reply, "{s:{s:s, s:s}}", "error", "code", &code, "message", &message) < 0)
        return not_the_daemon(exchange, error);
    snprintf(kept_code, sizeof(kept_code), "%s", code);
    return error_set(error, -EREMOTEIO, kept_code, "%s%s", message,
                     status_of(exchange) == 401 ? " (this command sends NPUPROF_TOKEN)" : "");
}

static int perform(struct exchange *exchange, const char *method, const char *route,
                   const json_t *params, struct error *error)
{
    int r = prepare(exchange, method, route, params, error);
    if (r < 0)
        return r;

    CURLcode code = curl_easy_perform(exchange->curl);
    if (code == CURLE_COULDNT_CONNECT)
        return error_set(error, -ECONNREFUSED, "no_daemon",
                         "no daemon answers at %s; start one (systemctl start npuprofd), or set "
                         "NPUPROF_URL",
                         client_url());
    if (code != CURLE_OK)
        return error_set(error, -EIO, "connection", "no whole answer from %s: %s", client_url(),
                         exchange->detail[0] ? exchange->detail : curl_easy_strerror(code));
    return status_of(exchange) / 100 == 2 ? 0 : refusal(exchange, error);
}

int client_call(const char *method, const char *route, const json_t *params, json_t **ret,
                struct error *error)
{
    CLEANUP(exchange_clear) struct exchange exchange = { 0 };
    int r = perform(&exchange, method, route, params, error);

    if (r < 0)
        return r;
    *ret = status_of(&exchange) == 204 ? json_object() : parse_reply(&exchange);
    return json_is_object(*ret) ? 0 : not_the_daemon(&exchange, error);
}

static int session_route(char **ret, const char *id, const char *suffix, struct error *error)
{
    size_t length =
        strspn(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:");

    if (length == 0 || length > ID_MAX || id[length] || id[0] == '.')
        return error_set(error, -ENOENT, "no_such_session",
                         "'%.128s' is not a session id; 'npuprof sessions' lists them", id);
    return asprintf(ret, "/sessions/%s%s", id, suffix) < 0 ? error_no_memory(error) : 0;
}

int client_call_session(const char *method, const char *id, const char *suffix,
                        const json_t *params, json_t **ret, struct error *error)
{
    AUTO_FREE char *route = NULL;
    int r = session_route(&route, id, suffix, error);

    return r < 0 ? r : client_call(method, route, params, ret, error);
}

int client_download_session(const char *id, FILE *out, struct error *error)
{
    CLEANUP(exchange_clear) struct exchange exchange = { .download = out };
    AUTO_FREE char *route = NULL;
    int r = session_route(&route, id, "/session.db", error);

    return r < 0 ? r : perform(&exchange, "GET", route, NULL, error);
}
