/*
 * Calls an engine's function and the handler that watches it; see hooks.py. Between two calls the
 * model has emptied the caches, and each Python frame here would cost microseconds.
 */
#include "module.h"

#include <dlfcn.h>

#include "stacks/threads.h"

enum {
    ORIGINAL,
    HANDLER,
    WHILE_OFF,
    ON_ERROR,
    IS_ALWAYS_ON,
    PART_COUNT
};

/* As the interpreter passes them: the values of the named ones follow the `count` others. */
struct arguments {
    PyObject *const *values;
    size_t count;
    PyObject *names; /* or NULL */
};

static PyObject *send_name, *close_name;

/* PyObject_Vectorcall() joined the stable ABI in 3.12, and 3.11 has it in the very same form. */
static PyObject *(*vector_call)(PyObject *, PyObject *const *, size_t, PyObject *);

/* The same call by the stable ABI of 3.9, but slower. */
static PyObject *packed_call(PyObject *function, PyObject *const *values, size_t count,
                             PyObject *names)
{
    OWNED tuple = PyTuple_New((Py_ssize_t)count);
    OWNED keywords = tuple && names ? PyDict_New() : NULL;

    if (!tuple || (names && !keywords))
        return NULL;
    for (size_t i = 0; i < count; i++)
        PyTuple_SetItem(tuple, (Py_ssize_t)i, new_reference(values[i]));
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++)
        if (PyDict_SetItem(keywords, PyTuple_GetItem(names, i), values[count + i]) < 0)
            return NULL;
    return PyObject_Call(function, tuple, keywords);
}

static PyObject *call(PyObject *function, const struct arguments *arguments)
{
    return vector_call(function, arguments->values, arguments->count, arguments->names);
}

/* Reports what a handler raised. False for the likes of SystemExit, which are the engine's own. */
static bool absorb_error(PyObject *parts)
{
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;

    if (!PyErr_Occurred())
        return true;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    OWNED outcome = PyObject_CallFunctionObjArgs(PyTuple_GetItem(parts, ON_ERROR), error, NULL);
    return outcome != NULL;
}

/* Runs what is left of a generator, with the call's result. */
static bool finish(PyObject *parts, PyObject *rest, PyObject *result)
{
    OWNED outcome = PyObject_CallMethodObjArgs(rest, send_name, result, NULL);

    if (!outcome && PyErr_ExceptionMatches(PyExc_StopIteration))
        PyErr_Clear();
    return absorb_error(parts);
}

/* Closes a generator, and leaves the engine's exception as it was. */
static void abandon(PyObject *parts, PyObject *rest)
{
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;

    PyErr_Fetch(&type, &error, &traceback);
    Py_DecRef(PyObject_CallMethodObjArgs(rest, close_name, NULL));
    if (!absorb_error(parts))
        return;
    PyErr_Restore(type, error, traceback);
    type = error = traceback = NULL;
}

static PyObject *call_watched(PyObject *parts, const struct arguments *arguments)
{
    OWNED rest = call(PyTuple_GetItem(parts, HANDLER), arguments);
    OWNED is_waiting = rest && PyIter_Check(rest) ? PyIter_Next(rest) : NULL;

    if (!absorb_error(parts))
        return NULL;

    OWNED result = call(PyTuple_GetItem(parts, ORIGINAL), arguments);
    if (is_waiting && !result)
        abandon(parts, rest);
    return result && (!is_waiting || finish(parts, rest, result)) ? new_reference(result) : NULL;
}

static PyObject *call_hooked(PyObject *parts, PyObject *const *values, Py_ssize_t count,
                             PyObject *names)
{
    const struct arguments *arguments = &(struct arguments){ values, count, names };

    sample_by_default(); /* a thread that runs a watched function is one that matters */
    if (npuprof_enabled() || PyTuple_GetItem(parts, IS_ALWAYS_ON) == Py_True)
        return call_watched(parts, arguments);

    OWNED result = call(PyTuple_GetItem(parts, ORIGINAL), arguments);
    PyObject *while_off = PyTuple_GetItem(parts, WHILE_OFF);
    if (result && while_off != Py_None) {
        OWNED outcome = vector_call(while_off, &result, 1, NULL);

        if (!outcome && !absorb_error(parts))
            return NULL;
    }
    return result ? new_reference(result) : NULL;
}

static PyObject *hooked(PyObject *Py_UNUSED(module), PyObject *parts)
{
    static PyMethodDef definition = { "hooked", AS_METHOD(call_hooked),
                                      METH_FASTCALL | METH_KEYWORDS };

    if (PyTuple_Size(parts) != PART_COUNT)
        return PyErr_Format(PyExc_TypeError, "hooked() takes %d arguments", PART_COUNT);
    return PyCFunction_NewEx(&definition, parts, NULL);
}

int hooks_add_to(PyObject *module)
{
    static PyMethodDef functions[] = { { "hooked", hooked, METH_VARARGS }, {} };
    void *own = dlsym(RTLD_DEFAULT, "PyObject_Vectorcall");

    vector_call = own ? (__typeof__(vector_call))own : packed_call;
    if (!(send_name = PyUnicode_InternFromString("send")) ||
        !(close_name = PyUnicode_InternFromString("close")))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
