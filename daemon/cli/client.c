#include "cli/client.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <strings.h>

#include "base/text.h"
#include "base/vector.h"
#include "proto/clock.h"

#define CONNECT_TIMEOUT_S 5L
#define SILENCE_TIMEOUT_S 300L /* the summary of a very long session takes a while */
#define REPLY_MAX (256 << 20)
#define ID_MAX 128

static const struct client_target *aim;

struct exchange {
    const struct client_target *target; /* NULL: the environment's */
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers, *connect_to;
    char detail[CURL_ERROR_SIZE];
    VECTOR(char) reply;
    FILE *download; /* takes a good reply in place of `reply` */
    int64_t received_ns;
};

static void exchange_clear(struct exchange *exchange)
{
    curl_easy_cleanup(exchange->curl);
    curl_url_cleanup(exchange->url);
    curl_slist_free_all(exchange->headers);
    curl_slist_free_all(exchange->connect_to);
    vector_clear(&exchange->reply);
}

static long patience_s = SILENCE_TIMEOUT_S;

void client_set_patience(long seconds)
{
    patience_s = seconds;
}

static const char *url_of(const struct client_target *target)
{
    const char *url = target ? target->url : getenv("NPUPROF_URL");

    return url && url[0] ? url : CLIENT_DEFAULT_URL;
}

void client_aim(const struct client_target *target)
{
    aim = target;
}

const char *client_url(void)
{
    return url_of(aim);
}

static const char *url_setting(const struct exchange *exchange)
{
    return exchange->target ? "--nodes" : "NPUPROF_URL";
}

static const char *own_token(const struct exchange *exchange)
{
    return exchange->target ? exchange->target->token : NULL;
}

static const char *token_setting(const struct exchange *exchange)
{
    return own_token(exchange) ? "the node's token_file" : "NPUPROF_TOKEN";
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

    exchange->received_ns = exchange->received_ns ?: clock_ns(CLIENT_CLOCK);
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
    const char *base = url_of(exchange->target);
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
    if (!exchange->target || !exchange->target->connect_to)
        return 0;
    exchange->connect_to = curl_slist_append(NULL, exchange->target->connect_to);
    if (!exchange->connect_to)
        return error_no_memory(error);
    curl_easy_setopt(exchange->curl, CURLOPT_CONNECT_TO, exchange->connect_to);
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
    const char *token = own_token(exchange) ?: getenv("NPUPROF_TOKEN") ?: "";
    size_t length = strcspn(token, "\r\n");
    AUTO_FREE char *header = NULL;

    if (token[length + strspn(token + length, "\r\n")])
        return error_set(error, -EINVAL, "bad_token", "%s must be a single line",
                         token_setting(exchange));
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

    if (getenv("CURL_CA_BUNDLE")) /* curl reads it, and its library does not */
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("CURL_CA_BUNDLE"));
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
                     "%s answered HTTP %ld, and not as npuprofd does; check %s",
                     url_of(exchange->target), status_of(exchange), url_setting(exchange));
}

static int refusal(const struct exchange *exchange, struct error *error)
{
    static char kept_code[64];
    json_auto_t *reply = parse_reply(exchange);
    const char *code, *message;

    if (json_unpack(reply, "{s:{s:s, s:s}}", "error", "code", &code, "message", &message) < 0)
        return not_the_daemon(exchange, error);
    snprintf(kept_code, sizeof(kept_code), "%s", code);
    if (status_of(exchange) != 401)
        return error_set(error, -EREMOTEIO, kept_code, "%s", message);
    return error_set(error, -EREMOTEIO, kept_code, "%s (this command sends %s)", message,
                     token_setting(exchange));
}

static int conclude(const struct exchange *exchange, CURLcode code, struct error *error)
{
    const char *url = url_of(exchange->target);

    if (code == CURLE_COULDNT_CONNECT)
        return error_set(error, -ECONNREFUSED, "no_daemon",
                         "no daemon answers at %s; start one (systemctl start npuprofd), or %s %s",
                         url, exchange->target ? "check" : "set", url_setting(exchange));
    if (code != CURLE_OK)
        return error_set(error, -EIO, "connection", "no whole answer from %s: %s", url,
                         exchange->detail[0] ? exchange->detail : curl_easy_strerror(code));
    return status_of(exchange) / 100 == 2 ? 0 : refusal(exchange, error);
}

static int read_body(const struct exchange *exchange, json_t **ret, struct error *error)
{
    *ret = status_of(exchange) == 204 ? json_object() : parse_reply(exchange);
    return json_is_object(*ret) ? 0 : not_the_daemon(exchange, error);
}

