#include "base/program.h"

#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <unistd.h>

#include "base/auto.h"

int program_start(const struct program *program, const sigset_t *mask, pid_t *ret)
{
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;

    posix_spawn_file_actions_init(&actions);
    if (program->input == PROGRAM_NO_INPUT)
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    else if (program->input)
        posix_spawn_file_actions_adddup2(&actions, program->input, STDIN_FILENO);
    if (program->is_quiet)
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (program->output)
        posix_spawn_file_actions_adddup2(&actions, program->output, STDOUT_FILENO);
    if (program->prints_to_stderr)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);

    posix_spawnattr_init(&attributes);
    if (mask)
        posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, (mask ? POSIX_SPAWN_SETSIGMASK : 0) |
                                              (program->input > 0 ? POSIX_SPAWN_SETPGROUP : 0));
    return posix_spawnp(ret, program->arguments[0], &actions, &attributes, program->arguments,
                        environ);
}

int program_private_folder(char folder[static PATH_MAX], struct error *error)
{
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        return error_set(error, -errno, "no_proc", "cannot read /proc/self/exe: %m; mount /proc");
    snprintf(folder, PATH_MAX, "%s/%s", dirname(dirname(self)), PRIVATE_LIBDIR);
    return 0;
}
