/* One run of a load tester, read from its result file. No prompt or output is kept. */
#pragma once

#include "analysis/reconcile/figures.h"

/* Values of one kind that cannot be true, and were left out. */
struct impossible {
    const char *value, *problem;
    size_t requests; /* how many had it; 0 for a figure of the tester's summary */
    size_t first;    /* the number of the first of them */
};

struct load_test {
    const char *tool;
    size_t run, run_count; /* which of the file's runs this is, from 1 */
    struct figures figures;
    timed_requests requests; /* all, a sample, or none */
    double token_slack;      /* how far a total may be off, where the file has rounded averages */
    bool numbers_its_ids;    /* a request's number ends the id that it asks the server to use */
    const char *note;        /* how its definitions differ from ours, or NULL */
    bool is_unstreamed;      /* each reply came whole, so there is no TTFT or TPOT */
    VECTOR(struct impossible) impossible;
    struct error unread; /* why a list of requests beside the file was not used, if it has a code */
};

/* `path` is a result file or its folder. `run` counts from 1; 0 is the last. */
int load_test_read(struct load_test **ret, const char *path, size_t run, struct error *error);
void load_test_free(struct load_test *test);
DEFINE_AUTO(load_test)

static inline bool load_test_has_every_request(const struct load_test *test)
{
    return (double)test->requests.count == test->figures.requests;
}
