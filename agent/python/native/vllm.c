/*
 * The two loops over a vLLM V1 step, which read the engine's own containers. In Python, merely
 * gathering these fields for 256 requests costs more than the whole step may.
 */
#include "field.h"

static struct field request_id = { "request_id" }, new_token_ids = { "new_token_ids" };

static int to_id(PyObject *object, const char **ret, uint32_t *ret_size)
{
    Py_ssize_t size;

    *ret = PyUnicode_AsUTF8AndSize(object, &size);
    if (!*ret)
        return 0;
    *ret_size = strlen(*ret); /* not `size`: the request's other events end at a NUL too */
    return 1;
}

/* A request is in prefill until it reaches its entry in `prefill_ends`, which then goes. */
static int find_phase(PyObject *prefill_ends, PyObject *id, struct npuprof_member *member,
                      Py_ssize_t *unmet)
{
    PyObject *entry = PyDict_GetItemWithError(prefill_ends, id);
    uint32_t end;

    if (!entry)
        return 1;
    --*unmet;
    if (!to_count(entry, &end))
        return 0;
    member->is_prefill = member->sequence_length - member->tokens < end;
    return member->sequence_length < end || PyDict_DelItem(prefill_ends, id) == 0;
}

/* The dictionary is mostly in the order of the ids, and its next item is cheaper than a search. */
static PyObject *find_tokens(PyObject *tokens_by_id, PyObject *id, Py_ssize_t *position)
{
    PyObject *key, *tokens;

    if (PyDict_Next(tokens_by_id, position, &key, &tokens) && key == id)
        return tokens;
    return PyDict_GetItemWithError(tokens_by_id, id);
}

static int to_member(PyObject *id, PyObject *computed, PyObject *tokens,
                     struct npuprof_member *member)
{
    if (!computed || !to_id(id, &member->id, &member->id_size))
        return 0;
    if (!tokens) {
        PyErr_SetObject(PyExc_KeyError, id);
        return 0;
    }
    if (!to_count(tokens, &member->tokens) || !to_count(computed, &member->sequence_length))
        return 0;
    member->sequence_length += member->tokens;
    member->is_prefill = false;
    return 1;
}

static PyObject *batch_begin(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *ids, *computed, *tokens, *prefill_ends;
    struct npuprof_batch batch;

    if (!PyArg_ParseTuple(arguments, "O&O!O!O!O!:vllm_batch_begin", to_batch, &batch, &PyList_Type,
                          &ids, &PyList_Type, &computed, &PyDict_Type, &tokens, &PyDict_Type,
                          &prefill_ends))
        return NULL;

    Py_ssize_t count = PyList_Size(ids);
    OWNED_MEMORY struct npuprof_member *members = PyMem_Malloc(count * sizeof(*members));
    if (!members)
        return PyErr_NoMemory();
    prefetch_items(ids);
    prefetch_items(computed);
    for (Py_ssize_t i = 0, position = 0; i < count; i++) {
        PyObject *id = PyList_GetItem(ids, i);

        if (!id || !to_member(id, PyList_GetItem(computed, i), find_tokens(tokens, id, &position),
                              &members[i]))
            return NULL;
    }

    /* From the end, where the newest are: the search is over once each prefill has been met. */
    for (Py_ssize_t i = count, unmet = PyDict_Size(prefill_ends); unmet > 0 && i-- > 0;)
        if (!find_phase(prefill_ends, PyList_GetItem(ids, i), &members[i], &unmet))
            return NULL;
    return PyLong_FromUnsignedLongLong(npuprof_batch_begin(&batch, members, count));
}

static int to_output(PyObject *object, struct npuprof_output *output)
{
    OWNED id = object ? field_get(&request_id, object) : NULL;
    OWNED token_ids = id ? field_get(&new_token_ids, object) : NULL;
    Py_ssize_t tokens = token_ids ? PyObject_Size(token_ids) : -1;

    if (tokens < 0)
        return 0;
    if (Py_REFCNT(id) == 1) { /* its text must outlive this function */
        PyErr_SetString(PyExc_TypeError, "an output's request_id is not a plain field");
        return 0;
    }
    output->tokens = tokens;
    return to_id(id, &output->id, &output->id_size);
}

/* Returns how many tokens came beyond each request's first: the drafts that were kept. */
static PyObject *tokens_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    size_t count = 0, extra_tokens = 0;
    uint64_t time_ns;
    PyObject *list;

    if (!PyArg_ParseTuple(arguments, "O!O&:vllm_tokens_record", &PyList_Type, &list, to_time,
                          &time_ns))
        return NULL;

    Py_ssize_t size = PyList_Size(list);
    OWNED_MEMORY struct npuprof_output *outputs = PyMem_Malloc(size * sizeof(*outputs));
    if (!outputs)
        return PyErr_NoMemory();
    prefetch_items(list);
    for (Py_ssize_t i = 0; i < size; i++) {
        if (!to_output(PyList_GetItem(list, i), &outputs[count]))
            return NULL;
        if (outputs[count].tokens > 0)
            extra_tokens += outputs[count++].tokens - 1;
    }
    if (count > 0)
        npuprof_tokens_record(time_ns, outputs, count);
    return PyLong_FromSize_t(extra_tokens);
}

int vllm_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "vllm_batch_begin", batch_begin, METH_VARARGS },
        { "vllm_tokens_record", tokens_record, METH_VARARGS },
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
