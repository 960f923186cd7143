/*
 * Enters each instance's processes and settings whenever they change. Whoever reads the history
 * tells starts, restarts and new settings from these, so nothing need be recalled from the disk.
 */
#pragma once

#include "collect/agents/peer.h"
#include "collect/history/minutes.h"

/* All zeroes is a new one. */
struct rosters {
    struct roster {
        uint64_t signature;      /* of its processes and their catalogs */
        json_t *pids, *settings; /* as last entered */
        int64_t entered_ns;      /* when the settings were */
    } places[MODEL_PLACES];
};

void rosters_clear(struct rosters *rosters);

/* Also fills in which instances the reading has, and on which NPUs. */
void rosters_update(struct rosters *rosters, struct peers *peers, const struct sampler *sampler,
                    struct models *models, struct entry_queue *queue, struct node_reading *reading);
