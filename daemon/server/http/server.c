#include "server/http/server.h"

#include <sys/param.h>

#include "proto/clock.h"
#include "server/http/download.h"
#include "server/http/exchange.h"

#define CONNECTIONS_MAX 1000
#define CONNECTIONS_SPARE 16
#define STORE_THREADS 4
#define DOWNLOAD_THREADS 16
#define LAST_TURNS 8
#define NOT_UTF8 '\xff' /* which no route, id or parameter takes */

struct connection {
    int fd;
    bool is_awaited;
    int64_t awaited_since_ns;
    TAILQ_ENTRY(connection) link;
};

static void stop_awaiting(struct server *server, struct connection *connection)
{
    if (connection && connection->is_awaited) {
        TAILQ_REMOVE(&server->awaited, connection, link);
        connection->is_awaited = false;
    }
}

static void await(struct server *server, struct connection *connection)
{
    if (!connection)
        return;
    stop_awaiting(server, connection);
    connection->is_awaited = true;
    connection->awaited_since_ns = monotonic_ns();
    TAILQ_INSERT_TAIL(&server->awaited, connection, link);
    alarm_set_at_latest(server->sweep, server->timeout_ns);
}

static void hang_up(struct server *server, struct connection *connection)
{
    stop_awaiting(server, connection);
    shutdown(connection->fd, SHUT_RDWR);
}

/* The library's timeout counts only silence, which a client that trickles never reaches. */
static void sweep(void *context)
{
    struct server *server = context;

    for (struct connection *connection; (connection = TAILQ_FIRST(&server->awaited));) {
        int64_t left_ns = connection->awaited_since_ns + server->timeout_ns - monotonic_ns();

        if (left_ns > 0) {
            alarm_set(server->sweep, left_ns);
            return;
        }
        hang_up(server, connection);
    }
}

static struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void on_connection(void *context, struct MHD_Connection *handle, void **socket_context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct server *server = context;

    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        stop_awaiting(server, *socket_context);
        free(TAKE(*socket_context));
        server->connections--;
        alarm_set_at_latest(server->turn, 0); /* the library may now accept again */
        return;
    }

    /* Clients that say nothing must not keep a health check out. */
    if (++server->connections > CONNECTIONS_MAX - CONNECTIONS_SPARE &&
        !TAILQ_EMPTY(&server->awaited))
        hang_up(server, TAILQ_FIRST(&server->awaited));

    struct connection *connection = calloc(1, sizeof(*connection));
    if (connection)
        connection->fd =
            MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *socket_context = connection;
    await(server, connection);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *url,
                                  const char *method, UNUSED const char *version,
                                  const char *upload, size_t *upload_size, void **state)
{
    struct server *server = context;
    struct exchange *exchange = *state;

    if (!exchange) {
        *state = exchange = exchange_new(server, handle, method, url);
        return exchange ? exchange_begin(exchange) : MHD_NO;
    }
    if (*upload_size) {
        exchange_add_body(exchange, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    stop_awaiting(server, connection_of(handle));
    return exchange_proceed(exchange);
}

static void on_completed(void *context, struct MHD_Connection *handle, void **state,
                         UNUSED enum MHD_RequestTerminationCode code)
{
    exchange_free(TAKE(*state));
    await(context, connection_of(handle));
}

/* A %00 would end the path early, and so turn "unpin this" into "delete this". */
static size_t unescape(UNUSED void *context, UNUSED struct MHD_Connection *handle, char *text)
{
    size_t size = MHD_http_unescape(text);

    for (size_t i = 0; i < size; i++)
        if (!text[i])
            text[i] = NOT_UTF8;
    return size;
}

static void take_turn(void *context)
{
    struct server *server = context;
    MHD_UNSIGNED_LONG_LONG timeout_ms;

    MHD_run(server->daemon);
    if (MHD_get_timeout(server->daemon, &timeout_ms) == MHD_YES)
        alarm_set_at_latest(server->turn, MIN((int64_t)timeout_ms * NS_PER_MS, server->timeout_ns));
}

static int on_activity(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *context)
{
    take_turn(context);
    return 0;
}

void server_resume(struct server *server, struct MHD_Connection *connection)
{
    MHD_resume_connection(connection);
    alarm_set_at_latest(server->turn, 0);
}

static int start_daemon(struct server *server, const struct server_settings *settings,
                        struct error *error)
{
    bool has_tls = settings->tls_certificate;
    int fd = endpoint_listen(&server->endpoint, error);

    if (fd < 0)
        return fd;

    struct MHD_OptionItem options[] = {
        { MHD_OPTION_LISTEN_SOCKET, fd },
        { MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX },
        { MHD_OPTION_CONNECTION_TIMEOUT, settings->timeout_s },
        { MHD_OPTION_SIGPIPE_HANDLED_BY_APP, true },
        { has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
          (void *)settings->tls_certificate },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)settings->tls_key },
        { MHD_OPTION_END },
    };
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (has_tls ? MHD_USE_TLS : 0), 0, NULL, NULL,
        on_request, server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_UNESCAPE_CALLBACK, unescape,
        NULL, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!server->daemon)
        return error_set(
            error, -EINVAL, "listen", "cannot start the HTTP server%s",
            has_tls ? "; tls_certificate and tls_key must be a matching pair in PEM form" : "");

    int r = sd_event_add_io(server->event, &server->source,
                            MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                            EPOLLIN, on_activity, server);
    return r < 0 ? loop_refused(r, error) : 0;
}

int server_set_access(struct server *server, struct access *given, struct error *error)
{
    AUTO(access) access = given;
    int r = access_check_exposure(access, &server->endpoint.address, error);

    if (r < 0)
        return r;
    access_free(server->access);
    server->access = TAKE(access);
    return 0;
}

int server_new(struct server **ret, sd_event *event, struct service *service,
               const struct server_settings *settings, struct access *given, struct error *error)
{
    AUTO(access) access = given;
    AUTO(server) server = malloc(sizeof(*server));

    if (!server)
        return error_no_memory(error);
    *server = (struct server){
        .event = event,
        .service = service,
        .endpoint = settings->endpoint,
        .timeout_ns = settings->timeout_s * NS_PER_S,
        .awaited = TAILQ_HEAD_INITIALIZER(server->awaited),
    };

    int r = server_set_access(server, TAKE(access), error);
    r = r ?: alarm_new(&server->turn, event, take_turn, server, error);
    r = r ?: alarm_new(&server->sweep, event, sweep, server, error);
    r = r ?: jobs_new(&server->store_jobs, event, STORE_THREADS, error);
    r = r ?: jobs_new(&server->download_jobs, event, DOWNLOAD_THREADS, error);
    r = r ?: jobs_new(&server->lookup_jobs, event, 1, error); /* one: see accounts.h */
    r = r ?: start_daemon(server, settings, error);
    if (r < 0)
        return r;

    *ret = TAKE(server);
    return 0;
}

/* The library aborts if it is stopped with a connection suspended, so each is answered first. */
void server_free(struct server *server)
{
    if (!server)
        return;
    sd_event_source_disable_unref(server->source);
    jobs_free(TAKE(server->lookup_jobs));
    downloads_abandon(server);
    jobs_free(TAKE(server->store_jobs));
    jobs_free(TAKE(server->download_jobs));
    if (server->daemon) {
        for (int turn = 0; turn < LAST_TURNS; turn++)
            MHD_run(server->daemon);
        MHD_stop_daemon(server->daemon);
    }
    alarm_free(server->turn);
    alarm_free(server->sweep);
    access_free(server->access);
    free(server);
}
