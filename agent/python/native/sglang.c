/* The handlers of an SGLang scheduler's step. Their recorder is in sglang/scheduler.py. */
#include <sys/param.h>

#include "scheduler.h"
#include "sglang_mode.h"

/* The server's /health sends requests of its own through the model. */
#define PROBE_PREFIX "HEALTH_CHECK"

/* A Req is known by its address, but is not held, for it may own memory on the device. */
static struct request *renew(struct scheduler *self, PyObject *req)
{
    OWNED id = GET(req, rid);
    OWNED output_ids = GET(req, output_ids);
    OWNED reason = GET(req, finished_reason);
    OWNED beams = GET_OR_NONE(req, beam_group);
    struct request *request = request_add(&self->requests, req, id, output_ids);

    if (!request)
        return NULL;
    request->length = length_of(new_reference(output_ids));
    request->is_probe = strncmp(request->id, PROBE_PREFIX, strlen(PROBE_PREFIX)) == 0;
    request->has_ended = reason != Py_None;
    request->has_tokens = !request->is_probe && beams == Py_None; /* or only placeholders */
    return PyErr_Occurred() ? NULL : request;
}

/* Only one that has ended can have left its address to another. */
static struct request *find(struct scheduler *self, PyObject *req)
{
    struct request *request = request_find(&self->requests, req);

    return request && (!request->has_ended || request_is_alive(request)) ? request
                                                                         : renew(self, req);
}

/* For one that is in a batch. Its Req may have been given other output_ids since the launch. */
static struct request *find_with_output(struct scheduler *self, PyObject *req)
{
    struct request *request = request_find(&self->requests, req);

    if (!request || request_is_alive(request))
        return request ?: renew(self, req);

    uint32_t length = request->length, final_length = request->final_length;
    if ((request = renew(self, req))) {
        request->length = length;
        request->final_length = final_length;
    }
    return request;
}

/* Returns the length of a list of Req, or -1 with an exception set. */
static Py_ssize_t begin_pass(struct scheduler *self, PyObject *reqs)
{
    Py_ssize_t count = reqs && !PyErr_Occurred() ? PyList_Size(reqs) : -1;

    bool has_room = count >= 0 && requests_reserve(&self->requests, count);
    return has_room && scheduler_reserve(self, count) ? count : -1;
}

/* It also has each of them known, with the present length of its output if it was not. */
static uint32_t count_running(struct scheduler *self, PyObject *reqs)
{
    uint32_t running = 0;

    for (Py_ssize_t i = 0, count = begin_pass(self, reqs); i < count; i++) {
        const struct request *request = find(self, PyList_GetItem(reqs, i));

        if (!request)
            return 0;
        running += !request->has_ended;
    }
    return running;
}

/* A warm-up has no id: its work counts in the batch, but it is no request. */
static PyObject *get_warm_ups(struct scheduler *self)
{
    return IS_TRUE(&self->base, warm_ups) ? GET(&self->base, warm_ups) : NULL;
}

static bool is_among(const struct request *request, PyObject *warm_ups)
{
    return warm_ups && PySet_Contains(warm_ups, request->rid) > 0;
}

/* Overlap pairs the result with a copy of its batch; a pipeline makes the result anew. */
static uint64_t key_of(struct scheduler *self, PyObject *batch, const PyObject *result)
{
    return as_integer(GET_OR_NONE(batch, forward_iter))
               ?: (uintptr_t)(IS_TRUE(&self->base, is_pipeline) ? batch : result);
}

/* A launch is a tuple of these. A column is a list, a tensor's bytes, or all its rows' one value.
 */
enum {
    RECORDER,
    BATCH,
    REQS,
    TOKENS,
    SEQUENCE_LENGTHS,
    PREFILL_COUNT, /* None for a decode */
};

static int to_cell(PyObject *column, Py_ssize_t row, uint32_t *ret)
{
    if (PyBytes_CheckExact(column)) {
        *ret = ((const int64_t *)PyBytes_AsString(column))[row];
        return 1;
    }

    PyObject *cell = PyList_CheckExact(column) ? PyList_GetItem(column, row) : column;

    return cell && to_count(cell, ret);
}

