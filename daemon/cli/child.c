#include "cli/child.h"

#include <sys/wait.h>

#include "base/auto.h"

void child_block_signals(struct signals *signals)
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

int child_await(pid_t pid, const struct signals *signals)
{
    return child_await_for(pid, signals, NULL, NULL);
}

int child_await_for(pid_t pid, const struct signals *signals, child_addressee *find,
                    const void *context)
{
    sigset_t awaited = signals->interrupts;
    int status = 0;

    sigaddset(&awaited, SIGCHLD);
    while (waitpid(pid, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(&awaited, &info);

        if (number < 0 || number == SIGCHLD)
            continue;

        pid_t addressee = find ? find(pid, context) : pid;
        /* The command got the terminal's Ctrl-C too; a second would cut its tidying short. */
        if (info.si_code != SI_KERNEL || number == SIGHUP || getpgid(addressee) != getpgrp())
            kill(addressee, number);
    }
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}
