/*
 * The thread that writes one capture to its file. The event loop only copies bytes out of the
 * rings and posts them here, so a commit that stalls costs neither events nor an HTTP reply.
 */
#pragma once

#include "base/loop.h"
#include "collect/capture/ingest.h"

struct consumer;

/* `plan` must outlive it. `on_progress` is called on the event loop. */
int consumer_new(struct consumer **ret, sd_event *event, const struct ingest_plan *plan,
                 loop_callback *on_progress, void *context, struct error *error);
/* Only once it has finished, which it does after a PACKET_CLOSE. */
void consumer_free(struct consumer *consumer);
DEFINE_AUTO(consumer)

void consumer_enqueue(struct consumer *consumer, const struct packet *packet);
void consumer_enqueue_about(struct consumer *consumer, uint32_t source,
                            const struct packet *packet);
/* With those of its `facts` that the agent's catalog does not have. */
void consumer_enqueue_join(struct consumer *consumer, uint32_t source, const struct packet *join,
                           json_t *facts);
/* Leaves out those of processes that are not the session's. */
void consumer_enqueue_samples(struct consumer *consumer, const struct sample *samples, size_t count,
                              bool (*is_own)(const void *context, pid_t pid), const void *context);

struct progress consumer_progress(struct consumer *consumer);

/*
 * How many bytes of a source's events may be posted. What waits is bounded, and those that
 * flood cannot crowd out one that does not. A last drain may go further, since nothing it leaves
 * can be taken later.
 */
size_t consumer_room(struct consumer *consumer, uint32_t source, bool is_last_drain);
/* Whether the disk is so far behind that even samples and marks should be left out. */
bool consumer_is_swamped(struct consumer *consumer);
