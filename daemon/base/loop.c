#include "base/loop.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "proto/clock.h"

#define ACCURACY_US 1 /* 0 would mean 250 ms */

struct alarm {
    sd_event_source *source;
    loop_callback *callback;
    void *context;
};

struct wakeup {
    sd_event_source *source;
    loop_callback *callback;
    void *context;
    int fd;
};

struct hangup {
    sd_event_source *source;
    struct alarm *alarm;
    int64_t earliest_ns;
    int fd;
};

int loop_refused(int r, struct error *error)
{
    return error_set(error, r, "out_of_resources", "cannot extend the event loop: %s",
                     strerror(-r));
}

static int on_alarm(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *context)
{
    struct alarm *alarm = context;

    alarm->callback(alarm->context);
    return 0;
}

void alarm_free(struct alarm *alarm)
{
    if (alarm)
        sd_event_source_disable_unref(alarm->source);
    free(alarm);
}
DEFINE_AUTO(alarm)

int alarm_new(struct alarm **ret, sd_event *event, loop_callback *callback, void *context,
              struct error *error)
{
    AUTO(alarm) alarm = malloc(sizeof(*alarm));

    if (!alarm)
        return error_no_memory(error);
    *alarm = (struct alarm){ .callback = callback, .context = context };

    int r = sd_event_add_time(event, &alarm->source, CLOCK_MONOTONIC, UINT64_MAX, ACCURACY_US,
                              on_alarm, alarm);
    if (r < 0)
        return loop_refused(r, error);

    *ret = TAKE(alarm);
    return 0;
}

void alarm_set(struct alarm *alarm, int64_t delay_ns)
{
    sd_event_source_set_time(alarm->source, (monotonic_ns() + delay_ns) / NS_PER_US);
    sd_event_source_set_enabled(alarm->source, SD_EVENT_ONESHOT);
}

void alarm_set_at_latest(struct alarm *alarm, int64_t delay_ns)
{
    uint64_t due_us = UINT64_MAX;

    if (sd_event_source_get_enabled(alarm->source, NULL) > 0)
        sd_event_source_get_time(alarm->source, &due_us);
    if (due_us > (uint64_t)(monotonic_ns() + delay_ns) / NS_PER_US)
        alarm_set(alarm, delay_ns);
}

void alarm_cancel(struct alarm *alarm)
{
    sd_event_source_set_enabled(alarm->source, SD_EVENT_OFF);
}

static int on_wakeup(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct wakeup *wakeup = context;
    eventfd_t count;

    eventfd_read(fd, &count);
    wakeup->callback(wakeup->context);
    return 0;
}

void wakeup_free(struct wakeup *wakeup)
{
    if (!wakeup)
        return;
    sd_event_source_disable_unref(wakeup->source);
    closep(&wakeup->fd);
    free(wakeup);
}
DEFINE_AUTO(wakeup)

int wakeup_new(struct wakeup **ret, sd_event *event, loop_callback *callback, void *context,
               struct error *error)
{
    AUTO(wakeup) wakeup = malloc(sizeof(*wakeup));

    if (!wakeup)
        return error_no_memory(error);
    *wakeup = (struct wakeup){ .callback = callback,
                               .context = context,
                               .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };

    int r = wakeup->fd < 0
                ? -errno
                : sd_event_add_io(event, &wakeup->source, wakeup->fd, EPOLLIN, on_wakeup, wakeup);
    if (r < 0)
        return loop_refused(r, error);

    *ret = TAKE(wakeup);
    return 0;
}

void wakeup_signal(struct wakeup *wakeup)
{
    eventfd_write(wakeup->fd, 1);
}

static int on_hangup(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                     void *context)
{
    struct hangup *hangup = context;

    alarm_set(hangup->alarm, MAX(hangup->earliest_ns - monotonic_ns(), 0));
    return 0;
}

void hangup_free(struct hangup *hangup)
{
    if (!hangup)
        return;
    sd_event_source_disable_unref(hangup->source);
    alarm_free(hangup->alarm);
    closep(&hangup->fd);
    free(hangup);
}
DEFINE_AUTO(hangup)

struct hangup *hangup_new(sd_event *event, int fd, loop_callback *callback, void *context)
{
    AUTO(hangup) hangup = malloc(sizeof(*hangup));
    struct error ignored;

    if (!hangup)
        return NULL;
    *hangup = (struct hangup){ .earliest_ns = monotonic_ns() + NS_PER_S,
                               .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) };
    if (hangup->fd < 0 || alarm_new(&hangup->alarm, event, callback, context, &ignored) < 0 ||
        sd_event_add_io(event, &hangup->source, hangup->fd, EPOLLRDHUP, on_hangup, hangup) < 0)
        return NULL;
    sd_event_source_set_enabled(hangup->source, SD_EVENT_ONESHOT);
    return TAKE(hangup);
}
