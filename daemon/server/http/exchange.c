#include "server/http/exchange.h"

#include "base/json.h"
#include "base/text.h"
#include "server/http/local_users.h"
#include "server/http/routes.h"

#define ALL_BODIES_MAX (64u << 20)
#define READERS_MAX 512

static const char *header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

void exchange_reply(struct exchange *exchange, unsigned status, const char *content_type,
                    struct MHD_Response *response)
{
    if (response) {
        MHD_add_response_header(response, "Content-Type", content_type);
        MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
        MHD_add_response_header(response, "Cache-Control", "no-store");
    }
    if (response && status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, "Allow", exchange->allow);
    if (response && status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    exchange->is_replied = true;
    exchange->status = status;
    exchange->response = response;
    if (exchange->is_suspended)
        server_resume(exchange->server, exchange->connection);
    exchange->is_suspended = false;
}

void exchange_reply_product(struct exchange *exchange, const struct product *product,
                            struct MHD_Response *response)
{
    AUTO_FREE char *disposition = text_format("attachment; filename=\"%s\"", product->name);

    if (response && disposition && product->is_file)
        MHD_add_response_header(response, "Content-Disposition", disposition);
    exchange_reply(exchange, MHD_HTTP_OK, product->content_type, response);
}

void exchange_reply_text(struct exchange *exchange, unsigned status, const char *content_type,
                         char *text, size_t size)
{
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE) : NULL;

    if (!response)
        free(text);
    exchange_reply(exchange, status, content_type, response);
}

void exchange_reply_json_text(struct exchange *exchange, unsigned status, char *text, size_t size)
{
    exchange_reply_text(exchange, status, "application/json", text, size);
}

static void answer(struct call *call, unsigned status, json_t *body)
{
    size_t size = 0;
    char *text = json_print_to_text(body, &size);

    json_decref(body);
    exchange_reply_json_text((struct exchange *)call, status, text, size);
}

static int check_access(struct exchange *exchange, struct error *error)
{
    const struct access *access = exchange->server->access;
    enum audience audience = exchange->route ? exchange->route->audience : AUDIENCE_OPERATORS;
    struct visitor visitor = {
        .address = MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
                       ->client_addr,
        .host = header(exchange, "Host"),
        .origin = header(exchange, "Origin"),
        .fetch_site = header(exchange, "Sec-Fetch-Site"),
        .authorization = header(exchange, "Authorization"),
    };
    int r = access_check(access, &visitor, audience != AUDIENCE_ANYONE, error);

    if (r < 0 || audience != AUDIENCE_OPERATORS || access_has_token(access))
        return r;
    return local_users_check(exchange, error);
}

static int too_large(struct error *error)
{
    return error_set(error, -EMSGSIZE, "body_too_large", "a body may have at most %u MiB",
                     BODY_SIZE_MAX >> 20);
}

static int check_body_headers(const struct exchange *exchange, struct error *error)
{
    if (strtoull(header(exchange, "Content-Length") ?: "0", NULL, 10) > BODY_SIZE_MAX)
        return too_large(error);
    if (text_after(header(exchange, "Content-Type") ?: "", "multipart/"))
        return error_set(
            error, -EMEDIUMTYPE, "malformed_body",
            "multipart bodies are not read; send JSON or a plain form, as curl -d does");
    return 0;
}

struct exchange *exchange_new(struct server *server, struct MHD_Connection *connection,
                              const char *method, const char *url)
{
    struct exchange *exchange = calloc(1, sizeof(*exchange));
    struct error unrouted;

    if (!exchange)
        return NULL;
    exchange->server = server;
    exchange->connection = connection;
    if (!call_init(&exchange->call, answer)) {
        exchange_free(exchange);
        return NULL;
    }
    exchange->call.client_fd =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

    /* A stranger is not told which paths exist. */
    int r = routes_match(exchange, method, url, &unrouted);
    exchange->refusal =
        check_access(exchange, &exchange->error) ?: check_body_headers(exchange, &exchange->error);
    if (r < 0 && !exchange->refusal) {
        exchange->refusal = r;
        exchange->error = unrouted;
    }
    return exchange;
}

