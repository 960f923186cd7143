/* Requests and batches. Arguments are positional here; the package gives them their keywords. */
#include "module.h"

#include "stacks/threads.h"

static PyObject *request_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;

    if (!PyArg_ParseTuple(arguments, "IO&O&|O&O&O&zzO&:request", &event.kind, to_text, &event.id,
                          to_time, &event.time_ns, to_count, &event.input_tokens, to_count,
                          &event.output_tokens, to_count, &event.cached_tokens, &event.reason,
                          &event.caller_id, to_time, &event.remote_kv_ns))
        return NULL;
    npuprof_request_record(&event);
    return new_reference(Py_None);
}

static PyObject *tokens_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *rows;
    uint64_t time_ns;

    if (!PyArg_ParseTuple(arguments, "O!O&:tokens_record", &PyTuple_Type, &rows, to_time, &time_ns))
        return NULL;

    size_t count = PyTuple_Size(rows);
    OWNED_MEMORY struct npuprof_output *outputs = PyMem_Malloc(count * sizeof(*outputs));
    if (!outputs)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        struct npuprof_output *output = &outputs[i];
        PyObject *row = PyTuple_GetItem(rows, i);

        if (!PyTuple_Check(row) || PyTuple_Size(row) != 2)
            return PyErr_Format(PyExc_TypeError, "an output is a tuple (id, tokens)");
        if (!PyArg_ParseTuple(row, "O&O&", to_text, &output->id, to_count, &output->tokens))
            return NULL;
        output->id_size = strlen(output->id);
    }
    npuprof_tokens_record(time_ns, outputs, count);
    return new_reference(Py_None);
}

static int to_member(PyObject *row, struct npuprof_member *member)
{
    int is_prefill;

    if (!PyTuple_Check(row) || PyTuple_Size(row) != 4) {
        PyErr_Format(PyExc_TypeError,
                     "a member is a tuple (id, tokens, sequence_length, is_prefill)");
        return 0;
    }
    if (!PyArg_ParseTuple(row, "O&O&O&p", to_text, &member->id, to_count, &member->tokens, to_count,
                          &member->sequence_length, &is_prefill))
        return 0;
    member->id_size = strlen(member->id);
    member->is_prefill = is_prefill;
    return 1;
}

static int to_batch(PyObject *object, void *ret)
{
    struct npuprof_batch *batch = ret;

    *batch = (struct npuprof_batch)NPUPROF_BATCH_INIT;
    return PyArg_ParseTuple(object, "O&O&dO&O&O&O&O&II:batch_begin", to_time, &batch->start_ns,
                            to_time, &batch->engine_step, &batch->kv_usage, to_count,
                            &batch->scheduler, to_count, &batch->running, to_count, &batch->waiting,
                            to_count, &batch->kv_blocks, to_count, &batch->draft_tokens,
                            &batch->graph_mode, &batch->held_by);
}

static PyObject *batch_begin(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_batch batch;
    PyObject *rows;

    if (!PyArg_ParseTuple(arguments, "O&O!:batch_begin", to_batch, &batch, &PyTuple_Type, &rows))
        return NULL;

    size_t count = PyTuple_Size(rows);
    OWNED_MEMORY struct npuprof_member *members = PyMem_Malloc(count * sizeof(*members));
    if (!members)
        return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        if (!to_member(PyTuple_GetItem(rows, i), &members[i]))
            return NULL;
    sample_by_default();
    return PyLong_FromUnsignedLongLong(npuprof_batch_begin(&batch, members, count));
}

static PyObject *batch_end(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long handle;
    uint64_t time_ns;
    uint32_t accepted_tokens;

    if (!PyArg_ParseTuple(arguments, "KO&O&:batch_end", &handle, to_time, &time_ns, to_count,
                          &accepted_tokens))
        return NULL;
    npuprof_batch_end(handle, time_ns, accepted_tokens);
    return new_reference(Py_None);
}

int requests_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "request_record", request_record, METH_VARARGS },
        { "tokens_record", tokens_record, METH_VARARGS },
        { "batch_begin", batch_begin, METH_VARARGS },
        { "batch_end", batch_end, METH_VARARGS },
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
