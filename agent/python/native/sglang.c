/*
 * The two loops over an SGLang step. Python gathers each column at the speed of a comprehension;
 * making rows of them there would cost more than all the rest.
 */
#include "module.h"

/* The server's /health sends requests of its own through the model. */
#define PROBE_PREFIX "HEALTH_CHECK"

static bool is_probe(const char *id)
{
    return strncmp(id, PROBE_PREFIX, strlen(PROBE_PREFIX)) == 0;
}

/* One row of three lists: an id and two counts. */
static int to_row(PyObject *const lists[3], Py_ssize_t i, const char **ret_id, uint32_t *ret_first,
                  uint32_t *ret_second)
{
    PyObject *id = PyList_GetItem(lists[0], i);
    PyObject *first = id ? PyList_GetItem(lists[1], i) : NULL;
    PyObject *second = first ? PyList_GetItem(lists[2], i) : NULL;

    return second && to_text(id, ret_id) && to_count(first, ret_first) &&
           to_count(second, ret_second);
}

/* Takes ids, tokens and sequence lengths. Returns 0 for a batch of probes alone. */
static PyObject *batch_begin(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_batch batch;
    Py_ssize_t prefill_count;
    PyObject *lists[3];
    size_t count = 0;

    if (!PyArg_ParseTuple(arguments, "O&O!O!O!n:sglang_batch_begin", to_batch, &batch, &PyList_Type,
                          &lists[0], &PyList_Type, &lists[1], &PyList_Type, &lists[2],
                          &prefill_count))
        return NULL;

    Py_ssize_t size = PyList_Size(lists[0]);
    OWNED_MEMORY struct npuprof_member *members = PyMem_Malloc(size * sizeof(*members));
    if (!members)
        return PyErr_NoMemory();
    prefetch_items(lists[0]);
    for (Py_ssize_t i = 0; i < size; i++) {
        struct npuprof_member *member = &members[count];

        if (!to_row(lists, i, &member->id, &member->tokens, &member->sequence_length))
            return NULL;
        member->id_size = strlen(member->id);
        member->is_prefill = i < prefill_count;
        count += !is_probe(member->id);
    }
    return PyLong_FromUnsignedLongLong(count ? npuprof_batch_begin(&batch, members, count) : 0);
}

/*
 * Takes ids, and the lengths of their outputs before and after the step. Returns how many tokens
 * came beyond each request's first: the drafts that were kept.
 */
static PyObject *tokens_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    size_t count = 0, extra_tokens = 0;
    PyObject *lists[3];
    uint64_t time_ns;

    if (!PyArg_ParseTuple(arguments, "O!O!O!O&:sglang_tokens_record", &PyList_Type, &lists[0],
                          &PyList_Type, &lists[1], &PyList_Type, &lists[2], to_time, &time_ns))
        return NULL;

    Py_ssize_t size = PyList_Size(lists[0]);
    OWNED_MEMORY struct npuprof_output *outputs = PyMem_Malloc(size * sizeof(*outputs));
    if (!outputs)
        return PyErr_NoMemory();
    prefetch_items(lists[0]);
    for (Py_ssize_t i = 0; i < size; i++) {
        uint32_t before, after;
        const char *id;

        if (!to_row(lists, i, &id, &before, &after))
            return NULL;
        if (after > before && id[0] && !is_probe(id)) {
            outputs[count++] = (struct npuprof_output){ id, strlen(id), after - before };
            extra_tokens += after - before - 1;
        }
    }
    if (count > 0)
        npuprof_tokens_record(time_ns, outputs, count);
    return PyLong_FromSize_t(extra_tokens);
}

int sglang_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "sglang_batch_begin", batch_begin, METH_VARARGS },
        { "sglang_tokens_record", tokens_record, METH_VARARGS },
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
