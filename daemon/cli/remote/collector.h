/* Sends traces to an OpenTelemetry collector, by OTLP/HTTP with JSON. */
#pragma once

#include "output/otlp.h"

extern const struct param collector_params[];

struct collector;

/* What the options do not say comes from OpenTelemetry's environment variables. */
int collector_new(struct collector **ret, const json_t *options, struct error *error);
void collector_free(struct collector *collector);
DEFINE_AUTO(collector)

/* Its context is the collector. Tries again as the protocol asks. */
otlp_sink collector_send;

/* Without credentials or a query. */
const char *collector_name(const struct collector *collector);
/* Spans that it refused, of messages that it otherwise took. */
int64_t collector_rejected(const struct collector *collector);
/* The first reason or warning that came with such a message, or NULL. */
const char *collector_remark(const struct collector *collector);
