/* The handlers of a vLLM V1 worker's step. Their recorder is a StepRecorder of vllm/steps.py. */
#include "steps.h"

static void mark(PyObject *recorder, enum step_mark mark)
{
    if (IS_TRUE(recorder, marks_steps))
        mark_step(mark);
}

static bool awaits_sampling(PyObject *recorder, const PyObject *output)
{
    return output == Py_None && IS_TRUE(recorder, samples_apart);
}

static PyObject *mark_execution(HANDLER_PARAMETERS)
{
    PyObject *output = first_argument(values, count, names, "output");

    if (output)
        mark(values[0],
             awaits_sampling(values[0], output) ? MARK_CONTINUE_STEP : MARK_BETWEEN_STEPS);
    return none_or_error();
}

static PyObject *end_forward(PyObject *recorder, PyObject *const *output, Py_ssize_t has_output)
{
    struct npuprof_step *step = step_from(GET(recorder, step));
    bool has_next_stage = has_output && IS_TRUE(recorder, has_next_stage);
    bool samples_later = has_output && awaits_sampling(recorder, *output);

    if (step && (samples_later || has_next_stage))
        npuprof_step_launched(step);
    step_span_end();
    if (step && (!samples_later || has_next_stage))
        npuprof_step_end(step);
    if (has_output)
        mark(recorder, samples_later ? MARK_CONTINUE_STEP : MARK_BETWEEN_STEPS);
    return none_or_error();
}

static PyObject *forward(HANDLER_PARAMETERS)
{
    PyObject *batch = first_argument(values, count, names, "scheduler_output");

    if (!IS_TRUE(batch, total_num_scheduled_tokens))
        return none_or_error();
    mark(values[0], MARK_BEGIN_STEP);

    OWNED number = GET_OR_NONE(batch, npuprof_step);
    step_enter(step_from(GET(values[0], step)), number, false);
    if (PyErr_Occurred())
        return NULL;
    step_span_begin(SPAN_FORWARD);
    return AFTERWARDS(end_forward, values[0]);
}

static PyObject *end_sample(PyObject *recorder, PyObject *const *Py_UNUSED(output),
                            Py_ssize_t has_output)
{
    struct npuprof_step *step = step_from(GET(recorder, step));

    step_span_end();
    if (step)
        npuprof_step_end(step);
    if (has_output)
        mark(recorder, MARK_BETWEEN_STEPS);
    return none_or_error();
}

static PyObject *sample(HANDLER_PARAMETERS)
{
    step_span_begin(SPAN_SAMPLE);
    return AFTERWARDS(end_sample, values[0]);
}

static void note_choice(PyObject *recorder, PyObject *mode, PyObject *descriptor)
{
    OWNED name = GET(mode, _name_);
    OWNED tokens = GET(descriptor, num_tokens);
    struct npuprof_step *step = tokens ? step_from(GET(recorder, step)) : NULL;
    bool is_graph = step && PyUnicode_CompareWithASCIIString(name, "NONE") != 0;

    if (step)
        step_note_dispatch(step, is_graph ? Py_True : Py_False, tokens);
}

/*
 * A runner may ask again once data-parallel ranks have agreed, and the last answer holds. That is a
 * mode and a descriptor, or in the second model runner a descriptor that has the mode. Old releases
 * give no descriptor for an eager step, but were asked with one.
 */
static PyObject *note_dispatch(PyObject *call, PyObject *const *answer, Py_ssize_t has_answer)
{
    PyObject *recorder = PyTuple_GetItem(call, 0), *asked = PyTuple_GetItem(call, 1);
    OWNED first = has_answer ? PySequence_GetItem(*answer, 0) : NULL;
    OWNED mode = GET_OR_NONE(first, cg_mode);
    OWNED second = has_answer && mode == Py_None ? PySequence_GetItem(*answer, 1) : NULL;

    if (second)
        note_choice(recorder, first, second == Py_None ? asked : second);
    else
        note_choice(recorder, mode, first);
    return none_or_error();
}

static PyObject *dispatch(HANDLER_PARAMETERS)
{
    bool has_arguments = count > 1 || (names && PyTuple_Size(names) > 0);
    OWNED call = PyTuple_Pack(2, values[0], has_arguments ? values[1] : Py_None);

    return call ? AFTERWARDS(note_dispatch, call) : NULL;
}

int vllm_worker_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        HANDLER_ROW("vllm_forward", forward),
        HANDLER_ROW("vllm_dispatch", dispatch),
        HANDLER_ROW("vllm_sample", sample),
        HANDLER_ROW("vllm_mark_execution", mark_execution),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
