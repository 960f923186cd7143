/* What npuprof/_stacks.py needs to set the stack sampler up. The sampler is in stacks/. */
#include "module.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "stacks/reader.h"
#include "stacks/sampler.h"
#include "stacks/threads.h"

#define GIL_SEARCH_SIZE (1u << 20) /* _PyRuntime, with the main interpreter in it, is smaller */
#define GIL_SEARCH_STEP 4096u

static struct cpython python;
static PyObject *trial_names;

static bool is_held_gil(const char *copy, unsigned long interval_us)
{
    struct gil gil;

    memcpy(&gil, copy, sizeof(gil));
    return gil.last_holder == (uintptr_t)PyThreadState_Get() && gil.is_locked == 1 &&
           gil.interval_us == interval_us;
}

/* Its place differs with the build, the patch release and the processor; but it is held now. */
static uintptr_t find_gil(struct copier *copier, unsigned long interval_us)
{
    uintptr_t runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime");

    /* Page by page, since its end is not known. */
    for (uintptr_t page = runtime / GIL_SEARCH_STEP * GIL_SEARCH_STEP;
         runtime && page < runtime + GIL_SEARCH_SIZE; page += GIL_SEARCH_STEP) {
        copier_rewind(copier);

        const char *copy = copier_read(copier, page, GIL_SEARCH_STEP + sizeof(struct gil));
        for (size_t offset = 0; copy && offset < GIL_SEARCH_STEP; offset += 8)
            if (is_held_gil(copy + offset, interval_us))
                return page + offset;
    }
    return 0;
}

static uint32_t number_trial_name(const char *name)
{
    OWNED text = PyUnicode_FromString(name);

    return text && PyList_Append(trial_names, text) == 0 ? PyList_Size(trial_names) - 1 : 0;
}

/* A list of (function, file, line), innermost first. */
static PyObject *read_own_stack(struct reader *reader)
{
    static struct trail trail; /* the caller's C stack may be small */
    static struct stack stack;
    OWNED names = trial_names = PyList_New(0);
    OWNED frames = names ? PyList_New(0) : NULL;

    if (!frames)
        return NULL;
    trail.count = 0;
    reader_read(reader, (uintptr_t)PyThreadState_Get(), &trail, &stack);
    while (stack.depth && !PyErr_Occurred()) {
        const struct record_frame *frame = &stack.frames[--stack.depth];
        OWNED item = Py_BuildValue("OOI", PyList_GetItem(names, frame->function),
                                   PyList_GetItem(names, frame->file), frame->line);

        if (item)
            PyList_Append(frames, item);
    }
    return PyErr_Occurred() ? NULL : new_reference(frames);
}

static PyObject *stacks_try(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *code_type;
    int minor;

    if (!PyArg_ParseTuple(arguments, "iO:stacks_try", &minor, &code_type))
        return NULL;
    python = (struct cpython){ layout_of(minor), (uintptr_t)code_type, (uintptr_t)&PyUnicode_Type,
                               (uintptr_t)&PyBytes_Type };
    if (!python.layout)
        return new_reference(Py_None);

    struct reader *reader = reader_new(&python, number_trial_name);
    PyObject *frames = reader ? read_own_stack(reader) : PyErr_SetFromErrno(PyExc_OSError);
    reader_free(reader);
    return frames;
}

static PyObject *stacks_enable(PyObject *Py_UNUSED(module), PyObject *interval)
{
    unsigned long interval_us = PyLong_AsUnsignedLong(interval);
    struct copier *copier = PyErr_Occurred() ? NULL : calloc(1, sizeof(*copier));

    if (!copier)
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    python.gil = copier_open(copier) ? find_gil(copier, interval_us) : 0;
    copier_close(copier);
    free(copier);
    sampler_enable(&python);
    return new_reference(Py_None);
}

static PyObject *sample_thread(PyObject *Py_UNUSED(module), PyObject *choice)
{
    if (choice == Py_None)
        sample_by_default();
    return PyBool_FromLong(choice == Py_None || sample_by_choice(choice == Py_True));
}

int stacks_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        { "stacks_try", stacks_try, METH_VARARGS },
        { "stacks_enable", stacks_enable, METH_O },
        { "sample_thread", sample_thread, METH_O },
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