static size_t fill_members(struct scheduler *self, PyObject *launch)
{
    PyObject *reqs = PyTuple_GetItem(launch, REQS), *tokens = PyTuple_GetItem(launch, TOKENS);
    PyObject *lengths = PyTuple_GetItem(launch, SEQUENCE_LENGTHS);
    uint64_t prefill_count = as_integer(PySequence_GetItem(launch, PREFILL_COUNT));
    OWNED warm_ups = get_warm_ups(self);
    size_t count = 0;

    for (Py_ssize_t i = 0, size = begin_pass(self, reqs); i < size; i++) {
        const struct request *request = find(self, PyList_GetItem(reqs, i));
        struct npuprof_member *member = (struct npuprof_member *)self->rows + count;

        if (!request || !to_cell(tokens, i, &member->tokens) ||
            !to_cell(lengths, i, &member->sequence_length))
            return 0;
        member->id = request->id;
        member->id_size = is_among(request, warm_ups) ? 0 : request->id_size;
        member->is_prefill = (uint64_t)i < prefill_count;
        count += !request->is_probe;
    }
    return count;
}

/* Each of a pipeline's microbatches has requests of its own. */
static uint32_t count_running_outside(struct scheduler *self, PyObject *scheduler, PyObject *batch)
{
    bool is_pipeline = IS_TRUE(&self->base, is_pipeline);
    OWNED others = is_pipeline ? GET(scheduler, running_mbs) : GET(scheduler, running_batch);
    Py_ssize_t count = !others ? 0 : is_pipeline ? PyList_Size(others) : 1;
    uint32_t running = 0;

    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *other = is_pipeline ? PyList_GetItem(others, i) : others;
        OWNED reqs = other == batch ? NULL : GET(other, reqs);

        running += count_running(self, reqs);
    }
    return running;
}

static struct npuprof_batch describe_batch(struct scheduler *self, PyObject *launch,
                                           PyObject *result)
{
    PyObject *recorder = &self->base, *batch = PyTuple_GetItem(launch, BATCH);
    uint32_t size = length_of(PySequence_GetItem(launch, REQS));
    OWNED scheduler = GET(recorder, scheduler);
    OWNED is_graph = GET_OR_NONE(result, can_run_cuda_graph);
    struct npuprof_batch facts = NPUPROF_BATCH_INIT;

    facts.start_ns = self->start_ns;
    facts.engine_step = as_integer(GET(scheduler, forward_ct));
    facts.kv_usage = as_number(CALL(recorder, kv_usage, scheduler));
    facts.running = size + count_running_outside(self, scheduler, batch);
    facts.waiting = length_of(GET(scheduler, waiting_queue));
    facts.kv_blocks = as_count(GET(recorder, kv_blocks));
    if (PyTuple_GetItem(launch, PREFILL_COUNT) == Py_None && IS_TRUE(recorder, speculates))
        facts.draft_tokens = size * (as_count(GET(recorder, verified_tokens)) - 1);
    if (is_graph && is_graph != Py_None)
        facts.graph_mode =
            is_true(new_reference(is_graph)) ? NPUPROF_GRAPH_REPLAYED : NPUPROF_GRAPH_EAGER;
    facts.held_by = as_count(CALL(recorder, find_hold, batch));
    return facts;
}

/* After the launch, while the device is busy; also for a batch that fails. */
static PyObject *begin_batch(PyObject *launch, PyObject *const *results, Py_ssize_t has_result)
{
    struct scheduler *self = (struct scheduler *)PyTuple_GetItem(launch, RECORDER);
    PyObject *result = has_result ? *results : Py_None;
    uint64_t key = key_of(self, PyTuple_GetItem(launch, BATCH), result);
    struct npuprof_batch batch = describe_batch(self, launch, result);
    size_t count = fill_members(self, launch);

    if (!PyErr_Occurred())
        scheduler_launch(self, key, &batch, count);
    return none_or_error();
}

/* Its bytes, if they are plain 64-bit integers: tolist() makes an object of each. */
static PyObject *read_tensor(PyObject *tensor, size_t count)
{
    size_t size = count * sizeof(int64_t);

    if (as_integer(GET_OR_NONE(tensor, nbytes)) != size || !IS_TRUE(tensor, is_cpu) ||
        !is_true(CALL(tensor, is_contiguous)))
        return CALL(tensor, tolist);

    OWNED address = CALL(tensor, data_ptr);
    const char *data = address ? PyLong_AsVoidPtr(address) : NULL;
    return data ? PyBytes_FromStringAndSize(data, (Py_ssize_t)size) : CALL(tensor, tolist);
}

