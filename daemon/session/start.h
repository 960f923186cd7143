/* The parameters of a capture window: those of POST /start_profile and /snapshot. */
#pragma once

#include "base/params.h"

#define WINDOW_TEXT_MAX 1024 /* bytes of a name, a label or a mark */

extern const struct param window_params[], snapshot_params[];
