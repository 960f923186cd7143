#include "server/service/engine_calls.h"

#include "analysis/summary/summary.h"
#include "base/json.h"
#include "proto/datagram.h"
#include "server/service/engine_tables.h"
#include "server/service/windows.h"
#include "session/start.h"

#define CALLS_MAX 64
#define SEND_BUFFER_SIZE (4 << 20)

struct engine_call {
    struct call call;
    struct service *service;
    int fd;
};

static const struct kind {
    struct param_tables params;
    void (*begin)(struct service *service, const struct engine_scope *scope, struct call *call);
} kinds[] = {
    [CONTROL_OPEN_WINDOW] = { PARAM_TABLES(window_params), windows_start },
    [CONTROL_CLOSE_WINDOW] = { PARAM_TABLES(summary_params), windows_stop },
    [CONTROL_FETCH_TABLE] = { PARAM_TABLES(engine_table_params), engine_tables_send },
    [CONTROL_OPERATOR_REPORT] = { PARAM_TABLES(report_params) }, /* is answered at once */
};

static int send_reply(const struct engine_call *engine_call, unsigned http_status,
                      const json_t *body)
{
    struct control_reply header = { CONTROL_REPLY, http_status };
    size_t flags = JSON_COMPACT | JSON_PRECISION, size = json_dumpb(body, NULL, 0, flags);
    AUTO_FREE char *message = malloc(sizeof(header) + size);

    if (!message)
        return -ENOMEM;
    json_dumpb(body, mempcpy(message, &header, sizeof(header)), size, flags);
    setsockopt(engine_call->fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_SIZE }, sizeof(int));
    return datagram_send(engine_call->fd, message, sizeof(header) + size,
                         engine_call->call.session_fd);
}

static void answer(struct call *call, unsigned http_status, json_t *body)
{
    AUTO_FREE struct engine_call *engine_call = (struct engine_call *)call;
    const char *id = json_string_value(json_at(body, "session/id"));
    int r = send_reply(engine_call, http_status, body);

    if (r == -EMSGSIZE) {
        json_auto_t *brief =
            json_pack("{s:O?, s:O?, s:{s:O?}, s:[s]}", "session", json_object_get(body, "session"),
                      "requests", json_object_get(body, "requests"), "receipt", "ended_early",
                      json_at(body, "receipt/ended_early"), "warnings",
                      "the summary is too long for this reply; run npuprof show on the session");

        r = send_reply(engine_call, http_status, brief);
    }
    if (r >= 0 && id && call->session_fd >= 0)
        service_note_handover(engine_call->service, id, TAKE_FD(call->session_fd));
    json_decref(body);
    call_clear(call);
    close(engine_call->fd);
    engine_call->service->engine_calls--;
}

static int admit(struct engine_call *engine_call, const struct window_request *request,
                 struct error *error)
{
    const struct service *service = engine_call->service;

    if (service->is_shutting_down)
        return error_shutting_down(error);
    if (request->type == CONTROL_OPEN_WINDOW && !service->policy.engines_may_open_windows)
        return error_set(error, -EPERM, "engine_windows_off",
                         "npuprofd has engine_windows off; POST /start_profile to its own port, or "
                         "turn that setting on");
    if (service->engine_calls > CALLS_MAX)
        return error_set(error, -EAGAIN, "busy", "%d engines are waiting for npuprofd; try again",
                         CALLS_MAX);
    if (!request->parameters_size)
        return 0;
    return call_read_json(&engine_call->call, kinds[request->type].params, request->parameters,
                          request->parameters_size, error);
}

void engine_calls_take(struct service *service, const struct window_request *request)
{
    struct engine_call *engine_call = malloc(sizeof(*engine_call));
    struct error error;

    if (!engine_call) {
        close(request->fd);
        return;
    }
    *engine_call = (struct engine_call){ .service = service, .fd = request->fd };
    service->engine_calls++;

    struct call *call = &engine_call->call;
    int r = call_init(call, answer) ? admit(engine_call, request, &error) : error_no_memory(&error);
    call->client_fd = request->fd;
    call->wants_file = true;
    if (r >= 0 && request->type == CONTROL_OPERATOR_REPORT)
        r = deliveries_take_report(service->deliveries, call->params, &request->sender,
                                   request->file, &error);
    if (r < 0 || !kinds[request->type].begin)
        call_finish(call, r, json_object(), &error);
    else
        kinds[request->type].begin(service, &request->scope, call);
}
