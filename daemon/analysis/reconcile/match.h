/*
 * Which of a session's requests were the load test's. A session often holds more: a warm-up, other
 * stages of a sweep, other people's traffic. Ids settle it where the tester's file allows; without
 * them, the test is taken to be the stretch of consecutive arrivals that fits it best.
 */
#pragma once

#include "analysis/reconcile/load_test.h"

struct pair {
    const struct timed_request *client, *server;
};

struct match {
    const char *method;        /* "id", "order" or "all" */
    timed_requests chosen;     /* in order of arrival; the ids are borrowed */
    VECTOR(struct pair) pairs; /* those that ids joined, in the same order */
    bool is_ambiguous;         /* a quite different stretch fits as well */
};

/* `served` is in order of arrival, and must outlive the match. */
int match_find(struct match *match, const struct load_test *test, const timed_requests *served,
               struct error *error);
void match_clear(struct match *match);

/* The two ways. Each returns false without memory. */

/* Adds a pair for each of the test's requests whose id is found. */
bool match_ids(struct match *match, const struct load_test *test, const timed_requests *served);
/* Gives the place in `served` where the stretch starts. There are more requests than the test's. */
bool match_stretch(struct match *match, const struct load_test *test, const timed_requests *served,
                   size_t *ret_first);

/* When each request started, plus that latency of its own: ascending. NULL if any is unknown. */
#define TIMING_NONE TIMING_COUNT
double *sorted_times_s(const timed_requests *requests, enum timing latency);
