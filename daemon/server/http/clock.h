/* The routes by which another machine measures this node's clock against its own. */
#pragma once

#include "server/http/exchange.h"

void clock_tell(struct exchange *exchange);
void clock_keep_reading(struct exchange *exchange);
