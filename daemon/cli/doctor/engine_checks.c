/* Finds the engines that run on this node, and whether each has an agent. */
#include <dirent.h>

#include "base/proc.h"
#include "base/text.h"
#include "cli/doctor/causes.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/remedies.h"

static size_t count_agents(const struct exam *exam, pid_t pid)
{
    const json_t *agents = exam->input->agents;
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(agents); i++)
        count +=
            proc_descends_from((pid_t)params_integer(json_array_get(agents, i), "pid", 0), pid);
    return count;
}

static const char *label_of(struct exam *exam, const struct engine_kind *kind, pid_t pid)
{
    struct container container = engine_container(pid);

    if (!container.id[0])
        return exam_text(exam, "%s (pid %d)", kind->name, pid);
    return exam_text(exam, "%s (pid %d, container %.*s)", kind->name, pid,
                     container_short_length(container.id), container.id);
}

static void check_engine(struct exam *exam, const struct engine_kind *kind, pid_t pid)
{
    const char *label = label_of(exam, kind, pid);
    size_t agents = count_agents(exam, pid);

    exam->pid = pid;
    if (agents) {
        conclude(exam, CHECK_OK, NULL, "%s has %zu agent%s connected", label, agents,
                 agents == 1 ? "" : "s");
        return;
    }

    if (exam->is_user_refused) {
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam),
                 "npuprofd does not tell this user whether %s has an agent; if it has none, only "
                 "root can see why",
                 label);
        return;
    }

    CLEANUP(engine_close) struct engine engine;
    int r = engine_open(&engine, kind, pid);
    if (r == -EACCES || r == -EPERM)
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam),
                 "%s has no agent connected, and only root can see why", label);
    else if (r < 0)
        conclude(exam, CHECK_UNKNOWN, "npuprof doctor", "%s cannot be examined: %s", label,
                 strerror(-r));
    else
        causes_explain(exam, &engine, label);
}

void check_engines(struct exam *exam)
{
    DIR *processes = opendir("/proc");
    size_t count = 0;

    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const struct engine_kind *kind =
            pid && exam_covers(exam, pid) ? engine_recognize(pid) : NULL;

        if (kind) {
            check_engine(exam, kind, pid);
            count++;
        }
    }
    if (processes)
        closedir(processes);

    exam->pid = 0;
    if (access("/proc/1/status", R_OK) < 0)
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam),
                 "/proc hides other users' processes");
    else if (!count)
        conclude(exam, CHECK_OK, NULL, "no vLLM, SGLang or MindIE is running%s",
                 exam->input->pid_count ? " as or below those processes" : "");
}
