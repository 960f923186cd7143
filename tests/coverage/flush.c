/*
 * gcov writes its counts when a process exits. scripts/coverage links this into every program, so
 * that one which calls _exit, and the sampler, which the daemon kills, write theirs too.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_MS 1000

/* NOLINTBEGIN(bugprone-reserved-identifier): gcc and the linker choose these names */
void __gcov_dump(void);
int __real_kill(pid_t pid, int number);
void __real__exit(int status);

__attribute__((constructor)) static void leave_when_asked(void)
{
    signal(SIGRTMAX, exit);
}

static int is_running(pid_t child)
{
    siginfo_t info = { 0 };

    return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && !info.si_pid;
}

int __wrap_kill(pid_t pid, int number)
{
    if (number == SIGKILL && is_running(abs(pid)) && __real_kill(abs(pid), SIGRTMAX) == 0)
        for (int waited_ms = 0; waited_ms < GRACE_MS && is_running(abs(pid)); waited_ms++)
            usleep(1000);
    return __real_kill(pid, number);
}

void __wrap__exit(int status)
{
    __gcov_dump();
    __real__exit(status);
}
/* NOLINTEND(bugprone-reserved-identifier) */
