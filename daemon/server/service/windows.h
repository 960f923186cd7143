/* Start, stop, snapshot and mark. Each finishes its call, now or later. */
#pragma once

#include "server/service/service.h"

extern const struct param mark_params[];
extern const struct param stop_params[]; /* a stop takes summary_params too */

/* `scope` is NULL for the operator. */
void windows_start(struct service *service, const struct engine_scope *scope, struct call *call);
void windows_stop(struct service *service, const struct engine_scope *scope, struct call *call);
void windows_snapshot(struct service *service, struct call *call);
void windows_mark(struct service *service, struct call *call);
