/* A session in the making: the parts that turn events into rows, over one writer. No threads. */
#pragma once

#include "session/record/batches.h"
#include "session/record/kernels.h"
#include "session/record/rank_steps.h"
#include "session/record/samples.h"
#include "session/record/spans.h"
#include "session/record/stacks.h"
#include "session/start.h"

struct recording {
    struct writer *writer;
    bool is_open;      /* whether the window has opened */
    int64_t origin_ns; /* when, on the clock of the sources' joined_ns and left_ns */
    struct sources sources;
    struct requests *requests;
    struct batches batches;
    struct batch_finder *finder;
    struct spans spans;
    struct stacks stacks;
    struct samples samples;
    bool takes_kernels;
    struct kernels kernels;
};

int recording_new(struct recording **ret, const char *path, const char *id,
                  const struct start *start, struct error *error);
void recording_free(struct recording *recording);
DEFINE_AUTO(recording)

void recording_open(struct recording *recording, int64_t origin_ns, int64_t unix_ns);
void recording_set_host_fact(struct recording *recording, const char *key, const char *value);

/* Makes everything so far survive the death of this process. */
int recording_commit(struct recording *recording, int64_t duration_ns, struct error *error);

int recording_finish(struct recording *recording, int64_t duration_ns, const char *stop_reason,
                     struct error *error);
/* After a failed commit: ends the session at the last good one, saying why, if the disk allows. */
int recording_salvage(struct recording *recording, const struct error *cause, struct error *error);
