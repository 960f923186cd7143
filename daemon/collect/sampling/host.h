/* Samples the host and the watched processes on a thread, since reading /proc can block. */
#pragma once

#include "collect/sampling/sampler.h"

struct host;

/* `sink` must outlive it. */
int host_new(struct host **ret, sd_event *event, const char *root, const struct sampler_sink *sink,
             struct error *error);
void host_free(struct host *host);
DEFINE_AUTO(host)

/* Asks for one round of samples. While the thread is busy, requests merge. */
void host_tick(struct host *host, bool is_capturing, bool is_new_rate);

void host_watch(struct host *host, pid_t pid);
void host_unwatch(struct host *host, pid_t pid);
