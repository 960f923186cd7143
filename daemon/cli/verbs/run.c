/*
 * npuprof run. Signals are blocked from before the window opens until it has closed, and are read
 * only while the command runs: there is no moment at which one could leave the window open.
 */
#include <signal.h>
#include <string.h>

#include "analysis/summary/summary.h"
#include "cli/child.h"
#include "cli/remote/awaiting.h"
#include "cli/verbs.h"
#include "cli/verbs/fleet_window.h"
#include "cli/verbs/merge.h"
#include "cli/verbs/window.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "session/start.h"

static int run_command(const struct invocation *call, const struct signals *signals)
{
    int interrupt = sigtimedwait(&signals->interrupts, NULL, &(struct timespec){ 0 });
    pid_t pid;

    if (interrupt > 0)
        return EXIT_SIGNALLED + interrupt;

    int failure = program_start(&(struct program){ call->operands, call->wants_json },
                                &signals->before, &pid);
    if (!failure)
        return child_await(pid, signals);
    say(stderr, "npuprof: cannot run %s: %s", call->operands[0], strerror(failure));
    return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* The command's failure comes before the stop's, and that before a window that missed part of it.
 */
static int conclude(int status, int stopped, bool ended_early, const struct error *error)
{
    if (stopped < 0 && status != 0)
        terminal_error(error);
    return status ?: stopped ?: ended_early ? EXIT_INCONCLUSIVE : EXIT_SUCCESS;
}

static int run_on_fleet(const struct invocation *call, struct error *error)
{
    AUTO(fleet) fleet = NULL;
    struct signals signals;
    int r = fleet_new(&fleet, call, error);

    if (r < 0)
        return r;
    child_block_signals(&signals);
    r = fleet_open(fleet, call, error);
    if (r < 0)
        return r;
    say(stderr, "Capture %s is recording on %zu of %zu nodes.", fleet->capture,
        fleet->nodes.count - fleet_count_failures(fleet), fleet->nodes.count);

    int status = run_command(call, &signals);
    bool ended_early = false;
    r = fleet_close(fleet, call, &ended_early, error);
    return conclude(status, r, ended_early, error);
}

static int run(const struct invocation *call, struct error *error)
{
    json_auto_t *reply = NULL;
    struct signals signals;
    int r = fleet_check_options(call, error);

    if (r < 0 || fleet_is_wanted(call))
        return r ?: run_on_fleet(call, error);
    child_block_signals(&signals);
    r = window_open(call, &reply, error);
    if (r < 0)
        return r;

    const char *id = CELL(reply, "session/id", NULL);
    say(stderr, "Session %s is %s.", id, CELL(reply, "session/state", NULL));
    int status = run_command(call, &signals);
    bool ended_early = false;
    r = window_close(call, id, &ended_early, error);
    return conclude(status, r, ended_early, error);
}

const struct verb verb_run = {
    .name = "run",
    .operands = "-- COMMAND...",
    .summary = "Keep a window open while a command runs, and print the summary",
    .details = "The window closes however the command ends, on Ctrl-C too, and the exit status is "
               "the command's, or 3 if that succeeded and the window ended early. With --json, the "
               "command's output goes to stderr. With --nodes and -o, "
               "the nodes' sessions are fetched and merged.",
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .takes_command = true,
    .options = { window_params, summary_params, wait_options, nodes_options, capture_options,
                 merge_output_options },
    .run = run,
};
