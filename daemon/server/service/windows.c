#include "server/service/windows.h"

#include "analysis/summary/summary.h"
#include "base/text.h"
#include "session/start.h"

const struct param mark_params[] = {
    { "name", PARAM_TEXT, 1, WINDOW_TEXT_MAX, .help = "What begins now" },
    { 0 },
};

const struct param stop_params[] = {
    { "session", PARAM_TEXT, 1, SESSION_ID_SIZE - 1, .help = "Stop only this session" },
    { 0 },
};

struct start {
    struct waiter waiter;
    struct call *call;
};

static void answer_start(struct waiter *waiter, const struct capture *capture)
{
    AUTO_FREE struct start *start = (struct start *)waiter;
    json_t *body = json_pack("{s:o, s:i, s:o}", "session", capture_describe(capture), "agents",
                             capture->members.count, "warnings", json_deep_copy(capture->warnings));

    call_finish(start->call, capture->progress.is_created ? 0 : capture->progress.failure, body,
                &capture->progress.error);
}

void windows_start(struct service *service, const struct engine_scope *scope, struct call *call)
{
    struct start *start = malloc(sizeof(*start));
    struct error error;
    int r = start ? 0 : error_no_memory(&error);

    if (r >= 0) {
        *start = (struct start){ { answer_start }, call };
        r = node_start(service->node, call->params, scope, &start->waiter, &error);
    }
    if (r < 0) {
        free(start);
        call_finish(call, r, NULL, &error);
    }
}

struct stop {
    struct job job;
    struct waiter waiter;
    struct service *service;
    struct call *call;
    struct stopped stopped;
    bool was_stopped;
    int result;
    struct error error;
    json_t *summary;
};

/* The disk would not even take the news of its failure, so the file still says "recording". */
static void tell_of_failure(json_t *summary, const struct error *cause)
{
    json_t *session = json_object_get(summary, "session"),
           *receipt = json_object_get(summary, "receipt");
    json_t *warning = json_sprintf("the capture ended early: %s; it covers only the first %.1f s",
                                   cause->message, params_number(session, "duration_s", 0));

    json_object_set_new(session, "state", json_string("interrupted"));
    json_object_set_new(session, "stop_reason", json_string(cause->code));
    json_object_set(receipt, "ended_early", warning);
    json_array_insert_new(json_object_get(receipt, "warnings"), 0, warning);
}

static void attach_file(struct stop *stop, const char *id)
{
    struct error error;
    int fd = store_open_file(stop->service->store, id, &error);

    if (fd >= 0)
        stop->call->session_fd = fd;
    else
        json_array_append_new(stop->call->warnings, json_string(error.message));
}

static int summarize(struct stop *stop, struct error *error)
{
    AUTO(session) session = NULL;
    char id[SESSION_ID_SIZE];
    int r = store_resolve(stop->service->store, stop->stopped.id, id, error);

    if (r >= 0 && stop->call->wants_file)
        attach_file(stop, id);
    r = r ?: store_open(stop->service->store, id, &session, error);
    r = r ?: summary_build(session, stop->call->params, &stop->summary, error);
    if (r < 0 && stop->stopped.failure) {
        *error = stop->stopped.error;
        return stop->stopped.failure;
    }
    if (r < 0)
        return r;

    if (stop->stopped.failure)
        tell_of_failure(stop->summary, &stop->stopped.error);
    if (stop->was_stopped)
        json_object_set_new(stop->summary, "already_stopped", json_true());
    return 0;
}

static void run_summary(struct job *job)
{
    struct stop *stop = (struct stop *)job;

    stop->result = summarize(stop, &stop->error);
}

static void answer_stop(struct job *job)
{
    AUTO_FREE struct stop *stop = (struct stop *)job;

    call_finish(stop->call, stop->result, stop->summary, &stop->error);
}

