/* What sd-event makes wordy: a one-shot timer, a call from another thread, and a hang-up. */
#pragma once

#include <stdint.h>
#include <systemd/sd-event.h>

#include "base/error.h"

typedef void loop_callback(void *context);

struct alarm;

/* It starts unset. Its callback may free it. */
int alarm_new(struct alarm **ret, sd_event *event, loop_callback *callback, void *context,
              struct error *error);
void alarm_free(struct alarm *alarm);
void alarm_set(struct alarm *alarm, int64_t delay_ns);
/* Leaves it as it is if it is set to go off sooner. */
void alarm_set_at_latest(struct alarm *alarm, int64_t delay_ns);
void alarm_cancel(struct alarm *alarm);

struct wakeup;

/* Its callback may free it. */
int wakeup_new(struct wakeup **ret, sd_event *event, loop_callback *callback, void *context,
               struct error *error);
void wakeup_free(struct wakeup *wakeup);
/* From any thread. Several rings may lead to one call. */
void wakeup_signal(struct wakeup *wakeup);

struct hangup;

/*
 * Calls back once, when the socket's peer has gone. One that has only stopped sending, as netcat
 * does, looks the same, so that is never in the first second. The callback may free it, and `fd`
 * may be closed first. NULL if it cannot watch, which only lets needless work go on.
 */
struct hangup *hangup_new(sd_event *event, int fd, loop_callback *callback, void *context);
void hangup_free(struct hangup *hangup);

/* For a failed sd_event_add_*(). */
int loop_refused(int r, struct error *error);
