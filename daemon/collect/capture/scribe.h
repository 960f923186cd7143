/*
 * The thread that writes one capture to its file. The event loop only copies bytes out of the
 * rings and posts them here, so a commit that stalls costs neither events nor an HTTP reply.
 */
#pragma once

#include "base/loop.h"
#include "collect/capture/transcript.h"

struct scribe;

/* `plan` must outlive it. `on_progress` is called on the event loop. */
int scribe_new(struct scribe **ret, sd_event *event, const struct transcript_plan *plan,
               loop_callback *on_progress, void *context, struct error *error);
/* Only once it has finished, which it does after a PARCEL_CLOSE. */
void scribe_free(struct scribe *scribe);
DEFINE_AUTO(scribe)

void scribe_post(struct scribe *scribe, const struct parcel *parcel);
void scribe_post_about(struct scribe *scribe, uint32_t source, const struct parcel *parcel);
/* With those of its `facts` that the agent's catalog does not have. */
void scribe_post_join(struct scribe *scribe, uint32_t source, const struct parcel *join,
                      json_t *facts);
/* Leaves out those of processes that are not the session's. */
void scribe_post_samples(struct scribe *scribe, const struct sample *samples, size_t count,
                         bool (*is_own)(const void *context, pid_t pid), const void *context);

struct progress scribe_progress(struct scribe *scribe);

/*
 * How many bytes of a source's events may be posted. What waits is bounded, and those that
 * flood cannot crowd out one that does not. A last drain may go further, since nothing it leaves
 * can be taken later.
 */
size_t scribe_room(struct scribe *scribe, uint32_t source, bool is_last_drain);
/* Whether the disk is so far behind that even samples and marks should be left out. */
bool scribe_is_swamped(struct scribe *scribe);
