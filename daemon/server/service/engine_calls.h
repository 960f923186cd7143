/* Windows that an engine opens on its own instance, over the agents' socket. */
#pragma once

#include "server/service/service.h"

void engine_calls_take(struct service *service, const struct window_request *request);
