/*
 * The firings that go into one session. It is saved, diagnosed, named after its verdict, and then
 * announced by the webhook. If a step fails, or all of them take longer than disk_timeout, the
 * announcement goes out with what there is. A late session still gets its verdict.
 */
#pragma once

#include "collect/watch/watch.h"

struct service;
struct incident;

/* NULL without memory. */
struct incident *incident_new(struct service *service);
/* Announces what it still owes, and frees it. One that is saved does this by itself. */
void incident_conclude(struct incident *incident);

/* The first one names the session. Those that are due, unlike those that rest, become alerts. */
void incident_add(struct incident *incident, const struct firing *firing, bool is_due);

/* Takes it over. */
void incident_save(struct incident *incident);
