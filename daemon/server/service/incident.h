/*
 * The firings that go into one session. It is saved, diagnosed, named after its verdict, and then
 * announced by the webhook. If a step fails or is late, the announcement goes out without it.
 */
#pragma once

#include "collect/watch/watch.h"

struct service;
struct incident;

/* NULL without memory. */
struct incident *incident_new(struct service *service);
/* Only one that was never saved. */
void incident_free(struct incident *incident);

/* The first one names the session. Those that are due, unlike those that rest, become alerts. */
void incident_add(struct incident *incident, const struct firing *firing, bool is_due);

/* Takes it over. */
void incident_save(struct incident *incident);
