/* The routes under /sessions. Each reads the disk, and so works on another thread. */
#pragma once

#include "server/http/exchange.h"

extern const struct param sessions_compare_params[];

void sessions_list(struct exchange *exchange);
void sessions_describe(struct exchange *exchange);
void sessions_annotate(struct exchange *exchange);
void sessions_delete(struct exchange *exchange);
void sessions_pin(struct exchange *exchange);
void sessions_unpin(struct exchange *exchange);
void sessions_compare(struct exchange *exchange);
void sessions_serve_product(struct exchange *exchange);

/* A row of export/product.h, or with no `write` the session's own file. NULL if there is none. */
const struct product *sessions_find_product(const char *name);
