/*
 * The NPUs' links, read in a child process of their own, so that no call for them can hold up the
 * sensors. That process runs only while something records or scrapes.
 */
#pragma once

#include "collect/sampling/inventory.h"
#include "collect/sampling/link_meter.h"
#include "collect/sampling/reader.h"

struct links;

/* It runs the program of `like`. That, `inventory` and `sink` must outlive it. */
struct links *links_new(const struct reader_setup *like, const struct inventory *inventory,
                        const struct sampler_sink *sink);
void links_free(struct links *links);

void links_set_recording(struct links *links, bool is_recording);
void links_note_scrape(struct links *links);

/* Asks for what is due, and keeps the deadlines: call it at least once a second. */
void links_tick(struct links *links);

/* NULL unless its counts are fresh. Valid until the event loop next runs. */
const struct link_meter *links_meter(const struct links *links, int device, enum link_kind kind);
