/*
 * For handlers in C. Between two calls the engine has emptied the caches and the branch predictor,
 * and a few lines of Python then take microseconds. So what runs in every step is written here.
 */
#pragma once

#include "field.h"

/* A handler's parameters. The first value is its recorder, and the engine's arguments follow. */
#define HANDLER_PARAMETERS                                             \
    __attribute__((unused)) PyObject *module, PyObject *const *values, \
        __attribute__((unused)) Py_ssize_t count, __attribute__((unused)) PyObject *names
#define HANDLER_ROW(name, function)                              \
    {                                                            \
        name, AS_METHOD(function), METH_FASTCALL | METH_KEYWORDS \
    }

/* The engine's first argument, which it may have given by this name. Borrowed, or NULL. */
PyObject *first_argument(PyObject *const *values, Py_ssize_t count, PyObject *names,
                         const char *name);

/* What a handler returns to have `function(state, &result, has_result)` run after the call. */
#define AFTERWARDS(function, state)                                                        \
    ({                                                                                     \
        static PyMethodDef definition = { #function, AS_METHOD(function), METH_FASTCALL }; \
        PyCFunction_NewEx(&definition, state, NULL);                                       \
    })

/* Gives an Exception to `on_error`. False if one is set afterwards, such as SystemExit. */
bool absorb_error(PyObject *on_error);
