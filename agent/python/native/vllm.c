/* The handlers of a vLLM V1 scheduler's step. Their recorder is in vllm/v1.py. */
#include "scheduler.h"

static struct field request_id = { "request_id" }, new_token_ids = { "new_token_ids" };

/* The number travels with the batch to each worker: warm-ups would put a count there out. */
static uint32_t label_step(struct scheduler *self, PyObject *output)
{
    uint32_t tokens = as_count(GET(output, total_num_scheduled_tokens));

    if (tokens)
        SET(output, npuprof_step, PyLong_FromUnsignedLongLong(++self->step));
    return tokens;
}

/* While no window is open here, another node may have one. */
static PyObject *count_step(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (!self)
        return NULL;
    if (self->is_current)
        scheduler_forget(self);
    label_step(self, first_argument(values, count, names, "output"));
    return none_or_error();
}

/* A batch's requests as two lists: their ids, and how many of their tokens were computed. */
struct columns {
    PyObject *ids, *computed;
    Py_ssize_t count;
};

static void release_columns(struct columns *columns)
{
    Py_XDECREF(columns->ids);
    Py_XDECREF(columns->computed);
}

/* Most steps only carry on with the requests that run. Python sees to any other. */
static bool is_plain(PyObject *output, PyObject *cached)
{
    return cached && !PyList_Check(cached) && !IS_TRUE(output, scheduled_new_reqs) &&
           !IS_TRUE(output, finished_req_ids) && !is_true(GET_OR_NONE(output, recomputed_reqs));
}

static struct columns read_columns(struct scheduler *self, PyObject *output)
{
    OWNED cached = GET(output, scheduled_cached_reqs);
    struct columns columns = { 0 };

    if (is_plain(output, cached)) {
        columns.ids = GET(cached, req_ids);
        columns.computed = columns.ids ? GET(cached, num_computed_tokens) : NULL;
    } else {
        OWNED start_ns = PyLong_FromUnsignedLongLong(self->batch.start_ns);
        OWNED pair = CALL(&self->base, note_changes, output, start_ns);

        columns.ids = pair ? PySequence_GetItem(pair, 0) : NULL;
        columns.computed = columns.ids ? PySequence_GetItem(pair, 1) : NULL;
    }
    columns.count = columns.computed ? length_of(new_reference(columns.ids)) : 0;
    return columns;
}

/* The dictionary is mostly in the order of the ids, and its next item is cheaper than a search. */
static PyObject *find_tokens(PyObject *tokens_by_id, PyObject *id, Py_ssize_t *position)
{
    PyObject *key, *tokens;

    if (PyDict_Next(tokens_by_id, position, &key, &tokens) && key == id)
        return tokens;
    tokens = PyDict_GetItemWithError(tokens_by_id, id);
    if (!tokens && !PyErr_Occurred())
        PyErr_SetObject(PyExc_KeyError, id);
    return tokens;
}

static bool fill_members(struct scheduler *self, const struct columns *columns, PyObject *output)
{
    OWNED tokens_by_id = GET(output, num_scheduled_tokens);

    if (!scheduler_reserve(self, columns->count))
        return false;

    struct npuprof_member *member = self->rows;
    for (Py_ssize_t i = 0; i < columns->count; i++) {
        const PyObject *id = PyList_GetItem(columns->ids, i);

        PREFETCH_TEXT(id);
        PREFETCH(PyList_GetItem(columns->computed, i));
    }
    for (Py_ssize_t i = 0, position = 0; i < columns->count; i++, member++) {
        PyObject *id = PyList_GetItem(columns->ids, i);
        PyObject *tokens = id ? find_tokens(tokens_by_id, id, &position) : NULL;
        PyObject *computed = tokens ? PyList_GetItem(columns->computed, i) : NULL;

        if (!computed || !to_count(tokens, &member->tokens) ||
            !to_count(computed, &member->sequence_length) ||
            !to_id(id, &member->id, &member->id_size))
            return false;
        member->sequence_length += member->tokens;
        member->is_prefill = false;
    }
    return true;
}

/*
 * A request is in prefill until it reaches its entry in `prefill_ends`, which then goes. The search
 * is from the end, where the newest are, and is over once each entry has been met.
 */
static bool mark_prefills(struct scheduler *self, const struct columns *columns)
{
    OWNED prefill_ends = GET(&self->base, prefill_ends);
    struct npuprof_member *members = self->rows;
    Py_ssize_t unmet = prefill_ends ? PyDict_Size(prefill_ends) : 0;

    for (Py_ssize_t i = columns->count; unmet > 0 && i-- > 0;) {
        PyObject *id = PyList_GetItem(columns->ids, i), *entry = PyDict_GetItem(prefill_ends, id);
        uint32_t end;

        if (!entry)
            continue;
        unmet--;
        if (!to_count(entry, &end) ||
            (members[i].sequence_length >= end && PyDict_DelItem(prefill_ends, id) < 0))
            return false;
        members[i].is_prefill = members[i].sequence_length - members[i].tokens < end;
    }
    return !PyErr_Occurred();
}

