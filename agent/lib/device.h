/* Times a rank's steps on its device, with a fixed set of events. See npuprof_device_open(). */
#pragma once

#include "agent/npuprof.h"

/* For the thread that runs the step, once the step has its host time for that point. */
void device_begin_step(const struct npuprof_step *step);
void device_note_launch(const struct npuprof_step *step);
/* Also for a step that is given up without an end. */
void device_end_step(const struct npuprof_step *step);

/*
 * For the agent's thread: reads what a model's thread that is idle, or stuck, has not, if that is
 * due. Returns how long it is until the next time, or -1.
 */
int64_t device_sweep_if_due(void);
/* The same at the end of a window, where there is no next time. It can take 2 ms. */
void device_sweep_last(void);

void device_forget(void); /* in a forked child */