static void on_stopped(struct waiter *waiter, const struct capture *capture)
{
    struct stop *stop = (struct stop *)((char *)waiter - offsetof(struct stop, waiter));

    if (capture->state != CAPTURE_FINISHED) {
        stop->result = error_set(
            &stop->error, -EAGAIN, "disk_slow",
            "recording has stopped, but the disk of %s is slow to take the "
            "end of session %s; its summary will be under /sessions, or POST /stop_profile again",
            store_folder(stop->service->store), capture->id);
        answer_stop(&stop->job);
        return;
    }
    stop->stopped = stopped_from(capture);
    jobs_submit(stop->service->summaries, &stop->job);
}

static struct capture *find_open(struct service *service, const struct engine_scope *scope,
                                 const char *id)
{
    struct capture *capture = node_find_capture(service->node, scope);

    while (id && capture && !text_equal(capture->id, id))
        capture = TAILQ_NEXT(capture, link);
    return capture;
}

static int find_stopped(struct service *service, const struct engine_scope *scope, const char *id,
                        struct stopped *ret, struct error *error)
{
    const struct stopped *stopped = stopped_find(&service->stopped, scope, id);

    if (stopped) {
        *ret = *stopped;
        return 0;
    }
    if (!id)
        return error_set(error, -EBUSY, "not_recording",
                         "no window is open; 'npuprof start' or POST /start_profile opens one");
    snprintf(ret->id, sizeof(ret->id), "%s", id);
    return 0;
}

static int begin_stop(struct stop *stop, const struct engine_scope *scope, struct error *error)
{
    /* An engine may only ever stop its own. */
    const char *id = scope ? NULL : params_text(stop->call->params, "session", NULL);

    if (id && text_equal(id, "latest"))
        id = NULL;

    struct capture *capture = find_open(stop->service, scope, id);
    stop->was_stopped = !capture || capture->state >= CAPTURE_STOPPING;
    if (capture) {
        capture_stop(capture, "request", &stop->waiter);
        return 0;
    }

    int r = find_stopped(stop->service, scope, id, &stop->stopped, error);
    if (r >= 0)
        jobs_submit(stop->service->summaries, &stop->job);
    return r;
}

static int begin_snapshot(struct stop *stop, UNUSED const struct engine_scope *scope,
                          struct error *error)
{
    return node_snapshot(stop->service->node, stop->call->params, false, &stop->waiter, error);
}

/* Both end with a session's summary. */
static void conclude(struct service *service, const struct engine_scope *scope, struct call *call,
                     int (*begin)(struct stop *stop, const struct engine_scope *scope,
                                  struct error *error))
{
    struct stop *stop = malloc(sizeof(*stop));
    struct error error;

    if (stop)
        *stop = (struct stop){ { run_summary, answer_stop }, { on_stopped }, service, call };

    int r = stop ? begin(stop, scope, &error) : error_no_memory(&error);
    if (r < 0) {
        free(stop);
        call_finish(call, r, NULL, &error);
    }
}

void windows_stop(struct service *service, const struct engine_scope *scope, struct call *call)
{
    conclude(service, scope, call, begin_stop);
}

void windows_snapshot(struct service *service, struct call *call)
{
    conclude(service, NULL, call, begin_snapshot);
}

static int mark_all(struct service *service, const char *name, json_t **ret, struct error *error)
{
    if (!name)
        return error_set(error, -EINVAL, "missing_parameter",
                         "a mark needs a 'name', as in POST /mark?name=warm-up");

    int r =
        error_set(error, -EBUSY, "not_recording",
                  "no window is open to mark; 'npuprof start' or POST /start_profile opens one");
    for (struct capture *capture = node_first_capture(service->node); capture;
         capture = TAILQ_NEXT(capture, link))
        if (capture_is_recording(capture)) {
            json_decref(TAKE(*ret));
            r = capture_mark(capture, name, ret, error);
        }
    return r;
}

void windows_mark(struct service *service, struct call *call)
{
    struct error error;
    json_t *body = NULL;
    int r = mark_all(service, params_text(call->params, "name", NULL), &body, &error);

    call_finish(call, r, body, &error);
}
