/*
 * Calls an engine's function and the handler that watches it; see hooks.py. Between two calls the
 * model has emptied the caches, and each Python frame here would cost microseconds.
 */
#include "module.h"

enum {
    ORIGINAL,
    HANDLER,
    WHILE_OFF,
    ON_ERROR,
    IS_ALWAYS_ON,
    PART_COUNT
};

static PyObject *send_name, *close_name;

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

static PyObject *call_watched(PyObject *parts, PyObject *arguments, PyObject *keywords)
{
    OWNED rest = PyObject_Call(PyTuple_GetItem(parts, HANDLER), arguments, keywords);
    OWNED is_waiting = rest && PyIter_Check(rest) ? PyIter_Next(rest) : NULL;

    if (!absorb_error(parts))
        return NULL;

    OWNED result = PyObject_Call(PyTuple_GetItem(parts, ORIGINAL), arguments, keywords);
    if (is_waiting && !result)
        abandon(parts, rest);
    return result && (!is_waiting || finish(parts, rest, result)) ? new_reference(result) : NULL;
}

static PyObject *call_hooked(PyObject *parts, PyObject *arguments, PyObject *keywords)
{
    if (npuprof_enabled() || PyTuple_GetItem(parts, IS_ALWAYS_ON) == Py_True)
        return call_watched(parts, arguments, keywords);

    OWNED result = PyObject_Call(PyTuple_GetItem(parts, ORIGINAL), arguments, keywords);
    PyObject *while_off = PyTuple_GetItem(parts, WHILE_OFF);
    if (result && while_off != Py_None) {
        OWNED outcome = PyObject_CallFunctionObjArgs(while_off, result, NULL);

        if (!outcome && !absorb_error(parts))
            return NULL;
    }
    return result ? new_reference(result) : NULL;
}

static PyObject *hooked(PyObject *Py_UNUSED(module), PyObject *parts)
{
    static PyMethodDef definition = { "hooked", AS_METHOD(call_hooked),
                                      METH_VARARGS | METH_KEYWORDS };

    if (PyTuple_Size(parts) != PART_COUNT)
        return PyErr_Format(PyExc_TypeError, "hooked() takes %d arguments", PART_COUNT);
    return PyCFunction_NewEx(&definition, parts, NULL);
}

int hooks_add_to(PyObject *module)
{
    static PyMethodDef functions[] = { { "hooked", hooked, METH_VARARGS }, {} };

    if (!(send_name = PyUnicode_InternFromString("send")) ||
        !(close_name = PyUnicode_InternFromString("close")))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
