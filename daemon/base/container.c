#include "base/container.h"

#include "base/proc.h"
#include "base/text.h"

#define HEX "0123456789abcdef"
#define ID_LENGTH (CONTAINER_ID_SIZE - 1)
#define SHORT_ID_LENGTH 12
#define ANCESTORS_MAX 64

/*
 * What comes before the id in a cgroup's path. The cgroupfs drivers make a folder, and the systemd
 * drivers a scope. Monitors, as in crio-conmon-ID.scope, are outside the container and fit no row.
 */
static const struct form {
    const char *prefix, *runtime;
} forms[] = {
    { "/docker/", "docker" },
    { "/docker-", "docker" },
    { "/cri-containerd-", "containerd" },
    { ":cri-containerd:", "containerd" },
    { "/nerdctl-", "containerd" },
    { "/crio-", "cri-o" },
    { "/libpod-", "podman" },
    { "/libpod-payload-", "podman" },
    { "/isulad/", "isulad" },
    { "/isulad-", "isulad" },
    { "/", NULL }, /* in a pod, or seen from another cgroup namespace: /../ID */
};

static void take_id(struct container *container, const char *start, const char *id)
{
    for (const struct form *form = forms; form < forms + LENGTH(forms); form++) {
        size_t size = strlen(form->prefix);

        if ((size_t)(id - start) >= size && text_after(id - size, form->prefix)) {
            memcpy(container->id, id, ID_LENGTH);
            container->runtime = form->runtime;
            return;
        }
    }
}

/* systemd's names have _ for -. A static pod's uid is a bare hash. */
static void take_pod_uid(struct container *container, const char *uid)
{
    size_t size = strspn(uid, HEX "-_");

    if (size != POD_UID_SIZE - 1 && size != 32)
        return;
    for (size_t i = 0; i < size; i++)
        container->pod_uid[i] = (char)(uid[i] == '_' ? '-' : uid[i]);
    container->pod_uid[size] = '\0';
}

/* Containers nest, so the last id of a path counts. */
struct container container_from_cgroups(const char *cgroups)
{
    struct container container = { 0 };

    for (const char *at = cgroups; *at && !(*at == '\n' && container.id[0]);) {
        size_t digits = strspn(at, HEX);

        if (digits == ID_LENGTH)
            take_id(&container, cgroups, at);
        if (text_after(at, "/pod") || text_after(at, "-pod"))
            take_pod_uid(&container, at + strlen("/pod"));
        at += digits ?: 1;
    }
    return container;
}

/* The namespace's own number is hidden from other users, so its eldest process stands for it. */
static pid_t eldest_in_namespace(pid_t pid, pid_t parent, int nesting)
{
    for (int i = 0; i < ANCESTORS_MAX; i++) {
        AUTO_FREE char *status = proc_read(parent, "status", NULL);
        pid_t inner_pid;

        if (proc_nesting(status, &inner_pid) != nesting)
            break;
        pid = parent;
        parent = proc_parent(status);
    }
    return pid;
}

struct container container_of(pid_t pid)
{
    AUTO_FREE char *cgroups = proc_read(pid, "cgroup", NULL);
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    struct container container = container_from_cgroups(cgroups ?: "");
    int nesting = proc_nesting(status, &container.inner_pid);

    if (nesting && !container.id[0])
        snprintf(container.id, sizeof(container.id), "pidns-%d",
                 eldest_in_namespace(pid, proc_parent(status), nesting));
    return container;
}

int container_short_length(const char *id)
{
    return strlen(id) == ID_LENGTH ? SHORT_ID_LENGTH : ID_LENGTH;
}

static void state(json_t *facts, const char *key, const char *value)
{
    if (value && value[0])
        json_object_set_new(facts, key, json_string(value));
}

void container_state_facts(const struct container *container, json_t *facts)
{
    char inner_pid[16];

    snprintf(inner_pid, sizeof(inner_pid), "%d", container->inner_pid);
    state(facts, "container.id", container->id);
    state(facts, "container.runtime", container->runtime);
    state(facts, "container.pid", container->inner_pid ? inner_pid : NULL);
    state(facts, "pod.uid", container->pod_uid);
}

bool container_owns_fact(const char *key)
{
    return text_equal(key, "container.id") || text_equal(key, "container.runtime") ||
           text_equal(key, "container.pid") || text_equal(key, "pod.uid");
}
