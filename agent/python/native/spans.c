/*
 * Spans and counters.
 *
 * Each `with span(name)` keeps its own start, so that spans of interleaved tasks need not nest.
 * Done plainly that takes three allocations: the span and its two bound methods. Instead a span
 * carries its methods ready-made, and span() hands the last one out again once nobody holds it.
 */
#include "module.h"

#include "proto/clock.h"
#include "stacks/threads.h"

#define SHORTCUT_COUNT 251

/* What the methods are bound to. It is apart from the span, so that they make no cycle. */
struct timer {
    PyObject base;
    uint64_t start_ns; /* 0 unless it began in a window */
    uint32_t name, depth;
};

struct span {
    PyObject base;
    PyObject *name, *enter, *exit;
    struct timer *timer; /* the methods own it */
};

/* Span.__enter__ or Span.__exit__: finds a span's ready-made method. */
struct method {
    PyObject base;
    bool is_exit;
};

static PyObject *timer_type, *span_type, *method_type;
static PyObject *last_spans; /* by name */
/* Some of those, borrowed, by their name's address: a literal name needs no hashing. */
static struct span *shortcuts[SHORTCUT_COUNT];

static PyObject *timer_enter(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    struct timer *timer = (struct timer *)self;

    if (timer->depth++ > 0)
        return new_reference(Py_None);
    timer->start_ns = npuprof_enabled() ? monotonic_ns() : 0;
    if (timer->start_ns || timer->name == forward_name)
        note_span_begin(timer, timer->name);
    return new_reference(Py_None);
}

static PyObject *timer_exit(PyObject *self, PyObject *const *Py_UNUSED(arguments),
                            Py_ssize_t Py_UNUSED(count))
{
    struct timer *timer = (struct timer *)self;

    if (timer->depth > 0 && --timer->depth == 0 && timer->start_ns) {
        npuprof_span_record(timer->name, timer->start_ns, monotonic_ns(), NULL, 0);
        note_span_end(timer);
    }
    return new_reference(Py_None);
}

static PyObject *span_new(PyObject *name, uint32_t number)
{
    static PyMethodDef enter = { "__enter__", timer_enter, METH_NOARGS };
    static PyMethodDef exit = { "__exit__", AS_METHOD(timer_exit), METH_FASTCALL };

    OWNED timer = PyType_GenericAlloc((PyTypeObject *)timer_type, 0);
    OWNED self = timer ? PyType_GenericAlloc((PyTypeObject *)span_type, 0) : NULL;
    if (!self)
        return NULL;

    struct span *span = (struct span *)self;
    span->timer = (struct timer *)timer;
    span->timer->name = number;
    span->name = new_reference(name);
    span->enter = PyCFunction_NewEx(&enter, timer, NULL);
    span->exit = PyCFunction_NewEx(&exit, timer, NULL);
    return span->enter && span->exit ? new_reference(self) : NULL;
}

static void span_free(PyObject *self)
{
    struct span *span = (struct span *)self;

    Py_XDECREF(span->name);
    Py_XDECREF(span->enter);
    Py_XDECREF(span->exit);
    PyObject_Free(self);
    Py_DECREF(span_type);
}

static PyObject *span_decorate(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *function;

    if (!PyArg_ParseTuple(arguments, "O:span", &function))
        return NULL;
    OWNED module = PyImport_ImportModule("npuprof._decorator");
    if (!module)
        return NULL;
    return PyObject_CallMethod(module, "decorate", "OO", ((struct span *)self)->name, function);
}

static PyObject *span_refuse_new(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(arguments),
                                 PyObject *Py_UNUSED(keywords))
{
    return PyErr_Format(PyExc_TypeError, "call npuprof.span(name) to make a span");
}

static PyObject *method_get(PyObject *self, PyObject *object, PyObject *Py_UNUSED(type))
{
    struct span *span = (struct span *)object;

    if (!object || (PyObject *)Py_TYPE(object) != span_type)
        return new_reference(self);
    return new_reference(((struct method *)self)->is_exit ? span->exit : span->enter);
}

/* contextlib.ExitStack takes the methods from the class, and passes the span. */
static PyObject *method_call(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *object, *ignored;

    if (!PyArg_ParseTuple(arguments, "O!|OOO", span_type, &object, &ignored, &ignored, &ignored))
        return NULL;
    OWNED method = method_get(self, object, NULL);
    return PyObject_CallObject(method, NULL);
}

/* A `with` statement lets go of the span itself, but holds its exit until the block ends. */
static bool span_is_free(const struct span *span)
{
    return Py_REFCNT(&span->base) == 1 && Py_REFCNT(span->exit) == 1;
}

static struct span **shortcut_of(const PyObject *name)
{
    return &shortcuts[(uint32_t)(uintptr_t)name % SHORTCUT_COUNT];
}

/* Its name is a plain str, so no Python code runs between the two changes. */
static int make_last(struct span *span)
{
    const struct span *last = (struct span *)PyDict_GetItem(last_spans, span->name);

    if (last)
        *shortcut_of(last->name) = NULL;
    return PyDict_SetItem(last_spans, span->name, &span->base);
}

