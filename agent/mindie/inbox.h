/*
 * MindIE's messages, on their way from its threads to the one that parses them.
 *
 * MindIE has a thread for each connection, so all share one ring. A writer claims its place with
 * one compare-and-swap, and never waits, allocates or calls the kernel. The order of the ring is
 * then the order of cause and effect.
 */
#pragma once

#include "translate/translator.h"

/* Before the first inbox_put(). False without memory. The ring then stays for good. */
bool inbox_create(void);
void inbox_forget(void); /* in a forked child */

/* Any thread may. */
void inbox_put(const struct mindie_event *event);

/* The reader's. Passes on what is there, and returns how many are still being written. */
uint32_t inbox_drain(void (*take)(const struct mindie_event *event));

/* Those that found no room, and those too long, since the last call. */
void inbox_take_drops(uint64_t *ret_full, uint64_t *ret_too_large);
