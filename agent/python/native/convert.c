#include "module.h"

#include <dlfcn.h>

const char *(*as_utf8)(PyObject *, Py_ssize_t *);
uint32_t forward_name;

/* The same buffer by the stable ABI of 3.9, but slower. */
static const char *parse_as_utf8(PyObject *object, Py_ssize_t *ret_size)
{
    const char *text;
    Py_ssize_t size;

    if (!PyUnicode_Check(object)) {
        PyErr_BadArgument();
        return NULL;
    }
    return PyArg_Parse(object, "s#", &text, ret_size ?: &size) ? text : NULL;
}

void find_as_utf8(void)
{
    void *own = dlsym(RTLD_DEFAULT, "PyUnicode_AsUTF8AndSize");

    as_utf8 = own ? (__typeof__(as_utf8))own : parse_as_utf8;
}

int to_text(PyObject *object, void *ret)
{
    const char **text = ret;

    if (!PyUnicode_Check(object)) {
        PyErr_Format(PyExc_TypeError, "expected a str, not %R", (PyObject *)Py_TYPE(object));
        return 0;
    }
    *text = PyUnicode_AsUTF8AndSize(object, NULL);
    return *text != NULL;
}

int to_id(PyObject *object, const char **ret, uint32_t *ret_size)
{
    *ret = PyUnicode_AsUTF8AndSize(object, NULL);
    if (!*ret)
        return 0;
    *ret_size = strlen(*ret); /* not Python's size: the request's other events end at a NUL too */
    return 1;
}

int to_name(PyObject *object, void *ret)
{
    static PyObject *numbers; /* spares the agent's lock; as bounded as its table */
    uint32_t *name = ret;
    const char *text;

    if (!numbers && !(numbers = PyDict_New()))
        return 0;
    PyObject *known = PyDict_GetItem(numbers, object);
    if (known)
        return to_count(known, name);

    if (!to_text(object, &text))
        return 0;
    *name = npuprof_intern(text);
    if (*name == 0)
        return 1;
    if (strcmp(text, "forward") == 0)
        forward_name = *name;
    OWNED number = PyLong_FromUnsignedLong(*name);
    return number && PyDict_SetItem(numbers, object, number) == 0;
}

static int to_integer(PyObject *object, long long max, long long *ret)
{
    *ret = PyLong_AsLongLong(object);
    if (*ret >= 0 && *ret <= max)
        return 1;
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "%lld is not between 0 and %lld", *ret, max);
    return 0;
}

int to_count(PyObject *object, void *ret)
{
    long long count = NPUPROF_UNKNOWN;

    if (object != Py_None && !to_integer(object, NPUPROF_UNKNOWN - 1, &count))
        return 0;
    *(uint32_t *)ret = count;
    return 1;
}

int to_time(PyObject *object, void *ret)
{
    long long time_ns = 0;

    if (object != Py_None && !to_integer(object, INT64_MAX, &time_ns))
        return 0;
    *(uint64_t *)ret = time_ns;
    return 1;
}

uint64_t from_wall_clock(double seconds)
{
    struct timespec wall;

    clock_gettime(CLOCK_REALTIME, &wall);

    double age_ns = ((double)wall.tv_sec - seconds) * 1e9 + (double)wall.tv_nsec;
    uint64_t now_ns = npuprof_now();
    return !(age_ns > 0) ? now_ns : age_ns < (double)now_ns ? now_ns - (uint64_t)age_ns : 1;
}
