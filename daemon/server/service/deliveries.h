/* Follows each worker that was given an operator order, until its operators are in the session. */
#pragma once

#include "collect/capture/capture.h"
#include "server/service/call.h"
#include "server/service/delivery.h"

struct deliveries;

/* `limits` must outlive it. Sessions that an earlier daemon left waiting are told so. */
int deliveries_new(struct deliveries **ret, sd_event *event, struct store *store,
                   const char *state_dir, const struct capture_limits *limits, struct error *error);
/* Cancels an import that is under way. */
void deliveries_free(struct deliveries *deliveries);
DEFINE_AUTO(deliveries)

/* False if too many are awaited. */
bool deliveries_expect(struct deliveries *deliveries, struct capture *capture,
                       const struct operator_order *order);
/* The capture may be freed after this, and the session's file is ours to replace. */
void deliveries_note_finish(struct deliveries *deliveries, const char *id);

/* Whether a worker's profiler runs on the device. One whose device is unknown may be on any. */
bool deliveries_is_profiled(const struct deliveries *deliveries, const struct sampler *sampler,
                            int device);

/* A CONTROL_OPERATOR_REPORT. It may take `*fd` over, which is -1 if no file came. */
int deliveries_take_report(struct deliveries *deliveries, const json_t *params,
                           const struct ucred *sender, int *fd, struct error *error);