/* Not inlined, to keep span() lean. */
__attribute__((noinline)) static PyObject *span_afresh(PyObject *name)
{
    uint32_t number;

    if (PyErr_Occurred() || !to_name(name, &number))
        return NULL;

    OWNED plain_name = PyUnicode_FromObject(name);
    OWNED fresh = plain_name ? span_new(plain_name, number) : NULL;
    if (!fresh || (number != 0 && make_last((struct span *)fresh) < 0))
        return NULL;
    return new_reference(fresh);
}

static PyObject *span(PyObject *Py_UNUSED(module), PyObject *name)
{
    struct span *last = *shortcut_of(name);

    if (!last || last->name != name)
        last = (struct span *)PyDict_GetItemWithError(last_spans, name);
    if (!last || !span_is_free(last))
        return span_afresh(name);
    *shortcut_of(last->name) = last;
    last->timer->depth = 0; /* whoever had it may have entered it by hand and never left */
    return new_reference(&last->base);
}

static PyObject *span_begin(PyObject *Py_UNUSED(module), PyObject *name)
{
    uint32_t number;

    if (!to_name(name, &number))
        return NULL;
    npuprof_span_begin(number);
    note_span_begin(NULL, number);
    return new_reference(Py_None);
}

static PyObject *span_end(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    npuprof_span_end();
    note_span_end(NULL);
    return new_reference(Py_None);
}

static int to_attribute(PyObject *name, PyObject *value, struct npuprof_attribute *ret)
{
    if (!to_name(name, &ret->name))
        return 0;
    if (PyUnicode_Check(value)) {
        ret->type = NPUPROF_TEXT;
        return to_text(value, &ret->value.text);
    }
    if (PyLong_Check(value)) {
        ret->type = NPUPROF_INTEGER;
        ret->value.integer = PyLong_AsLongLong(value);
    } else if (PyFloat_Check(value)) {
        ret->type = NPUPROF_NUMBER;
        ret->value.number = PyFloat_AsDouble(value);
    } else {
        PyErr_Format(PyExc_TypeError, "attribute %R must be an int, a float or a str", name);
    }
    return !PyErr_Occurred();
}

static PyObject *span_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *values, *key, *value;
    uint64_t start_ns, end_ns;
    uint32_t name;

    if (!PyArg_ParseTuple(arguments, "O&O&O&O!:span_record", to_name, &name, to_time, &start_ns,
                          to_time, &end_ns, &PyDict_Type, &values))
        return NULL;

    size_t count = PyDict_Size(values);
    OWNED_MEMORY struct npuprof_attribute *attributes = PyMem_Malloc(count * sizeof(*attributes));
    if (!attributes)
        return PyErr_NoMemory();
    Py_ssize_t position = 0;
    for (size_t i = 0; i < count && PyDict_Next(values, &position, &key, &value); i++)
        if (!to_attribute(key, value, &attributes[i]))
            return NULL;

    npuprof_span_record(name, start_ns, end_ns ? end_ns : npuprof_now(), attributes, count);
    return new_reference(Py_None);
}

static PyObject *counter(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    uint32_t name;
    double value;

    if (!PyArg_ParseTuple(arguments, "O&d:counter", to_name, &name, &value))
        return NULL;
    npuprof_counter(name, value);
    return new_reference(Py_None);
}

static PyMethodDef functions[] = {
    { "span", span, METH_O, "span(name, /)\n--\n\nTime a `with` block, or decorate a function." },
    { "span_begin", span_begin, METH_O,
      "span_begin(name, /)\n--\n\nOpen a span that nests within this thread." },
    { "span_end", span_end, METH_NOARGS, "span_end()\n--\n\nEnd this thread's innermost span." },
    { "span_record", span_record, METH_VARARGS },
    { "counter", counter, METH_VARARGS, "counter(name, value, /)\n--\n\nRecord a value." },
    {},
};

static PyType_Slot span_slots[] = {
    { Py_tp_new, span_refuse_new },
    { Py_tp_dealloc, span_free },
    { Py_tp_call, span_decorate },
    {},
};

static PyType_Slot method_slots[] = {
    { Py_tp_descr_get, method_get },
    { Py_tp_call, method_call },
    {},
};

static int add_span_method(const char *name, bool is_exit)
{
    OWNED method = PyType_GenericAlloc((PyTypeObject *)method_type, 0);

    if (!method)
        return -1;
    ((struct method *)method)->is_exit = is_exit;
    return PyObject_SetAttrString(span_type, name, method);
}

int spans_add_to(PyObject *module)
{
    static PyType_Slot no_slots[] = { {} };

    if (!(last_spans = PyDict_New()) ||
        !(timer_type = type_new("npuprof._agent.Timer", sizeof(struct timer), no_slots)) ||
        !(method_type = type_new("npuprof._agent.Method", sizeof(struct method), method_slots)) ||
        !(span_type = type_new("npuprof.Span", sizeof(struct span), span_slots)) ||
        add_span_method("__enter__", false) < 0 || add_span_method("__exit__", true) < 0 ||
        PyObject_SetAttrString(module, "Span", span_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
