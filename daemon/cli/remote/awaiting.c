#include "cli/remote/awaiting.h"

#include <signal.h>

#include "base/text.h"
#include "cli/remote/client.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define POLL_INTERVAL_US 500000

const struct param wait_options[] = {
    { "wait", PARAM_BOOLEAN, .help = "At an operator level: wait until the operators are in" },
    { 0 },
};

static size_t count_workers(const json_t *summary, const char *state)
{
    json_t *workers = json_at(summary, "operator_captures"), *worker;
    size_t i, count = 0;

    json_array_foreach (workers, i, worker)
        count += !state || text_equal(CELL(worker, "state", NULL), state);
    return count;
}

int awaiting_wait(json_t **summary, const json_t *params, struct error *error)
{
    sigset_t none;

    sigemptyset(&none);
    for (;;) {
        size_t all = count_workers(*summary, NULL);
        size_t done = count_workers(*summary, "imported") + count_workers(*summary, "failed");
        json_t *newer = NULL;

        if (done == all)
            return 0;
        sigprocmask(SIG_SETMASK, &none, NULL); /* the window is closed, so nothing is at stake */
        terminal_progress("Waiting for operators: %zu of %zu workers are done", done, all);
        usleep(POLL_INTERVAL_US);

        int r = client_call_session("GET", CELL(*summary, "session/id", NULL), "/summary", params,
                                    &newer, error);
        if (r < 0)
            return r;
        json_decref(*summary);
        *summary = newer;
    }
}

void awaiting_count(struct awaited *awaited, const json_t *summary)
{
    awaited->wants_operators |= text_equal(CELL(summary, "session/level", NULL), "operator");
    awaited->workers += count_workers(summary, NULL);
    awaited->failures += count_workers(summary, "failed");
}

int awaiting_status(const struct awaited *awaited)
{
    if (awaited->failures) {
        say(stderr, "npuprof: %zu of %zu workers gave no operators; the summary's warnings say why",
            awaited->failures, awaited->workers);
        return EXIT_FAILURE;
    }
    if (awaited->wants_operators && !awaited->workers) {
        say(stderr, "npuprof: no worker recorded operators; the summary's warnings say why");
        return EXIT_INCONCLUSIVE;
    }
    return EXIT_SUCCESS;
}
