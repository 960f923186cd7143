/*
 * The handler of an SGLang scheduler's run_batch(). It reads the engine's objects before the
 * launch: the scheduler has just used them, and after the model's turn each would cost twice as
 * much.
 */
#include "sglang_mode.h"
#include "sglang_requests.h"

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

        running += sglang_count_running(self, reqs);
    }
    return running;
}

/* Prefill comes first, so a decode beside a queue means that its head was refused. */
static enum npuprof_hold find_hold(PyObject *scheduler, PyObject *batch, uint32_t size,
                                   enum forward_mode mode, enum npuprof_hold last)
{
    OWNED running = GET(scheduler, running_batch);
    uint32_t seated = size + (running == batch ? 0 : length_of(GET(running, reqs)));

    if (seated >= as_count(GET(scheduler, max_running_requests)))
        return NPUPROF_HOLD_SEQUENCES;

    OWNED queue = GET(scheduler, waiting_queue);
    OWNED newest = queue ? PySequence_GetItem(queue, -1) : NULL;
    if (IS_TRUE(running, batch_is_full) || IS_TRUE(newest, retracted_stain))
        return NPUPROF_HOLD_KV_BLOCKS;
    if (mode == MODE_EXTEND)
        return NPUPROF_HOLD_TOKENS;
    if (last == NPUPROF_HOLD_SEQUENCES || last == NPUPROF_HOLD_KV_BLOCKS)
        return last; /* a request has only just left */
    return IS_TRUE(scheduler, enable_lora) ? NPUPROF_HOLD_ADAPTER : NPUPROF_HOLD_POLICY;
}

static void describe_load(struct scheduler *self, PyObject *batch, uint32_t size,
                          enum forward_mode mode)
{
    PyObject *recorder = &self->base;
    OWNED scheduler = GET(recorder, scheduler);
    struct npuprof_batch load = NPUPROF_BATCH_INIT;

    load.start_ns = scheduler_now(self);
    load.kv_usage = as_number(CALL(recorder, kv_usage, scheduler));
    load.kv_blocks = as_count(GET(recorder, kv_blocks));
    load.running = size + count_running_outside(self, scheduler, batch);
    load.waiting = length_of(GET(scheduler, waiting_queue));
    if (load.waiting && !IS_TRUE(recorder, is_pipeline))
        load.held_by = find_hold(scheduler, batch, size, mode, self->batch.held_by);
    if (mode == MODE_DECODE && IS_TRUE(recorder, speculates))
        load.draft_tokens = size * (as_count(GET(recorder, verified_tokens)) - 1);
    self->batch = load;
}

/* Members that compute so many tokens, with their lengths unknown. NULL with an exception set. */
static struct npuprof_member *begin_members(struct scheduler *self, size_t count, uint32_t tokens)
{
    struct npuprof_member *members = scheduler_reserve(self, count) ? self->rows : NULL;

    for (size_t i = 0; members && i < count; i++)
        members[i] =
            (struct npuprof_member){ .tokens = tokens, .sequence_length = NPUPROF_UNKNOWN };
    return members;
}

/* An item of a list, or 0 with an exception set. */
static uint32_t count_at(PyObject *list, size_t index)
{
    return list && !PyErr_Occurred() ? as_count(PySequence_GetItem(list, (Py_ssize_t)index)) : 0;
}

/* Its memory, if that holds plain 64-bit integers: tolist() makes an object of each. */
static const int64_t *peek_tensor(PyObject *tensor, size_t count)
{
    bool is_plain = as_integer(GET_OR_NONE(tensor, nbytes)) == count * sizeof(int64_t) &&
                    IS_TRUE(tensor, is_cpu) && is_true(CALL(tensor, is_contiguous));
    OWNED address = is_plain ? CALL(tensor, data_ptr) : NULL;

    return address ? PyLong_AsVoidPtr(address) : NULL;
}

/* Never from batch.seq_lens: reading that would wait for the device. */
static void note_decode(struct scheduler *self, PyObject *batch, size_t count)
{
    OWNED tensor = GET(batch, seq_lens_cpu);
    const int64_t *lengths = peek_tensor(tensor, count);
    OWNED list = lengths ? NULL : CALL(tensor, tolist);
    struct npuprof_member *members = begin_members(self, count, 1);

    for (size_t i = 0; members && i < count; i++)
        members[i].sequence_length = lengths ? lengths[i] : count_at(list, i);
}

