/*
 * The vendor's ways to open a window: "enable" in the configuration file, and two calls. The
 * server's process follows them on a thread of its own, and the daemon tells the workers.
 */
#pragma once

#include "config.h"

/* In the server's process. With no configuration file, this starts nothing. */
void switch_start(void);

/* As a flip of "enable" does. Returns at once. */
void switch_flip(bool is_on);

/* At exit: an open window still leaves its results. */
void switch_stop(void);
void switch_forget(void); /* in a forked child */

/* What a window that has just opened goes by. One from the daemon's user has the defaults. */
void switch_get_config(struct config *ret, bool is_worker);
