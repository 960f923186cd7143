/*
 * npuprof run. Signals are blocked from before the window opens until it has closed, and are read
 * only while the command runs: there is no moment at which one could leave the window open.
 */
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "capture/window.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/window.h"
#include "summary/summary.h"

/* As a shell has them. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

struct signals {
    sigset_t interrupts, before;
};

static void block_signals(struct signals *signals)
{
    static const int numbers[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
    struct sigaction action;

    sigemptyset(&signals->interrupts);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* nohup */
            sigaddset(&signals->interrupts, numbers[i]);

    sigset_t blocked = signals->interrupts;
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGPIPE);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &blocked, &signals->before);
}

/* Returns an errno. */
static int spawn(const struct call *call, const sigset_t *mask, pid_t *ret)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    posix_spawn_file_actions_init(&actions);
    if (call->wants_json)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    int failure =
        posix_spawnp(ret, call->operands[0], &actions, &attributes, call->operands, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static int await_command(pid_t pid, const struct signals *signals)
{
    sigset_t awaited = signals->interrupts;
    int status = 0;

    sigaddset(&awaited, SIGCHLD);
    while (waitpid(pid, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(&awaited, &info);

        if (number < 0 || number == SIGCHLD)
            continue;
        /* The terminal has sent its Ctrl-C to the command too; a second would cut its tidying
         * short. */
        if (info.si_code != SI_KERNEL || number == SIGHUP || getpgid(pid) != getpgrp())
            kill(pid, number);
    }
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

static int run_command(const struct call *call, const struct signals *signals)
{
    int interrupt = sigtimedwait(&signals->interrupts, NULL, &(struct timespec){ 0 });
    pid_t pid;

    if (interrupt > 0)
        return EXIT_SIGNALLED + interrupt;

    int failure = spawn(call, &signals->before, &pid);
    if (!failure)
        return await_command(pid, signals);
    say(stderr, "npuprof: cannot run %s: %s", call->operands[0], strerror(failure));
    return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int run(const struct call *call, struct error *error)
{
    json_auto_t *reply = NULL;
    struct signals signals;

    block_signals(&signals);
    int r = window_open(call, &reply, error);
    if (r < 0)
        return r;

    const char *id = CELL(reply, "session/id", NULL);
    say(stderr, "Session %s is %s.", id, CELL(reply, "session/state", NULL));
    int status = run_command(call, &signals);

    r = window_close(call, id, error);
    if (r >= 0 || status == 0)
        return r < 0 ? r : status;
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
    .options = { window_params, summary_params },
    .aliases = window_aliases,
    .run = run,
};
