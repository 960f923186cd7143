#include "cli/remote/client.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/text.h"
#include "base/vector.h"
#include "proto/clock.h"

#define CONNECT_PATIENCE_NS (5 * NS_PER_S)
#define SILENCE_PATIENCE_NS (300 * NS_PER_S) /* a very long session's summary takes a while */
#define REPLY_MAX (256 << 20)

static const struct client_target environment, *aim = &environment;

struct transfer {
    const struct client_target *target;
    CURL *curl;
    CURLU *url;
    struct curl_slist *headers, *connect_to;
    char detail[CURL_ERROR_SIZE];
    VECTOR(char) reply;
    FILE *download; /* takes a good reply in place of `reply` */
    int64_t received_ns;
};

static void transfer_clear(struct transfer *transfer)
{
    curl_easy_cleanup(transfer->curl);
    curl_url_cleanup(transfer->url);
    curl_slist_free_all(transfer->headers);
    curl_slist_free_all(transfer->connect_to);
    vector_clear(&transfer->reply);
}

static const char *url_of(const struct client_target *target)
{
    const char *url = target->url ?: getenv("NPUPROF_URL");

    return url && url[0] ? url : CLIENT_DEFAULT_URL;
}

void client_aim(const struct client_target *target)
{
    aim = target ?: &environment;
}

const char *client_url(void)
{
    return url_of(aim);
}

static const char *url_setting(const struct transfer *transfer)
{
    return transfer->target->url ? "--nodes" : "NPUPROF_URL";
}

static const char *token_setting(const struct transfer *transfer)
{
    return transfer->target->token ? "the node's token_file" : "NPUPROF_TOKEN";
}

static long status_of(const struct transfer *transfer)
{
    long status = 0;

    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, UNUSED size_t one, size_t size, void *context)
{
    struct transfer *transfer = context;

    transfer->received_ns = transfer->received_ns ?: clock_ns(CLIENT_CLOCK);
    if (transfer->download && status_of(transfer) == 200)
        return fwrite(data, 1, size, transfer->download);
    if (!size || transfer->reply.count + size > REPLY_MAX ||
        !vector_reserve(&transfer->reply, size))
        return 0;
    memcpy(transfer->reply.items + transfer->reply.count, data, size);
    transfer->reply.count += size;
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

void client_set_up_curl(CURL *curl, CURLU *url)
{
    curl_easy_setopt(curl, CURLOPT_CURLU, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "npuprof/" NPUPROF_VERSION);
    /* Nodes behind a proxy set http_proxy for pip, and seldom exempt themselves. */
    if (is_loopback(url))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (getenv("CURL_CA_BUNDLE")) /* curl reads it, and its library does not */
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("CURL_CA_BUNDLE"));
}

