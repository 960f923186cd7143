/* The events that time a rank's steps on an Ascend device; see device_events.py. */
#include "hooks.h"

#define NS_PER_US 1000

/* The agent's thread reads events too, without the GIL: reading goes straight to CANN's runtime. */
static struct {
    PyObject *create, *on_error;
    int (*query)(void *event, int *is_complete);
    int (*get_timestamp)(void *event, uint64_t *time_us);
    struct {
        PyObject *record;
        void *handle; /* its aclrtEvent */
    } events[NPUPROF_DEVICE_EVENTS];
} ascend;

static int to_address(PyObject *object, void *ret)
{
    *(void **)ret = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

/* Making an event records it too. */
static bool create_event(uint32_t event)
{
    OWNED made = PyObject_CallFunction(ascend.create, "I", event);
    PyObject *record;

    if (!made || !PyArg_ParseTuple(made, "OO&", &record, to_address, &ascend.events[event].handle))
        return false;
    ascend.events[event].record = new_reference(record);
    return true;
}

/* It runs Python, where the likes of KeyboardInterrupt may arise. This step then goes without. */
static int record_event(void *Py_UNUSED(context), uint32_t event)
{
    if (PyErr_Occurred())
        return -1;

    PyObject *record = ascend.events[event].record;
    OWNED outcome = record ? PyObject_CallObject(record, NULL) : NULL;
    if (outcome || (!record && create_event(event)))
        return 0;
    absorb_error(ascend.on_error);
    return -1;
}

/* An event whose first record is still in torch_npu's queue is complete, and refuses a stamp. */
static int read_event(void *Py_UNUSED(context), uint32_t event, uint64_t *stamp_ns)
{
    int is_complete = 0, code = ascend.query(ascend.events[event].handle, &is_complete);
    uint64_t time_us;

    if (!code && is_complete && ascend.get_timestamp(ascend.events[event].handle, &time_us) == 0)
        *stamp_ns = time_us * NS_PER_US;
    return code;
}

static void replace(PyObject **place, PyObject *value)
{
    OWNED previous = *place;

    Py_XINCREF(value);
    *place = value;
}

static PyObject *device_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_device device = NPUPROF_DEVICE_INIT;
    void *query, *get_timestamp;
    PyObject *create, *on_error;

    if (!PyArg_ParseTuple(arguments, "OOO&O&:device_open", &create, &on_error, to_address, &query,
                          to_address, &get_timestamp))
        return NULL;
    npuprof_device_close();
    replace(&ascend.create, create);
    replace(&ascend.on_error, on_error);
    for (size_t i = 0; i < NPUPROF_DEVICE_EVENTS; i++)
        replace(&ascend.events[i].record, NULL);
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

int device_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "device_open", device_open, METH_VARARGS },
        { "device_close", device_close, METH_NOARGS },
        { "device_pause", device_pause, METH_NOARGS },
        { "device_resume", device_resume, METH_NOARGS },
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
