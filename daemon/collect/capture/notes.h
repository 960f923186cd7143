/* What a capture keeps beside its agents' events: warnings, samples, devices and marks. */
#pragma once

#include "collect/capture/capture.h"

/* For the start's reply if that is still to come, and with a `code` for the receipt too. */
void capture_warn(struct capture *capture, const char *code, const char *format, ...) PRINTF(3);
/* Of what is amiss as the window opens. */
void capture_warn_of_start(struct capture *capture);
/* `refusal` may be NULL. An engine is told only of its own user's. */
void capture_warn_of_refusal(struct capture *capture, const struct refusal *refusal);

void capture_note_samples(struct capture *capture, const struct sample *samples, size_t count);
void capture_note_devices(struct capture *capture);
int capture_mark(struct capture *capture, const char *name, json_t **ret, struct error *error);

/* As session_describe(), without reading the file. */
json_t *capture_describe(const struct capture *capture);