static int set_url(struct transfer *transfer, const char *route, struct error *error)
{
    const char *base = url_of(transfer->target);
    bool is_http = text_after(base, "http://") || text_after(base, "https://");
    int length = (int)strlen(base);
    AUTO_FREE char *url = NULL;

    while (length > 0 && base[length - 1] == '/')
        length--;
    if (asprintf(&url, "%s%.*s%s", is_http ? "" : "http://", length, base, route) < 0)
        return error_no_memory(error);
    if ((!is_http && strstr(base, "://")) || strpbrk(base, "?# ") ||
        curl_url_set(transfer->url, CURLUPART_URL, url, 0) != CURLUE_OK)
        return error_set(error, -EINVAL, "bad_url",
                         "NPUPROF_URL is '%s'; it must be like " CLIENT_DEFAULT_URL, base);

    client_set_up_curl(transfer->curl, transfer->url);
    if (!transfer->target->connect_to)
        return 0;
    transfer->connect_to = curl_slist_append(NULL, transfer->target->connect_to);
    if (!transfer->connect_to)
        return error_no_memory(error);
    curl_easy_setopt(transfer->curl, CURLOPT_CONNECT_TO, transfer->connect_to);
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

static bool set_query(struct transfer *transfer, const json_t *params)
{
    const char *name;
    json_t *value;
    bool ok = true;

    json_object_foreach ((json_t *)params, name, value) {
        for (size_t i = 0; i < json_array_size(value); i++)
            ok = ok && add_to_query(transfer->url, name, json_array_get(value, i));
        ok = ok && (json_is_array(value) || add_to_query(transfer->url, name, value));
    }
    return ok;
}

static bool add_header(struct transfer *transfer, const char *header)
{
    struct curl_slist *headers = curl_slist_append(transfer->headers, header);

    transfer->headers = headers ?: transfer->headers;
    return headers != NULL;
}

static bool set_body(struct transfer *transfer, const json_t *params)
{
    AUTO_FREE char *body = params ? json_dumps(params, JSON_COMPACT) : strdup("{}");

    return body && add_header(transfer, "Content-Type: application/json") &&
           curl_easy_setopt(transfer->curl, CURLOPT_COPYPOSTFIELDS, body) == CURLE_OK;
}

static int set_token(struct transfer *transfer, struct error *error)
{
    const char *token = transfer->target->token ?: getenv("NPUPROF_TOKEN") ?: "";
    AUTO_FREE char *header = NULL;

    token += strspn(token, " \t\r\n"); /* as the daemon reads its own */

    size_t length = strcspn(token, " \t\r\n");
    if (token[length + strspn(token + length, " \t\r\n")])
        return error_set(error, -EINVAL, "bad_token", "%s must be one word on a single line",
                         token_setting(transfer));
    if (length > 0 && (asprintf(&header, "Authorization: Bearer %.*s", (int)length, token) < 0 ||
                       !add_header(transfer, header)))
        return error_no_memory(error);
    return 0;
}

static void set_patience(const struct transfer *transfer)
{
    int64_t own_ns = transfer->target->patience_ns, silence_ns = own_ns ?: SILENCE_PATIENCE_NS;
    CURL *curl = transfer->curl;

    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS,
                     (long)((own_ns ?: CONNECT_PATIENCE_NS) / NS_PER_MS));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)(silence_ns / NS_PER_S + 1));
    if (!transfer->download)
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(own_ns / NS_PER_MS));
}

