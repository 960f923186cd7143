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

PyObject *field_look_up(struct field *field, PyObject *object)
{
    if (!field->key && !(field->key = PyUnicode_InternFromString(field->name)))
        return NULL;

    PyObject *value = PyObject_GetAttr(object, field->key);
    if (value && (PyObject *)Py_TYPE(object) != field->type) {
        PyObject *previous = field->type;

        field->offset = find_slot(object, field->name, value);
        field->type = new_reference((PyObject *)Py_TYPE(object));
        Py_XDECREF(previous);
    }
    return value;
}
