/* GET /stacks */
#pragma once

#include "server/http/exchange.h"

extern const struct param stacks_params[];

void stacks_tell(struct exchange *exchange);
