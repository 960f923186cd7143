/* The handlers of an SGLang rank's step. Their recorder is a RankRecorder of sglang/rank.py. */
#include "sglang_mode.h"
#include "steps.h"

/* Of a batch in run_batch() that the model has yet to get. A process has one rank. */
static enum forward_mode awaited = MODE_NONE;

static PyObject *end_batch(PyObject *Py_UNUSED(recorder), PyObject *const *Py_UNUSED(result),
                           Py_ssize_t Py_UNUSED(has_result))
{
    step_span_end();
    return new_reference(Py_None);
}

static PyObject *run_batch(HANDLER_PARAMETERS)
{
    enum forward_mode mode = mode_of_batch(first_argument(values, count, names, "batch"));

    if (mode == MODE_NONE || mode == MODE_PREBUILT)
        return none_or_error();
    mark_step(MARK_BEGIN_STEP);
    if (PyErr_Occurred())
        return NULL;
    awaited = mode;
    step_span_begin(mode == MODE_IDLE ? SPAN_DUMMY_FORWARD : SPAN_FORWARD);
    return AFTERWARDS(end_batch, NULL);
}

static void note_launch(PyObject *recorder, struct npuprof_step *step, PyObject *result,
                        bool is_extend)
{
    OWNED is_graph = GET_OR_NONE(result, can_run_cuda_graph);
    bool is_padded = is_graph == Py_True && !is_extend && !IS_TRUE(recorder, speculates);
    OWNED graphs = is_padded ? GET(recorder, graph_runner) : NULL;
    OWNED padded_tokens = is_padded ? GET_OR_NONE(graphs, bs) : new_reference(Py_None);

    step_note_dispatch(step, is_graph, padded_tokens);
    if (IS_TRUE(recorder, is_on_cpu))
        step_note_computed(step);
    else
        npuprof_step_launched(step); /* the tokens are read later, in process_batch_result() */
}

static PyObject *end_step(PyObject *recorder, PyObject *result, bool is_extend)
{
    struct npuprof_step *step = step_from(GET(recorder, step));

    if (step && result)
        note_launch(recorder, step, result, is_extend);
    if (step)
        npuprof_step_end(step);
    return none_or_error();
}

static PyObject *end_extend(PyObject *recorder, PyObject *const *result, Py_ssize_t has_result)
{
    return end_step(recorder, has_result ? *result : NULL, true);
}

static PyObject *end_decode(PyObject *recorder, PyObject *const *result, Py_ssize_t has_result)
{
    return end_step(recorder, has_result ? *result : NULL, false);
}

/* With overlap, only this call is on the model's stream. A draft worker's calls nest. */
static PyObject *forward_batch(HANDLER_PARAMETERS)
{
    enum forward_mode mode = awaited;

    awaited = MODE_NONE;
    if (mode == MODE_NONE)
        return new_reference(Py_None);

    OWNED engine = GET(values[0], engine);
    OWNED number = mode == MODE_IDLE ? new_reference(Py_None) : GET(engine, forward_ct);
    step_enter(step_from(GET(values[0], step)), number, mode == MODE_IDLE);
    if (PyErr_Occurred())
        return NULL;
    return mode == MODE_EXTEND ? AFTERWARDS(end_extend, values[0])
                               : AFTERWARDS(end_decode, values[0]);
}

int sglang_rank_add_to(PyObject *module)
{
    static PyMethodDef functions[] = {
        HANDLER_ROW("sglang_run_batch", run_batch),
        HANDLER_ROW("sglang_forward_batch", forward_batch),
        {},
    };

    return PyModule_AddFunctions(module, functions);
}
