/* Calls an engine's function and the handler that watches it; see hooks.py. */
#include "hooks.h"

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

static PyObject *send_name;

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

PyObject *first_argument(PyObject *const *values, Py_ssize_t count, PyObject *names,
                         const char *name)
{
    if (count > 1)
        return values[1];
    for (Py_ssize_t i = 0; count == 1 && names && i < PyTuple_Size(names); i++)
        if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, i), name) == 0)
            return values[count + i];
    return PyErr_Format(PyExc_TypeError, "the call has no argument %s", name);
}

bool absorb_error(PyObject *on_error)
{
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;

    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    OWNED outcome = PyObject_CallFunctionObjArgs(on_error, error, NULL);
    return outcome != NULL;
}

/* Whether the engine may go on after a handler. */
static bool has_passed(PyObject *parts)
{
    return !PyErr_Occurred() || absorb_error(PyTuple_GetItem(parts, ON_ERROR));
}

/* Runs a handler up to the call. Returns its rest, if it has one: a function or a generator. */
static PyObject *begin(PyObject *parts, const struct arguments *arguments)
{
    OWNED rest = call(PyTuple_GetItem(parts, HANDLER), arguments);

    if (!rest || rest == Py_None)
        return NULL;
    if (PyCallable_Check(rest))
        return new_reference(rest);

    OWNED is_waiting = PyIter_Check(rest) ? PyIter_Next(rest) : NULL;
    return is_waiting ? new_reference(rest) : NULL;
}

static bool finish(PyObject *parts, PyObject *rest, PyObject *result)
{
    OWNED outcome = PyCallable_Check(rest)
                        ? vector_call(rest, &result, 1, NULL)
                        : PyObject_CallMethodObjArgs(rest, send_name, result, NULL);

    if (!outcome && PyErr_ExceptionMatches(PyExc_StopIteration))
        PyErr_Clear();
    return has_passed(parts);
}

/* After a call that raised. The engine's exception stays as it was. */
static void abandon(PyObject *parts, PyObject *rest)
{
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;

    PyErr_Fetch(&type, &error, &traceback);
    Py_DecRef(PyCallable_Check(rest) ? PyObject_CallObject(rest, NULL) : CALL(rest, close));
    if (!has_passed(parts))
        return;
    PyErr_Restore(type, error, traceback);
    type = error = traceback = NULL;
}

static PyObject *call_watched(PyObject *parts, const struct arguments *arguments)
{
    OWNED rest = begin(parts, arguments);

    if (!has_passed(parts))
        return NULL;

    OWNED result = call(PyTuple_GetItem(parts, ORIGINAL), arguments);
    if (rest && !result)
        abandon(parts, rest);
    return result && (!rest || finish(parts, rest, result)) ? new_reference(result) : NULL;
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

        if (!outcome && !has_passed(parts))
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
    if (!(send_name = PyUnicode_InternFromString("send")))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
