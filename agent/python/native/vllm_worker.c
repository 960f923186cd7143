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

/* A runner may ask again once data-parallel ranks have agreed. The last answer holds. */
static PyObject *note_dispatch(PyObject *call, PyObject *const *answer, Py_ssize_t has_answer)
{
    OWNED first = has_answer ? PySequence_GetItem(*answer, 0) : NULL;
    OWNED own_mode = GET_OR_NONE(first, cg_mode); /* in the second model runner, a descriptor */
    bool is_descriptor = own_mode != Py_None;
    OWNED second = is_descriptor ? NULL : PySequence_GetItem(*answer, 1);
    OWNED mode = GET(is_descriptor ? own_mode : first, _name_);
    /* Old releases give no descriptor for an eager step. */
    PyObject *descriptor = is_descriptor       ? first
                           : second == Py_None ? PyTuple_GetItem(call, 1)
                                               : second;
    OWNED tokens = GET(descriptor, num_tokens);
    struct npuprof_step *step = tokens ? step_from(GET(PyTuple_GetItem(call, 0), step)) : NULL;

    if (step)
        step_note_dispatch(
            step, PyUnicode_CompareWithASCIIString(mode, "NONE") ? Py_True : Py_False, tokens);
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
