/* One npuprof-sampler process: started, asked, checked and ended, without ever waiting for it. */
#pragma once

#include <systemd/sd-event.h>

#include "base/error.h"
#include "collect/sampling/wire.h"

struct reader;

struct reader_setup {
    sd_event *event;
    char *argv[5];
    /* Messages have been checked: their counts fit, and their texts are terminated UTF-8. */
    void (*on_hello)(void *context, struct reader *reader, const struct wire_hello *hello);
    void (*on_reading)(void *context, struct reader *reader, const struct wire_reading *reading);
    /* The process is gone. `id` is the device that it was reading, or -1. */
    void (*on_failure)(void *context, struct reader *reader, int id, const char *problem);
    void *context;
};

/* `setup` must outlive the reader. SIGCHLD must be blocked. */
struct reader *reader_new(const struct reader_setup *setup);
void reader_free(struct reader *reader);

/* Failing to start is reported to on_failure. */
void reader_start(struct reader *reader);
void reader_stop(struct reader *reader);

bool reader_is_running(const struct reader *reader);
bool reader_is_starting(const struct reader *reader);
/* Whether it has said hello and owes no reading. */
bool reader_is_idle(const struct reader *reader);

/* Only when idle. */
void reader_request(struct reader *reader, const struct wire_request *request);

/* Fails the reader if it has owed one reading for longer than `patience_ns`. */
void reader_enforce_deadline(struct reader *reader, int64_t patience_ns);