static int perform(struct exchange *exchange, const char *method, const char *route,
                   const json_t *params, struct error *error)
{
    exchange->target = aim;
    return prepare(exchange, method, route, params, error)
               ?: conclude(exchange, curl_easy_perform(exchange->curl), error);
}

int client_call(const char *method, const char *route, const json_t *params, json_t **ret,
                struct error *error)
{
    CLEANUP(exchange_clear) struct exchange exchange = { 0 };

    return perform(&exchange, method, route, params, error) ?: read_body(&exchange, ret, error);
}

int client_session_route(char **ret, const char *id, const char *suffix, struct error *error)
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
    int r = client_session_route(&route, id, suffix, error);

    return r < 0 ? r : client_call(method, route, params, ret, error);
}

int client_download_session(const char *id, FILE *out, struct error *error)
{
    CLEANUP(exchange_clear) struct exchange exchange = { .download = out };
    AUTO_FREE char *route = NULL;
    int r = client_session_route(&route, id, "/session.db", error);

    return r < 0 ? r : perform(&exchange, "GET", route, NULL, error);
}

struct client_pool {
    CURLM *multi;
    size_t in_flight;
};

struct flight {
    struct exchange exchange;
    client_callback *done;
    void *context;
    int64_t sent_ns;
};

int client_pool_new(struct client_pool **ret, size_t targets, struct error *error)
{
    AUTO_FREE struct client_pool *pool = calloc(1, sizeof(*pool));

    if (!pool || !(pool->multi = curl_multi_init()))
        return error_no_memory(error);
    curl_multi_setopt(pool->multi, CURLMOPT_MAXCONNECTS, (long)targets + 1);
    *ret = TAKE(pool);
    return 0;
}

void client_pool_free(struct client_pool *pool)
{
    if (pool)
        curl_multi_cleanup(pool->multi);
    free(pool);
}

static int take_off(struct client_pool *pool, struct flight *flight,
                    const struct client_request *request, struct error *error)
{
    long patience_ms = request->patience_ns / NS_PER_MS;
    int r = prepare(&flight->exchange, request->method, request->route, request->params, error);
    CURL *curl = flight->exchange.curl;

    if (r < 0)
        return r;
    curl_easy_setopt(curl, CURLOPT_PRIVATE, flight);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, patience_ms);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience_ms / 1000 + 1);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, request->download ? 0 : patience_ms);
    flight->sent_ns = clock_ns(CLIENT_CLOCK);
    return curl_multi_add_handle(pool->multi, curl) == CURLM_OK ? 0 : error_no_memory(error);
}

void client_pool_send(struct client_pool *pool, const struct client_request *request)
{
    struct flight *flight = malloc(sizeof(*flight));
    struct client_reply reply = { 0 };

    if (flight)
        *flight = (struct flight){ { request->target, .download = request->download },
                                   request->done,
                                   request->context };
    reply.result =
        flight ? take_off(pool, flight, request, &reply.error) : error_no_memory(&reply.error);
    if (reply.result >= 0) {
        pool->in_flight++;
        return;
    }
    if (flight)
        exchange_clear(&flight->exchange);
    free(flight);
    request->done(request->context, &reply);
}

static void land(struct client_pool *pool, CURL *curl, CURLcode code)
{
    AUTO_FREE struct flight *flight = NULL;
    json_auto_t *body = NULL;

    curl_easy_getinfo(curl, CURLINFO_PRIVATE, (char **)&flight);
    curl_multi_remove_handle(pool->multi, curl);
    pool->in_flight--;

    struct exchange *exchange = &flight->exchange;
    struct client_reply reply = { .sent_ns = flight->sent_ns,
                                  .received_ns = exchange->received_ns };
    reply.result = conclude(exchange, code, &reply.error);
    if (reply.result >= 0 && !exchange->download)
        reply.result = read_body(exchange, &body, &reply.error);
    reply.body = reply.result < 0 ? NULL : body;
    exchange_clear(exchange);
    flight->done(flight->context, &reply);
}

int client_pool_run(struct client_pool *pool, struct error *error)
{
    CURLMcode code = CURLM_OK;

    while (code == CURLM_OK && pool->in_flight > 0) {
        bool has_landed = false;
        int count;

        code = curl_multi_perform(pool->multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(pool->multi, &count));) {
            land(pool, message->easy_handle, message->data.result);
            has_landed = true;
        }
        if (code == CURLM_OK && !has_landed)
            code = curl_multi_wait(pool->multi, NULL, 0, 1000, NULL);
    }
    if (code != CURLM_OK)
        return error_set(error, -EIO, "connection", "cannot call the nodes: %s",
                         curl_multi_strerror(code));
    return 0;
}