static void drop_body(struct exchange *exchange)
{
    exchange->server->body_bytes -= exchange->body.count;
    vector_clear(&exchange->body);
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    if (exchange->response)
        MHD_destroy_response(exchange->response);
    exchange->server->readers -= exchange->is_reader;
    drop_body(exchange);
    call_clear(&exchange->call);
    free(exchange);
}

/* Other refusals wait for the body: a client that is still sending might not see an earlier one. */
enum MHD_Result exchange_begin(struct exchange *exchange)
{
    return exchange->refusal == -EMSGSIZE ? exchange_proceed(exchange) : MHD_YES;
}

void exchange_add_body(struct exchange *exchange, const char *bytes, size_t size)
{
    if (exchange->refusal)
        return;
    if (exchange->body.count + size > BODY_SIZE_MAX)
        exchange->refusal = too_large(&exchange->error);
    else if (exchange->server->body_bytes + size > ALL_BODIES_MAX ||
             !vector_reserve(&exchange->body, size + 1))
        exchange->refusal = error_set(&exchange->error, -EAGAIN, "busy",
                                      "too many large bodies are arriving at once; try again");
    if (exchange->refusal) {
        drop_body(exchange);
        return;
    }
    *(char *)mempcpy(exchange->body.items + exchange->body.count, bytes, size) = '\0';
    exchange->body.count += size;
    exchange->server->body_bytes += size;
}

static enum MHD_Result read_argument(void *context, UNUSED enum MHD_ValueKind kind,
                                     const char *name, size_t name_size, const char *value,
                                     size_t value_size)
{
    struct exchange *exchange = context;

    if (!name_size && !value_size)
        return MHD_YES;

    const struct param *table = params_table_with(routes_params(exchange), name, &exchange->error);
    if (!table ||
        params_set_text(exchange->call.params, table, name, value ?: "", &exchange->error) < 0)
        exchange->refusal = -EINVAL;
    return exchange->refusal ? MHD_NO : MHD_YES;
}

/* The query comes last, so that it wins. */
static void read_params(struct exchange *exchange)
{
    if (exchange->body.count)
        exchange->refusal =
            call_read_body(&exchange->call, routes_params(exchange), exchange->body.items,
                           exchange->body.count, &exchange->error);
    drop_body(exchange);
    if (!exchange->refusal)
        MHD_get_connection_values_n(exchange->connection, MHD_GET_ARGUMENT_KIND, read_argument,
                                    exchange);
}

/* These can wait long for a thread, and must leave connections for a stop or a health check. */
static int admit_reader(struct exchange *exchange)
{
    if (exchange->server->readers == READERS_MAX)
        return error_set(&exchange->error, -EAGAIN, "busy",
                         "%d requests for sessions are being served; try again", READERS_MAX);
    exchange->server->readers++;
    exchange->is_reader = true;
    return 0;
}

static void dispatch(struct exchange *exchange)
{
    if (!exchange->refusal)
        exchange->refusal = service_check_running(exchange->server->service, &exchange->error);
    if (!exchange->refusal)
        read_params(exchange);
    if (!exchange->refusal && (text_after(exchange->route->path, "/sessions") ||
                               text_equal(exchange->route->path, "/history")))
        exchange->refusal = admit_reader(exchange);
    if (exchange->refusal)
        call_finish(&exchange->call, exchange->refusal, NULL, &exchange->error);
    else
        exchange->route->handle(exchange);
}

enum MHD_Result exchange_proceed(struct exchange *exchange)
{
    if (!exchange->is_dispatched) {
        exchange->is_dispatched = true;
        if (exchange->has_stranger && exchange->refusal != -EMSGSIZE) /* which cannot wait */
            local_users_check_groups(exchange, dispatch);
        else
            dispatch(exchange);
    }
    if (exchange->is_replied)
        return exchange->response
                   ? MHD_queue_response(exchange->connection, exchange->status, exchange->response)
                   : MHD_NO;

    /* The library leaves a suspended connection alone, so the request lives until its reply. */
    exchange->is_suspended = true;
    MHD_suspend_connection(exchange->connection);
    return MHD_YES;
}
