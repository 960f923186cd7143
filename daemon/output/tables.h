/* The CSV files of the vendor's service profiler, with the columns of its version 26. */
#pragma once

#include "base/params.h"
#include "session/session.h"

typedef int table_writer(struct session *session, const json_t *params, FILE *out,
                         struct error *error);

/* A row for each request or batch. */
table_writer table_write_requests, table_write_batches, table_write_kvcache;

/* A row for each figure. */
table_writer table_write_request_summary, table_write_batch_summary, table_write_service_summary;
