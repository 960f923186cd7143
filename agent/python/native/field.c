#include "field.h"

#include <structmember.h>

/* The class's own slot of that name, if it holds what the lookup gave. */
static Py_ssize_t find_slot(PyObject *object, const char *name, PyObject *value)
{
    PyTypeObject *type = Py_TYPE(object);
    bool has_slots = PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE;
    const PyMemberDef *member = has_slots ? PyType_GetSlot(type, Py_tp_members) : NULL;

    for (; member && member->name; member++)
        if (member->type == T_OBJECT_EX && strcmp(member->name, name) == 0 &&
            *(PyObject **)((char *)object + member->offset) == value)
            return member->offset;
    return 0;
}

static bool can_look_up(struct field *field, const PyObject *object)
{
    return object && !PyErr_Occurred() &&
           (field->key || (field->key = PyUnicode_InternFromString(field->name)));
}

PyObject *field_look_up(struct field *field, PyObject *object)
{
    PyObject *value = can_look_up(field, object) ? PyObject_GetAttr(object, field->key) : NULL;

    if (value && (PyObject *)Py_TYPE(object) != field->type) {
        PyObject *previous = field->type;

        field->offset = find_slot(object, field->name, value);
        field->type = new_reference((PyObject *)Py_TYPE(object));
        Py_XDECREF(previous);
    }
    return value;
}

/* Asking first spares making an exception. */
PyObject *field_get_or_none(struct field *field, PyObject *object)
{
    if (!can_look_up(field, object))
        return NULL;
    return PyObject_HasAttr(object, field->key) ? field_get(field, object) : new_reference(Py_None);
}

bool is_true(PyObject *value)
{
    OWNED owned = value;

    return value && !PyErr_Occurred() && PyObject_IsTrue(value) > 0;
}

uint64_t as_integer(PyObject *value)
{
    OWNED owned = value;
    uint64_t integer;

    return value && !PyErr_Occurred() && to_time(value, &integer) ? integer : 0;
}

uint32_t as_count(PyObject *value)
{
    OWNED owned = value;
    uint32_t count;

    return value && !PyErr_Occurred() && to_count(value, &count) ? count : 0;
}

uint32_t length_of(PyObject *value)
{
    OWNED owned = value;
    Py_ssize_t length = value && !PyErr_Occurred() ? PyObject_Size(value) : 0;

    return length < 0 ? 0 : length;
}

double as_number(PyObject *value)
{
    OWNED owned = value;

    return value && !PyErr_Occurred() ? PyFloat_AsDouble(value) : 0;
}

void field_set(struct field *field, PyObject *object, PyObject *value)
{
    OWNED owned = value;

    if (value && can_look_up(field, object))
        PyObject_SetAttr(object, field->key, value);
}