static int prepare(struct transfer *transfer, const char *method, const char *route,
                   const json_t *params, struct error *error)
{
    CURL *curl = transfer->curl = curl_easy_init();

    transfer->url = curl_url();
    if (!curl || !transfer->url)
        return error_no_memory(error);

    int r = set_url(transfer, route, error);
    if (r >= 0)
        r = set_token(transfer, error);
    if (r < 0)
        return r;
    if (!(text_equal(method, "POST") ? set_body : set_query)(transfer, params))
        return error_no_memory(error);

    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    set_patience(transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    return 0;
}

static json_t *parse_reply(const struct transfer *transfer)
{
    return json_loadb(transfer->reply.items, transfer->reply.count, 0, NULL);
}

static int not_the_daemon(const struct transfer *transfer, struct error *error)
{
    return error_set(error, -EPROTO, "not_npuprofd",
                     "%s answered HTTP %ld, and not as npuprofd does; check %s",
                     url_of(transfer->target), status_of(transfer), url_setting(transfer));
}

static int refusal(const struct transfer *transfer, struct error *error)
{
    static char kept_code[64];
    json_auto_t *reply = parse_reply(transfer);
    const char *code, *message;

    if (json_unpack(reply, "{s:{s:s, s:s}}", "error", "code", &code, "message", &message) < 0)
        return not_the_daemon(transfer, error);
    snprintf(kept_code, sizeof(kept_code), "%s", code);
    if (status_of(transfer) != 401)
        return error_set(error, -EREMOTEIO, kept_code, "%s", message);
    return error_set(error, -EREMOTEIO, kept_code, "%s (this command sends %s)", message,
                     token_setting(transfer));
}

static int conclude(const struct transfer *transfer, CURLcode code, struct error *error)
{
    const char *url = url_of(transfer->target);

    if (code == CURLE_COULDNT_CONNECT)
        return error_set(error, -ECONNREFUSED, "no_daemon",
                         "no daemon answers at %s; start one (systemctl start npuprofd), or %s %s",
                         url, transfer->target->url ? "check" : "set", url_setting(transfer));
    if (code != CURLE_OK)
        return error_set(error, -EIO, "connection", "no whole answer from %s: %s", url,
                         transfer->detail[0] ? transfer->detail : curl_easy_strerror(code));
    return status_of(transfer) / 100 == 2 ? 0 : refusal(transfer, error);
}

static int read_body(const struct transfer *transfer, json_t **ret, struct error *error)
{
    *ret = status_of(transfer) == 204 ? json_object() : parse_reply(transfer);
    return json_is_object(*ret) ? 0 : not_the_daemon(transfer, error);
}

static int perform(struct transfer *transfer, const char *method, const char *route,
                   const json_t *params, struct error *error)
{
    transfer->target = aim;
    return prepare(transfer, method, route, params, error)
               ?: conclude(transfer, curl_easy_perform(transfer->curl), error);
}

int client_call(const char *method, const char *route, const json_t *params, json_t **ret,
                struct error *error)
{
    CLEANUP(transfer_clear) struct transfer transfer = { 0 };

    return perform(&transfer, method, route, params, error) ?: read_body(&transfer, ret, error);
}

int client_session_route(char **ret, const char *id, const char *suffix, struct error *error)
{
    /* curl would take . and .. for steps in the path. */
    if (!id[0] || id[0] == '.' || strchr(id, '/'))
        return error_set(error, -ENOENT, "no_such_session",
                         "'%.128s' is not a session id; 'npuprof sessions' lists them", id);

    char *escaped = curl_easy_escape(NULL, id, 0);
    *ret = escaped ? text_format("/sessions/%s%s", escaped, suffix) : NULL;
    curl_free(escaped);
    return *ret ? 0 : error_no_memory(error);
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
    CLEANUP(transfer_clear) struct transfer transfer = { .download = out };
    AUTO_FREE char *route = NULL;
    int r = client_session_route(&route, id, "/session.db", error);

    return r < 0 ? r : perform(&transfer, "GET", route, NULL, error);
}

struct client_pool {
    CURLM *multi;
    size_t under_way;
};

struct pooled_call {
    struct transfer transfer;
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

static int begin_pooled(struct client_pool *pool, struct pooled_call *call,
                        const struct client_request *request, struct error *error)
{

    int r = prepare(&call->transfer, request->method, request->route, request->params, error);
    CURL *curl = call->transfer.curl;

    if (r < 0)
        return r;
    curl_easy_setopt(curl, CURLOPT_PRIVATE, call);

    call->sent_ns = clock_ns(CLIENT_CLOCK);
    return curl_multi_add_handle(pool->multi, curl) == CURLM_OK ? 0 : error_no_memory(error);
}

void client_pool_send(struct client_pool *pool, const struct client_request *request)
{
    struct pooled_call *call = malloc(sizeof(*call));
    struct client_reply reply = { 0 };

    if (call)
        *call = (struct pooled_call){ { request->target, .download = request->download },
                                      request->done,
                                      request->context };
    reply.result =
        call ? begin_pooled(pool, call, request, &reply.error) : error_no_memory(&reply.error);
    if (reply.result >= 0) {
        pool->under_way++;
        return;
    }
    if (call)
        transfer_clear(&call->transfer);
    free(call);
    request->done(request->context, &reply);
}

static void end_pooled(struct client_pool *pool, CURL *curl, CURLcode code)
{
    AUTO_FREE struct pooled_call *call = NULL;
    json_auto_t *body = NULL;

    curl_easy_getinfo(curl, CURLINFO_PRIVATE, (char **)&call);
    curl_multi_remove_handle(pool->multi, curl);
    pool->under_way--;

    struct transfer *transfer = &call->transfer;
    struct client_reply reply = { .sent_ns = call->sent_ns, .received_ns = transfer->received_ns };
    reply.result = conclude(transfer, code, &reply.error);
    if (reply.result >= 0 && !transfer->download)
        reply.result = read_body(transfer, &body, &reply.error);
    reply.body = reply.result < 0 ? NULL : body;
    transfer_clear(transfer);
    call->done(call->context, &reply);
}

int client_pool_run(struct client_pool *pool, struct error *error)
{
    CURLMcode code = CURLM_OK;

    while (code == CURLM_OK && pool->under_way > 0) {
        bool has_ended = false;
        int count;

        code = curl_multi_perform(pool->multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(pool->multi, &count));) {
            end_pooled(pool, message->easy_handle, message->data.result);
            has_ended = true;
        }
        if (code == CURLM_OK && !has_ended)
            code = curl_multi_wait(pool->multi, NULL, 0, 1000, NULL);
    }
    if (code != CURLM_OK)
        return error_set(error, -EIO, "connection", "cannot call the nodes: %s",
                         curl_multi_strerror(code));
    return 0;
}
