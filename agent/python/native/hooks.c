/* The part of a hook that runs while no window is open. In Python it would cost thrice as much. */
#include "module.h"

enum {
    ORIGINAL,
    WATCH,
    WHILE_OFF,
    ON_ERROR,
    PART_COUNT
};

static void pass_error_to(PyObject *on_error)
{
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;

    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_DecRef(PyObject_CallFunctionObjArgs(on_error, error, NULL));
}

static PyObject *call_hooked(PyObject *parts, PyObject *arguments, PyObject *keywords)
{
    if (npuprof_enabled())
        return PyObject_Call(PyTuple_GetItem(parts, WATCH), arguments, keywords);

    OWNED result = PyObject_Call(PyTuple_GetItem(parts, ORIGINAL), arguments, keywords);
    PyObject *while_off = PyTuple_GetItem(parts, WHILE_OFF);
    if (result && while_off != Py_None) {
        OWNED outcome = PyObject_CallFunctionObjArgs(while_off, result, NULL);

        /* The likes of SystemExit, from a signal handler, are the engine's own. */
        if (!outcome && PyErr_ExceptionMatches(PyExc_Exception))
            pass_error_to(PyTuple_GetItem(parts, ON_ERROR));
        if (PyErr_Occurred())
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

    return PyModule_AddFunctions(module, functions);
}
