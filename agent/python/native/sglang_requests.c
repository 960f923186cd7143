#include "sglang_requests.h"

#include <sys/param.h>

/* The server's /health makes the model generate a token. That is no client's request. */
static bool is_probe(const char *id)
{
    return strncmp(id, "HEALTH_CHECK", strlen("HEALTH_CHECK")) == 0;
}

/*
 * Before several samples, SGLang sends their prompt alone, to have it cached. The scheduler reports
 * no request that looks like that. Only the front can tell one from a client's own that asks for no
 * tokens, so it reports those.
 */
static bool looks_like_warm_up(PyObject *request)
{
    OWNED params = GET(request, sampling_params);
    OWNED limit = GET(params, max_new_tokens); /* which is below 0 if the prompt is too long */

    return limit && limit != Py_None && PyObject_Not(limit) > 0 && as_number(GET(params, n)) > 1;
}

/* A Req is known by its address, but is not held, for it may own memory on the device. */
struct request *sglang_renew(struct scheduler *self, PyObject *req)
{
    OWNED id = GET(req, rid);
    OWNED output_ids = GET(req, output_ids);
    OWNED reason = GET(req, finished_reason);
    OWNED beams = GET_OR_NONE(req, beam_group);
    struct request *request = request_add(&self->requests, req, id, output_ids);

    if (!request)
        return NULL;
    request->length = length_of(new_reference(output_ids));
    request->is_probe = is_probe(request->id);
    request->is_warm_up = looks_like_warm_up(req);
    request->has_ended = reason != Py_None;
    /* A beam search's outputs are only placeholders. */
    request->has_tokens = !request->is_probe && !request->is_warm_up && beams == Py_None;
    return PyErr_Occurred() ? NULL : request;
}

Py_ssize_t sglang_begin_pass(struct scheduler *self, PyObject *reqs)
{
    Py_ssize_t count = reqs && !PyErr_Occurred() ? PyList_Size(reqs) : -1;

    bool has_room = count >= 0 && requests_reserve(&self->requests, count);
    return has_room && scheduler_reserve(self, count) ? count : -1;
}

uint32_t sglang_count_running(struct scheduler *self, PyObject *reqs)
{
    uint32_t running = 0;

    for (Py_ssize_t i = 0, count = sglang_begin_pass(self, reqs); i < count; i++) {
        const struct request *request = sglang_find(self, PyList_GetItem(reqs, i));

        if (!request)
            return 0;
        running += !request->has_ended;
    }
    return running;
}

void sglang_renew_first(struct scheduler *self, PyObject *reqs, Py_ssize_t limit)
{
    self->is_current = true;
    for (Py_ssize_t i = 0, count = sglang_begin_pass(self, reqs); i < MIN(count, limit); i++)
        if (!sglang_renew(self, PyList_GetItem(reqs, i)))
            return;
}

/* Overlap pairs the result with a copy of its batch; a pipeline makes the result anew. */
uint64_t sglang_key_of(struct scheduler *self, PyObject *batch, const PyObject *result)
{
    return as_integer(GET_OR_NONE(batch, forward_iter))
               ?: (uintptr_t)(IS_TRUE(&self->base, is_pipeline) ? batch : result);
}

static PyObject *add_request(HANDLER_PARAMETERS)
{
    PyObject *req = first_argument(values, count, names, "req");
    struct npuprof_request_event arrival = NPUPROF_REQUEST_EVENT_INIT;
    OWNED id = GET(req, rid);

    if (!id || !to_text(id, &arrival.id) || is_probe(arrival.id) || looks_like_warm_up(req) ||
        IS_TRUE(req, retracted_stain) || PyErr_Occurred())
        return none_or_error();
    arrival.time_ns = npuprof_now();

    struct npuprof_request_event entry = arrival;
    if (IS_TRUE(values[0], states_arrivals)) {
        arrival.kind = NPUPROF_REQUEST_ARRIVED;
        arrival.input_tokens = length_of(GET(req, origin_input_ids));
        if (PyErr_Occurred())
            return NULL;
        npuprof_request_record(&arrival);
    }
    entry.kind = NPUPROF_REQUEST_QUEUED;
    npuprof_request_record(&entry);
    return none_or_error();
}

static PyObject *note_prebuilt(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (self)
        sglang_renew_first(self, first_argument(values, count, names, "reqs"), PY_SSIZE_T_MAX);
    return none_or_error();
}

static PyObject *forget(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (self && self->is_current)
        scheduler_forget(self);
    return none_or_error();
}

static PyObject *ask_is_probe(PyObject *Py_UNUSED(module), PyObject *request_id)
{
    const char *id;

    return to_text(request_id, &id) ? PyBool_FromLong(is_probe(id)) : NULL;
}

static PyObject *ask_looks_like_warm_up(PyObject *Py_UNUSED(module), PyObject *request)
{
    bool answer = looks_like_warm_up(request);

    return PyErr_Occurred() ? NULL : PyBool_FromLong(answer);
}

int sglang_requests_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "sglang_is_probe", ask_is_probe, METH_O },
        { "sglang_looks_like_warm_up", ask_looks_like_warm_up, METH_O },
        HANDLER_ROW("sglang_add_request", add_request),
        HANDLER_ROW("sglang_note_prebuilt", note_prebuilt),
        HANDLER_ROW("sglang_forget", forget),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
