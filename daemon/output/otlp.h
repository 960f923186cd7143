/* A session's requests as OpenTelemetry traces, in OTLP's JSON encoding. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param otlp_params[];

/* Takes one ExportTraceServiceRequest, which is a line of text. A failure ends the export. */
typedef int otlp_sink(void *context, const char *text, size_t size, int64_t spans,
                      struct error *error);

int otlp_export(struct session *session, const json_t *params, otlp_sink *sink, void *context,
                struct error *error);

/* The sink that writes OpenTelemetry's file format: those lines. Its context is a FILE. */
otlp_sink otlp_to_file;

/* A product. */
int otlp_write(struct session *session, const json_t *params, FILE *out, struct error *error);
