/*
 * Attributes of an engine's objects. Where the class keeps one in a slot, as msgspec's structures
 * and our own recorders do, it is read from there.
 *
 * A lookup gives nothing once an exception is set, and takes NULL for an object. So a run of them
 * needs one check, at its end.
 */
#pragma once

#include "module.h"

struct field {
    const char *name;
    PyObject *key;     /* the name, interned */
    PyObject *type;    /* that `offset` is for; owned, so that no other can take its address */
    Py_ssize_t offset; /* 0 if it has no such slot */
};

PyObject *field_look_up(struct field *field, PyObject *object);
PyObject *field_get_or_none(struct field *field, PyObject *object);

/* These take over `value`. They give false or 0 with an exception set. */
bool is_true(PyObject *value);
uint64_t as_integer(PyObject *value); /* None is 0 */
uint32_t as_count(PyObject *value);   /* None is NPUPROF_UNKNOWN */
uint32_t length_of(PyObject *value);
double as_number(PyObject *value);
void field_set(struct field *field, PyObject *object, PyObject *value);

/* A borrowed reference, or NULL if it takes a lookup. */
static inline PyObject *field_peek(const struct field *field, PyObject *object)
{
    bool is_in_slot = object && (PyObject *)Py_TYPE(object) == field->type && field->offset;

    return is_in_slot ? *(PyObject **)((char *)object + field->offset) : NULL;
}

/* A new reference, or NULL with an exception set. */
static inline PyObject *field_get(struct field *field, PyObject *object)
{
    PyObject *value = field_peek(field, object);

    return value ? new_reference(value) : field_look_up(field, object);
}

#define FIELD(name)                            \
    ({                                         \
        static struct field field = { #name }; \
        &field;                                \
    })

/* Python's object.name, getattr(object, "name", None), bool(object.name) and object.name = value */
#define GET(object, name) field_get(FIELD(name), object)
#define GET_OR_NONE(object, name) field_get_or_none(FIELD(name), object)
#define IS_TRUE(object, name) is_true(GET(object, name))
#define SET(object, name, value) field_set(FIELD(name), object, value)

/* Python's object.name(...), with and without its result. */
#define CALL(object, name, ...)                                                                 \
    ({                                                                                          \
        OWNED method = GET(object, name);                                                       \
        method && !PyErr_Occurred() ? PyObject_CallFunctionObjArgs(method, ##__VA_ARGS__, NULL) \
                                    : NULL;                                                     \
    })
#define RUN(...) Py_DecRef(CALL(__VA_ARGS__))
