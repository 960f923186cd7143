/* A rank's steps: npuprof.Step, and the spans and marks around them. */
#include "steps.h"

#include "agent/lib/proxy.h"
#include "stacks/threads.h"

struct step_object {
    PyObject_HEAD struct npuprof_step step;
};

static PyObject *step_type;

static struct npuprof_step *step_of(PyObject *self)
{
    struct npuprof_step *step = &((struct step_object *)self)->step;

    step->size = sizeof(*step);
    return step;
}

struct npuprof_step *step_from(PyObject *object)
{
    OWNED owned = object;

    if (object && (PyObject *)Py_TYPE(object) != step_type)
        PyErr_SetString(PyExc_TypeError, "a recorder's step is not an npuprof.Step");
    return !object || PyErr_Occurred() ? NULL : step_of(object);
}

void step_enter(struct npuprof_step *step, PyObject *engine_step, bool is_dummy)
{
    if (PyErr_Occurred() || !to_time(engine_step, &step->engine_step))
        return;
    step->is_dummy = is_dummy;
    step->graph_mode = NPUPROF_GRAPH_UNKNOWN;
    step->padded_tokens = NPUPROF_UNKNOWN;
    sample_by_default();
    npuprof_step_begin(step);
}

void step_note_dispatch(struct npuprof_step *step, PyObject *is_graph, PyObject *padded_tokens)
{
    int truth = PyErr_Occurred() ? -1 : PyObject_IsTrue(is_graph);
    uint32_t count;

    if (truth < 0 || !to_count(padded_tokens, &count))
        return;
    if (step->host_launched_ns || step->host_end_ns) /* then it is a draft model's */
        return;
    step->graph_mode = is_graph == Py_None ? NPUPROF_GRAPH_UNKNOWN
                       : truth             ? NPUPROF_GRAPH_REPLAYED
                                           : NPUPROF_GRAPH_EAGER;
    step->padded_tokens = count;
}

void step_note_computed(struct npuprof_step *step)
{
    step->device_start_ns = step->host_start_ns;
    step->device_end_ns = npuprof_now();
}

void step_span_begin(enum step_span span)
{
    static const char *const names[] = { "forward", "dummy_forward", "sample" };
    static uint32_t numbers[sizeof(names) / sizeof(*names)];

    numbers[span] = numbers[span] ?: npuprof_intern(names[span]);
    npuprof_span_begin(numbers[span]);
    note_span_begin(NULL, numbers[span]);
}

void step_span_end(void)
{
    npuprof_span_end();
    note_span_end(NULL);
}

void mark_step(enum step_mark mark)
{
    static const char *const functions[] = { "begin_step", "continue_step", "between_steps" };
    static PyObject *operators, *runs;
    char order[CONTROL_ORDER_MAX];

    if (!runs && !PyErr_Occurred()) {
        operators = operators ?: PyImport_ImportModule("npuprof.operators");
        runs = GET(operators, _undelivered);
    }
    if (runs && (PySet_Size(runs) > 0 || proxy_get_order(order)) && !PyErr_Occurred())
        Py_DecRef(PyObject_CallMethod(operators, functions[mark], NULL));
}

static PyObject *between_steps(PyObject *Py_UNUSED(module), PyObject *const *Py_UNUSED(values),
                               Py_ssize_t Py_UNUSED(count), PyObject *Py_UNUSED(names))
{
    mark_step(MARK_BETWEEN_STEPS);
    return none_or_error();
}

static PyObject *note_prepared(HANDLER_PARAMETERS)
{
    struct npuprof_step *step = step_from(GET(values[0], step));

    if (step)
        npuprof_step_prepared(step);
    return none_or_error();
}

static PyObject *step_begin(PyObject *self, PyObject *const *values, Py_ssize_t count)
{
    if (count > 1)
        return PyErr_Format(PyExc_TypeError, "begin() takes at most one argument");
    step_enter(step_of(self), count ? values[0] : Py_None, false);
    return none_or_error();
}

static PyObject *step_begin_dummy(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    step_enter(step_of(self), Py_None, true);
    return none_or_error();
}

static PyObject *step_dispatched(PyObject *self, PyObject *const *values, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "dispatched() takes is_graph and padded_tokens");
    step_note_dispatch(step_of(self), values[0], values[1]);
    return none_or_error();
}

static PyObject *step_prepared(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    npuprof_step_prepared(step_of(self));
    return new_reference(Py_None);
}

static PyObject *step_launched(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    npuprof_step_launched(step_of(self));
    return none_or_error();
}

static PyObject *step_computed(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    step_note_computed(step_of(self));
    return new_reference(Py_None);
}

static PyObject *step_end(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    npuprof_step_end(step_of(self));
    return none_or_error();
}

static PyObject *step_record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_step step = NPUPROF_STEP_INIT;

    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&O&O&IO&p:step_record", to_time, &step.engine_step,
                          to_time, &step.host_start_ns, to_time, &step.host_prepared_ns, to_time,
                          &step.host_launched_ns, to_time, &step.host_end_ns, to_time,
                          &step.device_start_ns, to_time, &step.device_launched_ns, to_time,
                          &step.device_end_ns, &step.graph_mode, to_count, &step.padded_tokens,
                          &step.is_dummy))
        return NULL;
    npuprof_step_record(&step);
    return new_reference(Py_None);
}

static PyObject *make_step_type(void)
{
    static PyMethodDef methods[] = {
        { "begin", AS_METHOD(step_begin), METH_FASTCALL,
          "begin($self, engine_step=None, /)\n--\n\nEnter a step for the batch of that number." },
        { "begin_dummy", step_begin_dummy, METH_NOARGS,
          "begin_dummy($self, /)\n--\n\nEnter a step that has no batch." },
        { "dispatched", AS_METHOD(step_dispatched), METH_FASTCALL,
          "dispatched($self, is_graph, padded_tokens, /)\n--\n\nSay how the model will run." },
        { "prepared", step_prepared, METH_NOARGS,
          "prepared($self, /)\n--\n\nThe inputs are ready, and the model's launch begins." },
        { "launched", step_launched, METH_NOARGS,
          "launched($self, /)\n--\n\nThe model is launched, and has not been waited for." },
        { "computed", step_computed, METH_NOARGS,
          "computed($self, /)\n--\n\nIn place of launched(): the host itself has run the model." },
        { "end", step_end, METH_NOARGS, "end($self, /)\n--\n\nLeave the step." },
        {},
    };
    static PyType_Slot slots[] = {
        { Py_tp_methods, methods },
        { Py_tp_doc, "Records a rank's steps, one after the other." },
        {},
    };

    return type_new("npuprof.Step", sizeof(struct step_object), slots);
}

int steps_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "step_record", step_record, METH_VARARGS },
        HANDLER_ROW("between_steps", between_steps),
        HANDLER_ROW("note_prepared", note_prepared),
        {},
    };

    step_type = make_step_type();
    if (!step_type || PyObject_SetAttrString(module, "Step", step_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
