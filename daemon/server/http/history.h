/* GET /history. */
#pragma once

#include "server/history/query.h"
#include "server/http/exchange.h"

void history_tell(struct exchange *exchange);