static struct npuprof_batch describe_batch(struct scheduler *self, PyObject *output,
                                           uint32_t tokens)
{
    PyObject *recorder = &self->base;
    OWNED scheduler = GET(recorder, scheduler);
    OWNED cache = GET(scheduler, kv_cache_manager);
    OWNED counts = CALL(scheduler, get_request_counts);
    OWNED running = counts ? PySequence_GetItem(counts, 0) : NULL;
    OWNED token_count = PyLong_FromUnsignedLong(tokens);
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;

    if (!running || !to_count(running, &batch.running))
        return batch;
    batch.waiting = as_count(PySequence_GetItem(counts, 1));
    batch.start_ns = self->batch.start_ns;
    batch.engine_step = self->step;
    batch.kv_usage = as_number(GET(cache, usage));
    batch.scheduler = as_count(GET(recorder, number));
    batch.kv_blocks = as_count(GET(recorder, kv_blocks));
    if (IS_TRUE(recorder, speculates))
        batch.draft_tokens = as_count(CALL(recorder, count_drafts, output));
    if (tokens > as_integer(GET(recorder, largest_graph)))
        batch.graph_mode = NPUPROF_GRAPH_EAGER;
    if (batch.waiting)
        batch.held_by = as_count(CALL(recorder, find_hold, scheduler, running, token_count));
    return batch;
}

static PyObject *begin_batch(PyObject *recorder, PyObject *const *output, Py_ssize_t has_output)
{
    struct scheduler *self = (struct scheduler *)recorder;

    if (!has_output)
        return new_reference(Py_None);

    uint32_t tokens = label_step(self, *output);
    __attribute__((cleanup(release_columns))) struct columns columns = read_columns(self, *output);
    if (!tokens)
        return none_or_error();

    self->batch = describe_batch(self, *output, tokens);
    if (fill_members(self, &columns, *output) && mark_prefills(self, &columns))
        scheduler_launch(self, (uintptr_t)*output, columns.count);
    return none_or_error();
}

static PyObject *schedule(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);

    if (!self)
        return NULL;
    if (!self->is_current)
        RUN(values[0], catch_up);
    self->is_current = true;
    self->batch.start_ns = scheduler_now(self);
    return PyErr_Occurred() ? NULL : AFTERWARDS(begin_batch, values[0]);
}

static void prefetch_outputs(PyObject *outputs, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        PREFETCH(PyList_GetItem(outputs, i));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *output = PyList_GetItem(outputs, i);

        PREFETCH(field_peek(&new_token_ids, output) ?: output);
        PREFETCH_TEXT(field_peek(&request_id, output) ?: output);
    }
}

static bool to_output(PyObject *object, struct npuprof_output *output)
{
    OWNED id = field_get(&request_id, object);
    OWNED token_ids = field_get(&new_token_ids, object);
    Py_ssize_t tokens = id && token_ids ? size_of(token_ids) : -1;

    if (tokens < 0)
        return false;
    if (Py_REFCNT(id) == 1) /* its text must outlive this function */
        return PyErr_Format(PyExc_TypeError, "an output's request_id is not a plain field");
    output->tokens = tokens;
    return to_id(id, &output->id, &output->id_size);
}

static uint32_t record_outputs(struct scheduler *self, PyObject *outputs, uint64_t time_ns)
{
    Py_ssize_t size = outputs ? PyList_Size(outputs) : -1;
    size_t count = 0;

    if (size < 0 || !scheduler_reserve(self, size))
        return 0;
    prefetch_outputs(outputs, size);
    for (Py_ssize_t i = 0; i < size; i++) {
        struct npuprof_output *output = (struct npuprof_output *)self->rows + count;

        if (!to_output(PyList_GetItem(outputs, i), output))
            return 0;
        count += output->tokens > 0;
    }
    return scheduler_record_outputs(self, count, time_ns);
}

static PyObject *end_batch(PyObject *recorder, PyObject *const *by_client, Py_ssize_t has_result)
{
    struct scheduler *self = (struct scheduler *)recorder;
    uint64_t end_ns = scheduler_now(self);
    uint32_t accepted_tokens = 0;
    PyObject *client;

    self->is_landing = false;
    if (!has_result)
        return new_reference(Py_None);
    if (!PyDict_Check(*by_client))
        return PyErr_Format(PyExc_TypeError, "a step's outputs are not in a dict");
    for (Py_ssize_t position = 0; PyDict_Next(*by_client, &position, NULL, &client);) {
        OWNED outputs = GET(client, outputs);

        accepted_tokens += record_outputs(self, outputs, end_ns);
    }
    scheduler_end_landing(self, end_ns, accepted_tokens);
    return none_or_error();
}

static PyObject *update_from_output(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);
    PyObject *output = self ? first_argument(values, count, names, "scheduler_output") : NULL;

    if (!output)
        return NULL;
    scheduler_begin_landing(self, (uintptr_t)output);
    return AFTERWARDS(end_batch, values[0]);
}

static PyObject *add_request(HANDLER_PARAMETERS)
{
    PyObject *request = first_argument(values, count, names, "request");
    struct npuprof_request_event arrival = NPUPROF_REQUEST_EVENT_INIT, entry = arrival;
    OWNED id = GET(request, request_id);

    arrival.kind = NPUPROF_REQUEST_ARRIVED;
    arrival.time_ns = from_wall_clock(as_number(GET(request, arrival_time)));
    arrival.input_tokens = as_count(GET(request, num_prompt_tokens));
    if (PyErr_Occurred() || !to_text(id, &arrival.id))
        return NULL;
    entry.kind = NPUPROF_REQUEST_QUEUED;
    entry.id = arrival.id;
    npuprof_request_record(&arrival);
    npuprof_request_record(&entry);
    return new_reference(Py_None);
}

int vllm_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        HANDLER_ROW("vllm_add_request", add_request),
        HANDLER_ROW("vllm_count_step", count_step),
        HANDLER_ROW("vllm_schedule", schedule),
        HANDLER_ROW("vllm_update_from_output", update_from_output),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
