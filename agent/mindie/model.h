/* The served model's shape and formats, as the facts from which its FLOPs and bytes are counted. */
#pragma once

#include "translate/scan.h"

/* `deployment` is the model's entry in MindIE's ModelConfig. */
void model_describe(struct datum deployment, bool spans_nodes);
