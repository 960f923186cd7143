/* The handler of an SGLang scheduler's process_batch_result(). */
#include <sys/param.h>

#include "sglang_requests.h"

static struct request *renew_keeping_lengths(struct scheduler *self, PyObject *req,
                                             const struct request *known)
{
    uint32_t length = known->length, final_length = known->final_length;
    struct request *request = sglang_renew(self, req);

    if (request) {
        request->length = length;
        request->final_length = final_length;
    }
    return request;
}

/* For one that is in a batch. Its Req may have been given other output_ids since the launch. */
static inline struct request *find_with_output(struct scheduler *self, PyObject *req)
{
    struct request *request = request_find(&self->requests, req);

    if (!request)
        return sglang_renew(self, req);
    return request_is_alive(request) ? request : renew_keeping_lengths(self, req, request);
}

static void prefetch_outputs(struct scheduler *self, PyObject *reqs, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        const struct request *request = request_find(&self->requests, PyList_GetItem(reqs, i));

        if (request)
            PREFETCH(request->output_ids);
    }
}

static uint32_t record_outputs(struct scheduler *self, PyObject *reqs, uint64_t time_ns)
{
    Py_ssize_t size = sglang_begin_pass(self, reqs);
    size_t count = 0;

    prefetch_outputs(self, reqs, size);
    for (Py_ssize_t i = 0; i < size; i++) {
        struct request *request = find_with_output(self, PyList_GetItem(reqs, i));
        Py_ssize_t length = request ? size_of(request->output_ids) : -1;

        if (length < 0)
            return 0;

        uint32_t before = request->length, after = MIN(length, request->final_length);
        request->length = length;
        if (after > before && request->has_tokens)
            ((struct npuprof_output *)self->rows)[count++] =
                (struct npuprof_output){ request->id, request->id_size, after - before };
    }
    return scheduler_record_outputs(self, count, time_ns);
}

static PyObject *end_batch(PyObject *landing, PyObject *const *Py_UNUSED(result),
                           Py_ssize_t has_result)
{
    PyObject *recorder = PyTuple_GetItem(landing, 0), *reqs = PyTuple_GetItem(landing, 1);
    struct scheduler *self = (struct scheduler *)recorder;

    self->is_landing = false;
    if (!has_result)
        return new_reference(Py_None);

    /* No later than any client has the tokens. An embedding's output_ids hold a dummy. */
    uint64_t end_ns = as_integer(GET(recorder, streamed_ns)) ?: scheduler_now(self);
    bool has_tokens = IS_TRUE(recorder, is_generation);
    scheduler_end_landing(self, end_ns, has_tokens ? record_outputs(self, reqs, end_ns) : 0);
    return none_or_error();
}

static PyObject *process_batch_result(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);
    PyObject *batch = self ? first_argument(values, count, names, "batch") : NULL;
    OWNED reqs = GET(batch, reqs);

    if (!self || !reqs)
        return NULL;
    self->is_current = true;
    SET(values[0], streamed_ns, new_reference(Py_None));
    if (!scheduler_begin_landing(self, sglang_key_of(self, batch, count > 2 ? values[2] : NULL)))
        sglang_count_running(self, reqs);
    sglang_begin_pass(self, reqs); /* now: one that is given other output_ids would seem gone */

    OWNED landing = PyErr_Occurred() ? NULL : PyTuple_Pack(2, self, reqs);
    self->is_landing = landing != NULL;
    return landing ? AFTERWARDS(end_batch, landing) : NULL;
}

static PyObject *note_end(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);
    PyObject *req = self ? first_argument(values, count, names, "req") : NULL;
    uint32_t final_length = as_count(GET(req, finished_len));
    struct request *request =
        req && requests_reserve(&self->requests, 1) ? find_with_output(self, req) : NULL;

    if (!request)
        return NULL;
    request->final_length = final_length;
    request->has_ended = true;
    return new_reference(Py_None);
}

int sglang_result_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        HANDLER_ROW("sglang_process_batch_result", process_batch_result),
        HANDLER_ROW("sglang_note_end", note_end),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
