#include "server/service/windows.h"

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

struct starter {
    struct waiter waiter;
    struct call *call;
};

static void answer_start(struct waiter *waiter, const struct capture *capture)
{
    AUTO_FREE struct starter *starter = (struct starter *)waiter;
    json_t *body = json_pack("{s:o, s:i, s:o}", "session", capture_describe(capture), "agents",
                             capture->members.count, "warnings", json_deep_copy(capture->warnings));

    call_finish(starter->call, capture->progress.is_created ? 0 : capture->progress.failure, body,
                &capture->progress.error);
}

void windows_start(struct service *service, const struct engine_scope *scope, struct call *call)
{
    struct starter *starter = malloc(sizeof(*starter));
    struct start start;
    struct error error;
    int r = starter ? start_parse(&start, call->params, &error) : error_no_memory(&error);

    if (r >= 0) {
        *starter = (struct starter){ { answer_start }, call };
        r = node_start(service->node, &start, scope, &starter->waiter, &error);
    }
    if (r < 0) {
        free(starter);
        call_finish(call, r, NULL, &error);
    }
}

struct stop {
    struct question question;
    struct waiter waiter;
    struct service *service;
    struct call *call;
    struct stopped stopped;
    bool was_stopped;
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

static void attach_file(struct question *question, const char *id)
{
    struct stop *stop = (struct stop *)question;
    struct error error;
    int fd = store_open_file(stop->service->store, id, &error);

    if (fd >= 0)
        stop->call->session_fd = fd;
    else
        json_array_append_new(stop->call->warnings, json_string(error.message));
}

static void answer_stop(struct question *question, int r, json_t *text, const struct error *error)
{
    AUTO_FREE struct stop *stop = (struct stop *)question;
    json_t *summary =
        r < 0 ? NULL
              : json_loadb(json_string_value(text), json_string_length(text), JSON_ALLOW_NUL, NULL);

    if (r < 0 && stop->stopped.failure) {
        r = stop->stopped.failure;
        error = &stop->stopped.error;
    }
    if (r >= 0 && stop->stopped.failure)
        tell_of_failure(summary, &stop->stopped.error);
    if (r >= 0 && stop->was_stopped)
        json_object_set_new(summary, "already_stopped", json_true());
    call_finish(stop->call, r, summary, error);
}

static void summarize(struct stop *stop, bool is_urgent)
{
    stop->question = (struct question){
        .product = product_find("summary"),
        .session = stop->stopped.id,
        .params = stop->call->params,
        .client_fd = stop->call->client_fd,
        .is_urgent = is_urgent,
        .prepare = stop->call->wants_file ? attach_file : NULL,
        .answer = answer_stop,
    };
    questions_ask(stop->service->questions, &stop->question);
}

static void on_stopped(struct waiter *waiter, const struct capture *capture)
{
    struct stop *stop = OWNER_OF(waiter, struct stop, waiter);

    if (capture->state != CAPTURE_FINISHED) {
        struct error error;
        int r = error_set(
            &error, -EAGAIN, "disk_slow",
            "recording has stopped, but the disk of %s is slow to take the "
            "end of session %s; its summary will be under /sessions, or POST /stop_profile again",
            store_folder(stop->service->store), capture->id);

        answer_stop(&stop->question, r, NULL, &error);
        return;
    }
    stop->stopped = stopped_from(capture);
    summarize(stop, true);
}

static struct capture *find_open(struct service *service, const struct engine_scope *scope,
                                 const char *id)
{
    struct capture *capture = node_find_capture(service->node, scope);

    while (id && capture && !text_equal(capture->id, id))
        capture = TAILQ_NEXT(capture, link);
    return capture;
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

    const struct stopped *stopped = stopped_find(&stop->service->stopped, scope, id);
    if (stopped)
        stop->stopped = *stopped;
    else if (id)
        snprintf(stop->stopped.id, sizeof(stop->stopped.id), "%s", id);
    else
        return error_set(error, -EBUSY, "not_recording",
                         "no window is open; 'npuprof start' or POST /start_profile opens one");
    summarize(stop, stopped); /* whoever names an old session is a reader like any other */
    return 0;
}

static int begin_snapshot(struct stop *stop, UNUSED const struct engine_scope *scope,
                          struct error *error)
{
    struct start start;

    return start_parse(&start, stop->call->params, error)
               ?: node_snapshot(stop->service->node, &start, false, &stop->waiter, error);
}

/* Both end with a session's summary. */
static void conclude(struct service *service, const struct engine_scope *scope, struct call *call,
                     int (*begin)(struct stop *stop, const struct engine_scope *scope,
                                  struct error *error))
{
    struct stop *stop = malloc(sizeof(*stop));
    struct error error;

    if (stop)
        *stop = (struct stop){ .waiter = { on_stopped }, service, call };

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
