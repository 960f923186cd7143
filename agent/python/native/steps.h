/* What the handlers of each engine's steps share. Any of it may leave an exception set. */
#pragma once

#include "hooks.h"

/* The inside of an npuprof.Step, which it takes over and its owner keeps alive. Or NULL. */
struct npuprof_step *step_from(PyObject *object);
void step_enter(struct npuprof_step *step, PyObject *engine_step, bool is_dummy);
void step_note_dispatch(struct npuprof_step *step, PyObject *is_graph, PyObject *padded_tokens);
void step_note_computed(struct npuprof_step *step);

enum step_span {
    SPAN_FORWARD,
    SPAN_DUMMY_FORWARD,
    SPAN_SAMPLE,
};

/* It nests, so the daemon can see it open in a stalled rank. */
void step_span_begin(enum step_span span);
void step_span_end(void);

enum step_mark {
    MARK_BEGIN_STEP,
    MARK_CONTINUE_STEP,
    MARK_BETWEEN_STEPS,
};

/* Calls that function of npuprof.operators, if there is a profiler to start or to stop. */
void mark_step(enum step_mark mark);
