/* What the files of npuprof._agent share. Everything here runs with the GIL held. */
#pragma once

#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

#include "agent/npuprof.h"

/* This joined the stable ABI in 3.10, and 3.9 has it in the very same form. */
#ifndef METH_FASTCALL
#define METH_FASTCALL 0x0080
#endif

/* So did this, which is therefore looked up, not linked. Either way a call is one indirect jump. */
extern __attribute__((visibility("hidden"))) const char *(*as_utf8)(PyObject *, Py_ssize_t *);
#define PyUnicode_AsUTF8AndSize as_utf8
void find_as_utf8(void);

/* Not Py_RETURN_NONE: from 3.12 the headers skip the reference that 3.9 still needs. */
static inline PyObject *new_reference(PyObject *object)
{
    Py_INCREF(object);
    return object;
}

static inline void release_reference(PyObject **object)
{
    Py_XDECREF(*object);
}

static inline void release_memory(void *pointer)
{
    PyMem_Free(*(void **)pointer);
}

static inline Py_ssize_t size_of(PyObject *sequence)
{
    return PyList_CheckExact(sequence) ? Py_SIZE(sequence) : PyObject_Size(sequence);
}

/*
 * The engine's work has pushed its requests' objects out of the caches. Asked for all at once, the
 * misses overlap. These are macros because GCC drops a call to a function that only prefetches.
 */
#define PREFETCH(object) __builtin_prefetch(object)
#define PREFETCH_TEXT(str) (PREFETCH(str), PREFETCH((const char *)(str) + 80))

/* For the end of a run of calls that were not checked one by one. */
static inline PyObject *none_or_error(void)
{
    return PyErr_Occurred() ? NULL : new_reference(Py_None);
}

#define OWNED __attribute__((cleanup(release_reference), unused)) PyObject *
#define OWNED_MEMORY __attribute__((cleanup(release_memory)))
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

static inline PyObject *type_new(const char *name, int size, PyType_Slot *slots)
{
    return PyType_FromSpec(&(PyType_Spec){ name, size, 0, Py_TPFLAGS_DEFAULT, slots });
}

/* Converters, as PyArg_ParseTuple's "O&" takes them: 1, or 0 with an exception set. */

int to_text(PyObject *object, void *ret);  /* const char *, which lives as long as `object` */
int to_name(PyObject *object, void *ret);  /* uint32_t, from npuprof_intern() */
int to_count(PyObject *object, void *ret); /* uint32_t; None is NPUPROF_UNKNOWN */
int to_time(PyObject *object, void *ret);  /* uint64_t; None is 0 */
int to_id(PyObject *object, const char **ret, uint32_t *ret_size);

/* A recent time.time() on our clock. It errs towards the present. */
uint64_t from_wall_clock(double seconds);

/* The number of the name "forward", which marks a rank's step, once to_name() has met it. */
extern __attribute__((visibility("hidden"))) uint32_t forward_name;

/* Each adds its functions and types to the module: 0, or -1 with an exception set. */

int spans_add_to(PyObject *module);
int requests_add_to(PyObject *module);
int steps_add_to(PyObject *module);
int hooks_add_to(PyObject *module);
int device_add_to(PyObject *module);
int scheduler_add_to(PyObject *module);
int sglang_batch_add_to(PyObject *module);
int sglang_rank_add_to(PyObject *module);
int sglang_requests_add_to(PyObject *module);
int sglang_result_add_to(PyObject *module);
int stacks_add_to(PyObject *module);
int vllm_add_to(PyObject *module);
int vllm_worker_add_to(PyObject *module);
