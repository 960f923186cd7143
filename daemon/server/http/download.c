#include "server/http/download.h"

#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/ioctl.h>

#define BLOCK_SIZE (128 << 10)
#define PIPE_SIZE (256 << 10)

struct download {
    struct job job;
    struct server *server;
    struct exchange *exchange; /* until it has its reply */
    struct MHD_Connection *connection;
    const struct product *product;
    json_t *params;
    char session[PATH_SESSION_SIZE];
    int read_fd, write_fd; /* the latter closes only once the job's result is here */
    sd_event_source *source;
    bool is_working, is_sending, is_suspended;
    struct hangup *hangup;
    atomic_bool is_unwanted;
    int result;
    struct error error;
    LIST_ENTRY(download) link;
};

static void stop_reading(struct download *download)
{
    download->source = sd_event_source_disable_unref(download->source);
    hangup_free(TAKE(download->hangup));
    download->is_unwanted = true;
    closep(&download->read_fd);
}

static void free_if_unused(struct download *download)
{
    if (download->is_working || download->is_sending || download->exchange)
        return;
    LIST_REMOVE(download, link);
    stop_reading(download);
    closep(&download->write_fd);
    json_decref(download->params);
    free(download);
}

static int copy_file(struct store *store, const char *id, FILE *out, struct error *error)
{
    AUTO_CLOSE int fd = store_open_file(store, id, error);
    char buffer[1 << 16];
    ssize_t size = 0;

    if (fd < 0)
        return fd;
    while (!ferror(out) && (size = read(fd, buffer, sizeof(buffer))) > 0)
        fwrite(buffer, 1, size, out);
    return size < 0 ? error_set(error, -EIO, "storage", "cannot read session %s: %m", id) : 0;
}

static int write_to(struct download *download, FILE *out, struct error *error)
{
    struct store *store = download->server->service->store;
    AUTO(session) session = NULL;
    char id[SESSION_ID_SIZE];
    int r = store_resolve(store, download->session, id, error);

    r = r ?: store_check_closed(store, id, error);
    if (r < 0)
        return r;
    if (!download->product->write)
        return copy_file(store, id, out, error);
    r = store_open(store, id, &session, error);
    if (r < 0)
        return r;
    if (session_is_large(session))
        jobs_lower_priority();
    session_cancel_on(session, &download->is_unwanted);
    return download->product->write(session, download->params, out, error);
}

static int write_product(struct download *download, struct error *error)
{
    AUTO_FREE char *buffer = malloc(BLOCK_SIZE);
    AUTO_CLOSE int fd = fcntl(download->write_fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FCLOSE FILE *out = buffer && fd >= 0 ? fdopen(fd, "w") : NULL;

    if (!out)
        return error_set(error, -EAGAIN, "busy", "cannot start a download: %m; try again");
    fd = -1;
    setvbuf(out, buffer, _IOFBF, BLOCK_SIZE);

    int r = write_to(download, out, error);
    if (r < 0)
        __fpurge(out); /* if nothing has gone yet, the client can still get the error */
    return r;
}

static void run(struct job *job)
{
    struct download *download = (struct download *)job;

    download->result = download->is_unwanted ? error_shutting_down(&download->error)
                                             : write_product(download, &download->error);
}

static ssize_t read_block(void *context, UNUSED uint64_t position, char *buffer, size_t size)
{
    struct download *download = context;
    ssize_t got = read(download->read_fd, buffer, size);

    if (got < 0 && errno == EAGAIN) {
        download->is_suspended = true;
        MHD_suspend_connection(download->connection);
        sd_event_source_set_enabled(download->source, SD_EVENT_ONESHOT);
        return 0;
    }
    if (got > 0)
        return got;
    return got == 0 && download->result >= 0 ? MHD_CONTENT_READER_END_OF_STREAM
                                             : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void on_sent(void *context)
{
    struct download *download = context;

    download->is_sending = false;
    stop_reading(download); /* the thread's next write fails */
    free_if_unused(download);
}

static void begin_reply(struct download *download)
{
    struct exchange *exchange = TAKE(download->exchange);
    int waiting = 0;

    ioctl(download->read_fd, FIONREAD, &waiting);
    if (!download->is_working && download->result < 0 && !waiting) {
        call_finish(&exchange->call, download->result, NULL, &download->error);
        return;
    }

    struct MHD_Response *response = MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, BLOCK_SIZE, read_block, download, on_sent);
    download->is_sending = response;
    if (!response)
        stop_reading(download);
    exchange_reply_product(exchange, download->product, response);
}

static void wake(struct download *download)
{
    if (download->exchange)
        begin_reply(download);
    else if (download->is_suspended)
        server_resume(download->server, download->connection);
    download->is_suspended = false;
    free_if_unused(download);
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *context)
{
    wake(context);
    return 0;
}

static void abandon(void *context)
{
    stop_reading(context);
    wake(context);
}

static void done(struct job *job)
{
    struct download *download = (struct download *)job;

    download->is_working = false;
    hangup_free(TAKE(download->hangup));
    closep(&download->write_fd);
    wake(download);
}

static int open_pipe(struct download *download, struct error *error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -EAGAIN, "busy", "cannot start a download: %m; try again");
    download->read_fd = ends[0];
    download->write_fd = ends[1];
    fcntl(download->read_fd, F_SETFL, O_NONBLOCK);
    fcntl(download->read_fd, F_SETPIPE_SZ, PIPE_SIZE);

    int r = sd_event_add_io(download->server->event, &download->source, download->read_fd, EPOLLIN,
                            on_readable, download);
    if (r < 0)
        return loop_refused(r, error);
    sd_event_source_set_enabled(download->source, SD_EVENT_ONESHOT);
    download->hangup =
        hangup_new(download->server->event, download->exchange->call.client_fd, abandon, download);
    return 0;
}

void download_start(struct exchange *exchange)
{
    struct download *download = malloc(sizeof(*download));

    if (!download) {
        call_finish(&exchange->call, error_no_memory(&exchange->error), NULL, &exchange->error);
        return;
    }
    *download = (struct download){
        .job = { run, done },
        .server = exchange->server,
        .exchange = exchange,
        .connection = exchange->connection,
        .product = exchange->product,
        .params = TAKE(exchange->call.params),
        .read_fd = -1,
        .write_fd = -1,
    };
    memcpy(download->session, exchange->session, sizeof(download->session));
    LIST_INSERT_HEAD(&download->server->downloads, download, link);

    download->result = open_pipe(download, &download->error);
    download->is_working = download->result >= 0;
    if (download->is_working)
        jobs_submit(download->server->download_jobs, &download->job);
    else
        wake(download);
}

void downloads_abandon(struct server *server)
{
    for (struct download *download = LIST_FIRST(&server->downloads), *next; download;
         download = next) {
        next = LIST_NEXT(download, link);
        abandon(download);
    }
}
