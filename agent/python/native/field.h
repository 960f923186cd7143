/*
 * An attribute that is read from many objects of one class. Where the class keeps it in a slot, as
 * msgspec's structures do, it is read from there: looking it up was a fifth of a step's cost.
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

/* A new reference, or NULL with an exception set. */
static inline PyObject *field_get(struct field *field, PyObject *object)
{
    bool is_in_slot = (PyObject *)Py_TYPE(object) == field->type && field->offset;
    PyObject *value = is_in_slot ? *(PyObject **)((char *)object + field->offset) : NULL;

    return value ? new_reference(value) : field_look_up(field, object);
}
