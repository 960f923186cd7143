#include "http/stream.h"

#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/ioctl.h>

#include "base/text.h"

#define BLOCK_SIZE (128 << 10)
#define PIPE_SIZE (256 << 10)

struct stream {
    struct job job;
    struct server *server;
    struct exchange *exchange; /* until it has its reply */
    struct MHD_Connection *connection;
    const struct product *product;
    json_t *params;
    char session[SESSION_ID_SIZE + 1];
    int read_fd, write_fd; /* the latter closes only once the job's result is here */
    sd_event_source *source;
    bool is_working, is_sending, is_suspended;
    _Atomic bool is_unwanted;
    int result;
    struct error error;
    LIST_ENTRY(stream) link;
};

static void stop_reading(struct stream *stream)
{
    stream->source = sd_event_source_disable_unref(stream->source);
    stream->is_unwanted = true;
    closep(&stream->read_fd);
}

static void free_if_unused(struct stream *stream)
{
    if (stream->is_working || stream->is_sending || stream->exchange)
        return;
    LIST_REMOVE(stream, link);
    stop_reading(stream);
    closep(&stream->write_fd);
    json_decref(stream->params);
    free(stream);
}

static int copy_file(struct shelf *shelf, const char *id, FILE *out, struct error *error)
{
    AUTO_CLOSE int fd = shelf_open_file(shelf, id, error);
    char buffer[1 << 16];
    ssize_t size = 0;

    if (fd < 0)
        return fd;
    while (!ferror(out) && (size = read(fd, buffer, sizeof(buffer))) > 0)
        fwrite(buffer, 1, size, out);
    return size < 0 ? error_set(error, -EIO, "storage", "cannot read session %s: %m", id) : 0;
}

static int write_to(struct stream *stream, FILE *out, struct error *error)
{
    struct shelf *shelf = stream->server->service->shelf;
    AUTO(session) session = NULL;
    char id[SESSION_ID_SIZE];
    int r = shelf_resolve(shelf, stream->session, id, error);

    if (r < 0)
        return r;
    if (shelf_is_held(shelf, id))
        return error_set(error, -EBUSY, "still_recording",
                         "session %s is open; POST /stop_profile before you download it", id);
    if (!stream->product->write)
        return copy_file(shelf, id, out, error);
    return shelf_open(shelf, id, &session, error)
               ?: stream->product->write(session, stream->params, out, error);
}

static int write_product(struct stream *stream, struct error *error)
{
    AUTO_FREE char *buffer = malloc(BLOCK_SIZE);
    AUTO_CLOSE int fd = fcntl(stream->write_fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FCLOSE FILE *out = buffer && fd >= 0 ? fdopen(fd, "w") : NULL;

    if (!out)
        return error_set(error, -EAGAIN, "busy", "cannot start a download: %m; try again");
    fd = -1;
    setvbuf(out, buffer, _IOFBF, BLOCK_SIZE);

    int r = write_to(stream, out, error);
    if (r < 0)
        __fpurge(out); /* if nothing has gone yet, the client can still get the error */
    return r;
}

static void run(struct job *job)
{
    struct stream *stream = (struct stream *)job;

    stream->result = stream->is_unwanted
                         ? error_set(&stream->error, -EAGAIN, "shutting_down",
                                     "npuprofd is shutting down; try again when it is back")
                         : write_product(stream, &stream->error);
}

static ssize_t read_block(void *context, UNUSED uint64_t position, char *buffer, size_t size)
{
    struct stream *stream = context;
    ssize_t got = read(stream->read_fd, buffer, size);

    if (got < 0 && errno == EAGAIN) {
        stream->is_suspended = true;
        MHD_suspend_connection(stream->connection);
        sd_event_source_set_enabled(stream->source, SD_EVENT_ONESHOT);
        return 0;
    }
    if (got > 0)
        return got;
    return got == 0 && stream->result >= 0 ? MHD_CONTENT_READER_END_OF_STREAM
                                           : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void on_sent(void *context)
{
    struct stream *stream = context;

    stream->is_sending = false;
    stop_reading(stream); /* the thread's next write fails */
    free_if_unused(stream);
}

static void begin_reply(struct stream *stream)
{
    struct exchange *exchange = TAKE(stream->exchange);
    int waiting = 0;

    ioctl(stream->read_fd, FIONREAD, &waiting);
    if (!stream->is_working && stream->result < 0 && !waiting) {
        call_finish(&exchange->call, stream->result, NULL, &stream->error);
        return;
    }

    struct MHD_Response *response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE,
                                                                      read_block, stream, on_sent);
    AUTO_FREE char *disposition = text_format("attachment; filename=\"%s\"", stream->product->name);
    stream->is_sending = response;
    if (!response)
        stop_reading(stream);
    else if (disposition)
        MHD_add_response_header(response, "Content-Disposition", disposition);
    exchange_reply(exchange, MHD_HTTP_OK, stream->product->content_type, response);
}

static void wake(struct stream *stream)
{
    if (stream->exchange)
        begin_reply(stream);
    else if (stream->is_suspended)
        server_resume(stream->server, stream->connection);
    stream->is_suspended = false;
    free_if_unused(stream);
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *context)
{
    wake(context);
    return 0;
}

static void done(struct job *job)
{
    struct stream *stream = (struct stream *)job;

    stream->is_working = false;
    closep(&stream->write_fd);
    wake(stream);
}

static int open_pipe(struct stream *stream, struct error *error)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -EAGAIN, "busy", "cannot start a download: %m; try again");
    stream->read_fd = ends[0];
    stream->write_fd = ends[1];
    fcntl(stream->read_fd, F_SETFL, O_NONBLOCK);
    fcntl(stream->read_fd, F_SETPIPE_SZ, PIPE_SIZE);

    int r = sd_event_add_io(stream->server->event, &stream->source, stream->read_fd, EPOLLIN,
                            on_readable, stream);
    if (r < 0)
        return loop_refused(r, error);
    sd_event_source_set_enabled(stream->source, SD_EVENT_ONESHOT);
    return 0;
}

void stream_start(struct exchange *exchange)
{
    struct stream *stream = malloc(sizeof(*stream));

    if (!stream) {
        call_finish(&exchange->call, error_no_memory(&exchange->error), NULL, &exchange->error);
        return;
    }
    *stream = (struct stream){
        .job = { run, done },
        .server = exchange->server,
        .exchange = exchange,
        .connection = exchange->connection,
        .product = exchange->product,
        .params = TAKE(exchange->call.params),
        .read_fd = -1,
        .write_fd = -1,
    };
    memcpy(stream->session, exchange->session, sizeof(stream->session));
    LIST_INSERT_HEAD(&stream->server->streams, stream, link);

    stream->result = open_pipe(stream, &stream->error);
    stream->is_working = stream->result >= 0;
    if (stream->is_working)
        jobs_submit(stream->server->downloads, &stream->job);
    else
        wake(stream);
}

void streams_abandon(struct server *server)
{
    for (struct stream *stream = LIST_FIRST(&server->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stop_reading(stream);
        wake(stream);
    }
}
