/* What kind of step an SGLang batch is. */
#pragma once

#include "module.h"

enum forward_mode {
    MODE_NONE,
    MODE_PREBUILT, /* another instance computed it */
    MODE_IDLE,     /* a data-parallel rank keeps in step with the busy ones */
    MODE_EXTEND,
    MODE_DECODE,
};

/* MODE_NONE with an exception set. */
enum forward_mode mode_of_batch(PyObject *batch);
