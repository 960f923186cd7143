/* GET /metrics. All of it is in memory already, so a scrape waits for nothing. */
#pragma once

#include "server/service/service.h"

#define MONITOR_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* From malloc(), or NULL. */
char *monitor_scrape(struct service *service, size_t *ret_size);
