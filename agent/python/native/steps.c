/* A rank's steps, and their events on an Ascend device. */
#include "module.h"

#include "stacks/threads.h"

#define NS_PER_US 1000

struct step_object {
    PyObject_HEAD struct npuprof_step step;
};

/* The agent's thread reads events too, without the GIL: reading goes straight to CANN's runtime. */
static struct {
    PyObject *record; /* takes an event's number, and gives its aclrtEvent, or 0 after a failure */
    int (*query)(void *event, int *is_complete);
    int (*get_timestamp)(void *event, uint64_t *time_us);
    void *events[NPUPROF_DEVICE_EVENTS];
} ascend;

static int record_event(void *Py_UNUSED(context), uint32_t event)
{
    if (PyErr_Occurred()) /* as below: this step goes without */
        return -1;

    OWNED number = PyLong_FromUnsignedLong(event);
    OWNED handle = number ? PyObject_CallFunctionObjArgs(ascend.record, number, NULL) : NULL;
    ascend.events[event] = handle ? PyLong_AsVoidPtr(handle) : NULL;
    return ascend.events[event] ? 0 : -1;
}

/* An event whose first record is still in torch_npu's queue is complete, and refuses a stamp. */
static int read_event(void *Py_UNUSED(context), uint32_t event, uint64_t *stamp_ns)
{
    int is_complete = 0, code = ascend.query(ascend.events[event], &is_complete);
    uint64_t time_us;

    if (!code && is_complete && ascend.get_timestamp(ascend.events[event], &time_us) == 0)
        *stamp_ns = time_us * NS_PER_US;
    return code;
}

static int to_address(PyObject *object, void *ret)
{
    *(void **)ret = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

static PyObject *device_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_device device = NPUPROF_DEVICE_INIT;
    void *query, *get_timestamp;
    PyObject *record;

    if (!PyArg_ParseTuple(arguments, "OO&O&:device_open", &record, to_address, &query, to_address,
                          &get_timestamp))
        return NULL;
    npuprof_device_close();
    Py_XDECREF(ascend.record);
    ascend.record = new_reference(record);
    ascend.query = (__typeof__(ascend.query))query;
    ascend.get_timestamp = (__typeof__(ascend.get_timestamp))get_timestamp;
    device.record = record_event;
    device.read = read_event;
    npuprof_device_open(&device);
    return new_reference(Py_None);
}

static PyObject *device_close(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    npuprof_device_close();
    return new_reference(Py_None);
}

static PyObject *device_pause(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    npuprof_device_pause();
    return new_reference(Py_None);
}

static PyObject *device_resume(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    npuprof_device_resume();
    return new_reference(Py_None);
}

static struct npuprof_step *step_of(PyObject *self)
{
    struct npuprof_step *step = &((struct step_object *)self)->step;

    step->size = sizeof(*step);
    return step;
}

/* Recording an event runs Python, where the likes of KeyboardInterrupt may arise. */
static PyObject *none_or_error(void)
{
    return PyErr_Occurred() ? NULL : new_reference(Py_None);
}

static PyObject *begin(PyObject *self, PyObject *engine_step, bool is_dummy)
{
    struct npuprof_step *step = step_of(self);

    if (!to_time(engine_step, &step->engine_step))
        return NULL;
    step->is_dummy = is_dummy;
    step->graph_mode = NPUPROF_GRAPH_UNKNOWN;
    step->padded_tokens = NPUPROF_UNKNOWN;
    sample_by_default();
    npuprof_step_begin(step);
    return none_or_error();
}

static PyObject *step_begin(PyObject *self, PyObject *const *values, Py_ssize_t count)
{
    if (count > 1)
        return PyErr_Format(PyExc_TypeError, "begin() takes at most one argument");
    return begin(self, count ? values[0] : Py_None, false);
}

static PyObject *step_begin_dummy(PyObject *self, PyObject *Py_UNUSED(arguments))
{
    return begin(self, Py_None, true);
}

static PyObject *step_dispatched(PyObject *self, PyObject *const *values, Py_ssize_t count)
{
    struct npuprof_step *step = step_of(self);
    uint32_t padded_tokens;

    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "dispatched() takes is_graph and padded_tokens");

    int is_graph = PyObject_IsTrue(values[0]);
    if (is_graph < 0 || !to_count(values[1], &padded_tokens))
        return NULL;
    if (!step->host_launched_ns && !step->host_end_ns) { /* later it is a draft model's */
        step->graph_mode = values[0] == Py_None ? NPUPROF_GRAPH_UNKNOWN
                           : is_graph           ? NPUPROF_GRAPH_REPLAYED
                                                : NPUPROF_GRAPH_EAGER;
        step->padded_tokens = padded_tokens;
    }
    return new_reference(Py_None);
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
    struct npuprof_step *step = step_of(self);

    step->device_start_ns = step->host_start_ns;
    step->device_end_ns = npuprof_now();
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
        { "device_open", device_open, METH_VARARGS },
        { "device_close", device_close, METH_NOARGS },
        { "device_pause", device_pause, METH_NOARGS },
        { "device_resume", device_resume, METH_NOARGS },
        {},
    };
    OWNED type = make_step_type();

    if (!type || PyObject_SetAttrString(module, "Step", type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