/* Never batch.seq_lens: reading that would wait for the device. */
static PyObject *read_decode_lengths(struct scheduler *self, PyObject *batch, PyObject *reqs)
{
    if (!IS_TRUE(&self->base, speculates)) {
        OWNED lengths = GET(batch, seq_lens_cpu);

        return read_tensor(lengths, length_of(new_reference(reqs)));
    }
    count_running(self, reqs); /* without overlap, some workers extend output_ids themselves */
    if (self->flight_count && !IS_TRUE(&self->base, is_pipeline))
        return new_reference(Py_None); /* only the device knows what the step in flight keeps */
    return CALL(&self->base, drafted_lengths, reqs);
}

static PyObject *prepare_decode(struct scheduler *self, PyObject *batch, PyObject *reqs)
{
    OWNED tokens = GET(&self->base, verified_tokens);
    OWNED lengths = read_decode_lengths(self, batch, reqs);

    return PyErr_Occurred() ? NULL : PyTuple_Pack(6, self, batch, reqs, tokens, lengths, Py_None);
}

/* A request comes by a prefill, or prebuilt. Whatever was known at its address is then out of date.
 */
static void renew_first(struct scheduler *self, PyObject *reqs, Py_ssize_t limit)
{
    self->is_current = true;
    for (Py_ssize_t i = 0, count = begin_pass(self, reqs); i < MIN(count, limit); i++)
        if (!renew(self, PyList_GetItem(reqs, i)))
            return;
}

static PyObject *prepare_prefill(struct scheduler *self, PyObject *batch, PyObject *reqs)
{
    OWNED start_ns = PyLong_FromUnsignedLongLong(self->start_ns);
    OWNED columns = CALL(&self->base, note_prefill, batch, start_ns);
    PyObject *tokens, *lengths, *count;

    if (!columns || !PyArg_UnpackTuple(columns, "note_prefill", 3, 3, &tokens, &lengths, &count))
        return NULL;
    renew_first(self, reqs, as_count(new_reference(count)));
    return PyErr_Occurred() ? NULL : PyTuple_Pack(6, self, batch, reqs, tokens, lengths, count);
}

static PyObject *run_batch(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);
    PyObject *batch = self ? first_argument(values, count, names, "batch") : NULL;
    enum forward_mode mode = mode_of_batch(batch);
    OWNED reqs = GET(batch, reqs);

    if (!self || !reqs || (mode != MODE_EXTEND && mode != MODE_DECODE))
        return none_or_error();
    self->is_current = true;
    self->start_ns = scheduler_now(self);

    OWNED launch = (mode == MODE_EXTEND ? prepare_prefill : prepare_decode)(self, batch, reqs);
    return launch ? AFTERWARDS(begin_batch, launch) : NULL;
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
    OWNED warm_ups = get_warm_ups(self);
    Py_ssize_t size = begin_pass(self, reqs);
    size_t count = 0;

    prefetch_outputs(self, reqs, size);
    for (Py_ssize_t i = 0; i < size; i++) {
        struct request *request = find_with_output(self, PyList_GetItem(reqs, i));
        Py_ssize_t length = request ? size_of(request->output_ids) : -1;

        if (length < 0)
            return 0;

        uint32_t before = request->length, after = MIN(length, request->final_length);
        request->length = length;
        if (after > before && request->has_tokens && !is_among(request, warm_ups))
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
    if (!scheduler_begin_landing(self, key_of(self, batch, count > 2 ? values[2] : NULL)))
        count_running(self, reqs);
    begin_pass(self, reqs); /* now: one that is given other output_ids would then seem to be gone */

    OWNED landing = PyErr_Occurred() ? NULL : PyTuple_Pack(2, self, reqs);
    self->is_landing = landing != NULL;
    return landing ? AFTERWARDS(end_batch, landing) : NULL;
}

static PyObject *note_prebuilt(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (self)
        renew_first(self, first_argument(values, count, names, "reqs"), PY_SSIZE_T_MAX);
    return none_or_error();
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

static PyObject *forget(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (self && self->is_current) {
        scheduler_forget(self);
        SET(values[0], warm_ups, PySet_New(NULL));
    }
    return none_or_error();
}

int sglang_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        HANDLER_ROW("sglang_schedule", run_batch),
        HANDLER_ROW("sglang_process_batch_result", process_batch_result),
        HANDLER_ROW("sglang_note_prebuilt", note_prebuilt),
        HANDLER_ROW("sglang_note_end", note_end),
        HANDLER_ROW("sglang_forget", forget),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
