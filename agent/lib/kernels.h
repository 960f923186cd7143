/*
 * level=kernel: a thread of ours copies MSPTI's records to its ring. It alone calls the library, so
 * neither the model nor the link to the daemon ever waits for that.
 */
#pragma once

#include <stdbool.h>

#include "proto/control.h"

/* Returns whether that is a change. `on_settled` is called if it takes time to make. */
bool kernels_wish(bool is_wanted, bool (*on_settled)(void));

/* False while the last change is still being made. Else tells the daemon how that went. */
bool kernels_report(struct control_acknowledgement *ret);

/* Stops, and waits a little for the last kernels. */
void kernels_finish(void);

void kernels_forget(void); /* in a forked child */
