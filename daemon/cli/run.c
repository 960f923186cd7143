/*
 * npuprof run. Signals are blocked from before the window opens until it has closed, and are read
 * only while the command runs: there is no moment at which one could leave the window open.
 */
#include <signal.h>
#include <string.h>

#include "capture/window.h"
#include "cli/awaiting.h"
#include "cli/child.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/window.h"
#include "summary/summary.h"

static int run_command(const struct call *call, const struct signals *signals)
{
    int interrupt = sigtimedwait(&signals->interrupts, NULL, &(struct timespec){ 0 });
    pid_t pid;

    if (interrupt > 0)
        return EXIT_SIGNALLED + interrupt;

    int failure = child_spawn(&(struct child){ call->operands, call->wants_json }, signals, &pid);
    if (!failure)
        return child_await(pid, signals);
    say(stderr, "npuprof: cannot run %s: %s", call->operands[0], strerror(failure));
    return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int run(const struct call *call, struct error *error)
{
    json_auto_t *reply = NULL;
    struct signals signals;

    child_block_signals(&signals);
    int r = window_open(call, &reply, error);
    if (r < 0)
        return r;

    const char *id = CELL(reply, "session/id", NULL);
    say(stderr, "Session %s is %s.", id, CELL(reply, "session/state", NULL));
    int status = run_command(call, &signals);

    r = window_close(call, id, error);
    if (r >= 0 || status == 0)
        return status ?: r;
    terminal_error(error);
    return status;
}

const struct verb verb_run = {
    .name = "run",
    .operands = "-- COMMAND...",
    .summary = "Keep a window open while a command runs, and print the summary",
    .details = "The window closes however the command ends, on Ctrl-C too, and the exit status is "
               "the command's. With --json, the command's output goes to stderr.",
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .takes_command = true,
    .options = { window_params, summary_params, wait_options },
    .aliases = window_aliases,
    .run = run,
};
