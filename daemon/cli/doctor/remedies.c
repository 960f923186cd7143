#include "cli/doctor/remedies.h"

#include "base/proc.h"
#include "base/text.h"
#include "cli/doctor/engine.h"

const char *remedy_restart_daemon(struct exam *exam)
{
    return exam_text(exam, "%ssystemctl restart npuprofd", exam->sudo);
}

const char *remedy_edit_config(struct exam *exam)
{
    return exam_text(exam, "%s${EDITOR:-vi} %s && %s", exam->sudo,
                     exam_quote(exam, exam->config_path), remedy_restart_daemon(exam));
}

const char *remedy_look_as_root(struct exam *exam)
{
    const char *command = "sudo -E npuprof doctor";

    if (exam->input->config_path)
        command = exam_text(exam, "%s --config %s", command, exam_quote(exam, exam->config_path));
    return exam->pid ? exam_text(exam, "%s %d", command, exam->pid) : command;
}

const char *remedy_join_group(struct exam *exam, uid_t uid, gid_t gid)
{
    const char *group = exam_text(exam, "%s", exam_quote(exam, credentials_group_name(gid)));

    return exam_text(exam, "%susermod -aG %s %s", exam->sudo, group,
                     exam_quote(exam, credentials_user_name(uid)));
}

static const char *tool_of(const struct container *container)
{
    static const struct {
        const char *runtime, *tool;
    } tools[] = { { "containerd", "nerdctl" }, { "podman", "podman" }, { "isulad", "isula" } };

    if (container->pod_uid[0])
        return "crictl";
    for (size_t i = 0; container->runtime && i < LENGTH(tools); i++)
        if (text_equal(container->runtime, tools[i].runtime))
            return tools[i].tool;
    return "docker";
}

static bool has_runtime_id(const struct container *container)
{
    return strlen(container->id) == CONTAINER_ID_SIZE - 1;
}

/* Only for a unit's own process: whatever a login starts may well be in ssh.service. */
static const char *unit_of(struct exam *exam, pid_t pid)
{
    static const char slice[] = ":/system.slice/", suffix[] = ".service";
    AUTO_FREE char *cgroups = proc_read(pid, "cgroup", NULL);
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    const char *name = cgroups ? strstr(cgroups, slice) : NULL;
    long session = 0;

    proc_numbers(status, "NSsid", &session, 1);
    if (!name || proc_parent(status) != 1 || session != pid)
        return NULL;
    name += strlen(slice);

    size_t size = strcspn(name, "/\n");
    bool is_service = size > strlen(suffix) && text_after(name + size - strlen(suffix), suffix);
    return is_service ? exam_text(exam, "%.*s", (int)size, name) : NULL;
}

const char *remedy_restart_engine(struct exam *exam, pid_t member)
{
    pid_t pid = engine_topmost(member);
    struct container container = engine_container(pid);
    const char *unit = unit_of(exam, pid);

    if (has_runtime_id(&container)) /* the kubelet starts a stopped container again */
        return exam_text(exam, "%s%s %s %.12s", exam->sudo, tool_of(&container),
                         container.pod_uid[0] ? "stop" : "restart", container.id);
    if (unit)
        return exam_text(exam, "%ssystemctl restart %s", exam->sudo, exam_quote(exam, unit));
    return exam_text(exam, "%skill %d  # then start the engine again", exam->sudo, pid);
}

const char *remedy_recreate(struct exam *exam, const struct container *container,
                            const char *options)
{
    if (container->pod_uid[0])
        return exam_text(
            exam, "kubectl edit ...  # add the volumes of npuprof's etc/kubernetes/engine.yaml");
    return exam_text(exam, "%s run %s ...", tool_of(container), options);
}

const char *remedy_run_inside(struct exam *exam, const struct container *container,
                              const char *command)
{
    if (!has_runtime_id(container))
        return exam_text(exam, "%s  # in the container", command);
    return exam_text(exam, "%s%s exec %.12s %s", exam->sudo, tool_of(container), container->id,
                     command);
}
