/* npuprof._agent: libnpuprof for Python. This file has the set-up and the windows. */
#include "module.h"

#include "proto/arena.h"
#include "proto/plugin_list.h"
#include "proto/redact.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/lib/proxy.h"

static PyObject *raise_errno(int r)
{
    errno = -r;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *agent_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_options options = NPUPROF_OPTIONS_INIT;

    if (!PyArg_ParseTuple(arguments, "zziO&zz:open", &options.instance, &options.role,
                          &options.rank, to_count, &options.ring_size, &options.socket_path,
                          &options.instance_id))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    int r = npuprof_open(&options);
    PyEval_RestoreThread(thread);
    return r < 0 ? raise_errno(r) : new_reference(Py_None);
}

static PyObject *agent_close(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyThreadState *thread = PyEval_SaveThread();
    npuprof_close();
    PyEval_RestoreThread(thread);
    return new_reference(Py_None);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *key, *value;

    if (!PyArg_ParseTuple(arguments, "O&O&:describe", to_text, &key, to_text, &value))
        return NULL;
    npuprof_describe(key, value);
    return new_reference(Py_None);
}

static PyObject *redact_text(PyObject *Py_UNUSED(module), PyObject *argument)
{
    char buffer[CATALOG_VALUE_MAX + 1];
    const char *text;

    if (!to_text(argument, &text))
        return NULL;
    redact(buffer, sizeof(buffer), text);
    return PyUnicode_DecodeUTF8(buffer, (Py_ssize_t)strlen(buffer), "replace");
}

static PyObject *admits_plugin(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *variable;

    if (!to_text(argument, &variable))
        return NULL;
    return PyBool_FromLong(plugin_list_admits(variable, getenv(variable)));
}

static PyObject *enabled(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return new_reference(npuprof_enabled() ? Py_True : Py_False);
}

static PyObject *detail(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromUnsignedLong(npuprof_detail());
}

static PyObject *now(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    return PyLong_FromUnsignedLongLong(npuprof_now());
}

static PyObject *wall_to_now(PyObject *Py_UNUSED(module), PyObject *time)
{
    double seconds = PyFloat_AsDouble(time);

    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(from_wall_clock(seconds));
}

/* Takes over what `reply` holds. */
static PyObject *from_reply(struct npuprof_reply *reply)
{
    PyObject *result = Py_BuildValue("iyi", reply->http_status, reply->json, reply->session_fd);

    free(reply->json);
    if (!result && reply->session_fd >= 0)
        close(reply->session_fd);
    return result;
}

static PyObject *window_open(PyObject *Py_UNUSED(module), PyObject *json)
{
    struct npuprof_reply reply;
    const char *parameters;

    if (!to_text(json, &parameters))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    int r = npuprof_window_open(parameters, &reply);
    PyEval_RestoreThread(thread);
    return r < 0 ? raise_errno(r) : from_reply(&reply);
}

static PyObject *window_close(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    struct npuprof_reply reply;

    PyThreadState *thread = PyEval_SaveThread();
    int r = npuprof_window_close(&reply);
    PyEval_RestoreThread(thread);
    return r < 0 ? raise_errno(r) : from_reply(&reply);
}

static PyObject *operator_order(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    char order[CONTROL_ORDER_MAX];

    return proxy_get_order(order) ? PyUnicode_FromString(order) : new_reference(Py_None);
}

static PyObject *operator_report(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct npuprof_reply reply;
    const char *parameters;
    int file;

    if (!PyArg_ParseTuple(arguments, "O&i:operator_report", to_text, &parameters, &file))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    int r = proxy_report_order(parameters, file, &reply);
    PyEval_RestoreThread(thread);
    return r < 0 ? raise_errno(r) : from_reply(&reply);
}

static PyMethodDef functions[] = {
    { "open", agent_open, METH_VARARGS },
    { "close", agent_close, METH_NOARGS,
      "close()\n--\n\nDisconnect. What was recorded stays with the daemon." },
    { "describe", describe, METH_VARARGS },
    { "redact", redact_text, METH_O },
    { "admits_plugin", admits_plugin, METH_O },
    { "enabled", enabled, METH_NOARGS, "enabled()\n--\n\nWhether a window is open." },
    { "detail", detail, METH_NOARGS },
    { "now", now, METH_NOARGS, "now()\n--\n\nThe monotonic clock, in nanoseconds." },
    { "from_wall_clock", wall_to_now, METH_O },
    { "window_open", window_open, METH_O },
    { "window_close", window_close, METH_NOARGS },
    { "operator_order", operator_order, METH_NOARGS },
    { "operator_report", operator_report, METH_VARARGS },
    {},
};

PyMODINIT_FUNC PyInit__agent(void);
PyMODINIT_FUNC PyInit__agent(void)
{
    /* A process has one agent, so the module's state is global too. */
    static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "npuprof._agent", NULL, -1,
                                      functions };
    static int (*const parts[])(PyObject *) = {
        spans_add_to,         requests_add_to,     steps_add_to,       device_add_to,
        scheduler_add_to,     hooks_add_to,        stacks_add_to,      vllm_add_to,
        vllm_worker_add_to,   sglang_batch_add_to, sglang_rank_add_to, sglang_requests_add_to,
        sglang_result_add_to,
    };
    OWNED module = PyModule_Create(&definition);

    find_as_utf8();
    if (!module || PyModule_AddStringConstant(module, "VERSION", NPUPROF_VERSION) < 0)
        return NULL;
    for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++)
        if (parts[i](module) < 0)
            return NULL;
    return new_reference(module);
}
