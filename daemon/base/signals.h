/* For steps that an interrupt must not part, such as making a file and noting that it was made. */
#pragma once

#include <signal.h>

#include "base/auto.h"

static inline sigset_t signals_hold(void)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

static inline void signals_release(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

/* Signals to this thread wait until the end of the block. */
#define HOLD_SIGNALS() CLEANUP(signals_release) sigset_t signals_before_ = signals_hold()
