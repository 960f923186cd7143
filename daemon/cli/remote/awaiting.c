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

int awaiting_status(const json_t *summary)
{
    size_t failed = count_workers(summary, "failed");

    if (!failed)
        return EXIT_SUCCESS;
    say(stderr, "npuprof: %zu of %zu workers gave no operators; the summary's warnings say why",
        failed, count_workers(summary, NULL));
    return EXIT_FAILURE;
}