static void note_verification(struct scheduler *self, PyObject *reqs, size_t count)
{
    uint32_t tokens = as_count(GET(&self->base, verified_tokens));

    sglang_count_running(self, reqs); /* without overlap, some workers extend output_ids */

    struct npuprof_member *members = begin_members(self, count, tokens);
    if (self->flight_count && !IS_TRUE(&self->base, is_pipeline))
        return; /* only the device knows what the step in flight keeps */
    for (size_t i = 0; members && i < count; i++)
        members[i].sequence_length =
            as_count(GET(PyList_GetItem(reqs, (Py_ssize_t)i), seqlen)) - 1 + tokens;
}

/* The requests that only decode in it come last. */
static void note_prefill(struct scheduler *self, PyObject *batch, PyObject *reqs, size_t count)
{
    OWNED start_ns = PyLong_FromUnsignedLongLong(self->batch.start_ns);
    uint32_t prefill_count = as_count(CALL(&self->base, note_prefill, batch, start_ns));
    OWNED tokens = GET(batch, extend_lens);
    OWNED prefixes = GET(batch, prefix_lens);

    sglang_renew_first(self, reqs, prefill_count);

    struct npuprof_member *members = begin_members(self, count, 0);
    for (size_t i = 0; members && i < count; i++) {
        members[i].tokens = count_at(tokens, i);
        members[i].sequence_length = count_at(prefixes, i) + members[i].tokens;
        members[i].is_prefill = i < prefill_count;
    }
}

/* An id points into the table, so nothing may add to that until the batch is recorded. */
static size_t name_members(struct scheduler *self, PyObject *reqs)
{
    Py_ssize_t size = sglang_begin_pass(self, reqs);
    struct npuprof_member *members = self->rows;
    size_t count = 0;

    for (Py_ssize_t i = 0; i < size; i++) {
        const struct request *request = sglang_find(self, PyList_GetItem(reqs, i));

        if (!request)
            return 0;
        members[count] = members[i];
        members[count].id = request->id;
        members[count].id_size =
            request->is_warm_up ? 0 : request->id_size; /* only its work counts */
        count += !request->is_probe;
    }
    return count;
}

/* After the launch, while the device is busy; also for a batch that fails. */
static PyObject *begin_batch(PyObject *launch, PyObject *const *results, Py_ssize_t has_result)
{
    PyObject *recorder = PyTuple_GetItem(launch, 0), *result = has_result ? *results : Py_None;
    struct scheduler *self = (struct scheduler *)recorder;
    uint64_t key = sglang_key_of(self, PyTuple_GetItem(launch, 1), result);
    OWNED scheduler = GET(recorder, scheduler);
    OWNED is_graph = GET_OR_NONE(result, can_run_cuda_graph);

    self->batch.engine_step = as_integer(GET(scheduler, forward_ct));
    if (is_graph && is_graph != Py_None)
        self->batch.graph_mode =
            is_true(new_reference(is_graph)) ? NPUPROF_GRAPH_REPLAYED : NPUPROF_GRAPH_EAGER;

    size_t count = name_members(self, PyTuple_GetItem(launch, 2));
    if (!PyErr_Occurred())
        scheduler_launch(self, key, count);
    return none_or_error();
}

static PyObject *run_batch(HANDLER_PARAMETERS)
{
    struct scheduler *self = scheduler_of(values[0]);
    PyObject *batch = self ? first_argument(values, count, names, "batch") : NULL;
    enum forward_mode mode = mode_of_batch(batch);
    OWNED reqs = GET(batch, reqs);

    if (!self || !reqs || (mode != MODE_EXTEND && mode != MODE_DECODE))
        return none_or_error();

    uint32_t size = length_of(new_reference(reqs));
    self->is_current = true;
    describe_load(self, batch, size, mode);
    if (mode == MODE_EXTEND)
        note_prefill(self, batch, reqs, size);
    else if (IS_TRUE(values[0], speculates))
        note_verification(self, reqs, size);
    else
        note_decode(self, batch, size);

    OWNED launch = PyErr_Occurred() ? NULL : PyTuple_Pack(3, self, batch, reqs);
    return launch ? AFTERWARDS(begin_batch, launch) : NULL;
}

int sglang_batch_add_to(PyObject *module)
{
    static PyMethodDef functions[] = { HANDLER_ROW("sglang_schedule", run_batch), {} };

    return PyModule_AddFunctions(module, functions);
}
