/* The CSV tables of a session, for the engine that opened it: its container may have no command. */
#pragma once

#include "server/service/service.h"

extern const struct param engine_table_params[];

/* Answers with the table in the call's `session_fd`. */
void engine_tables_send(struct service *service, const struct engine_scope *scope,
                        struct call *call);
