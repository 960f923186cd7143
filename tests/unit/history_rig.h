/* A node's history in virtual time: the daemon's own counting, file and answers, with no daemon. */
#pragma once

#include <math.h>

#include "base/json.h"
#include "base/text.h"
#include "collect/history/file.h"
#include "collect/history/minutes.h"
#include "proto/clock.h"
#include "server/history/query.h"

struct history_rig {
    struct models models;
    struct node_reading reading;
    struct entry_queue queue;
    struct minutes *minutes;
    struct history_file *file;
};

static inline int64_t rig_now_s(const struct history_rig *rig)
{
    return rig->reading.now.unix_ns / NS_PER_S;
}

static inline struct history_rig *rig_new(const char *path, int64_t max_bytes, int64_t now_s)
{
    struct history_rig *rig = calloc(1, sizeof(*rig));

    if (!rig)
        abort();
    rig->reading.now = (struct both_clocks){ NS_PER_S, now_s * NS_PER_S };
    rig->minutes = minutes_new(&rig->models, &rig->queue, &rig->reading);
    rig->file = history_file_new(path, max_bytes);
    if (!rig->minutes || !rig->file)
        abort();
    return rig;
}

/* As a kill would: nothing is saved. */
static inline void history_rig_free(struct history_rig *rig)
{
    if (!rig)
        return;
    minutes_free(rig->minutes);
    entry_queue_clear(&rig->queue);
    history_file_free(rig->file);
    free(rig);
}
DEFINE_AUTO(history_rig)

static inline struct model_totals *rig_model(struct history_rig *rig, const char *name)
{
    struct model_totals *model = models_find(&rig->models, name, rig->reading.now.monotonic_ns);

    rig->reading.is_connected[model - rig->models.places] = true;
    return model;
}

/* The wall clock also leaps by `step_s`. */
static inline void rig_pass(struct history_rig *rig, int64_t ns, int64_t step_s)
{
    rig->reading.now.monotonic_ns += ns;
    rig->reading.now.unix_ns += ns + step_s * NS_PER_S;
    minutes_count(rig->minutes, &rig->reading);
}

/* Passes whole minutes from the start of one. What was served counts as of the first. */
static inline void rig_pass_minutes(struct history_rig *rig, int64_t count)
{
    rig_pass(rig, count * MINUTE_S * NS_PER_S, 0);
}

static inline void rig_save(struct history_rig *rig)
{
    history_file_add(rig->file, &rig->queue);
    history_file_save(rig->file, rig_now_s(rig));
}
