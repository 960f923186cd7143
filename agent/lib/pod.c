/* The names that Kubernetes gives a process. The daemon sees only ids, so the agent states them. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

#define NAMESPACE_FILE "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
/* On the host's network the kubelet adds "(host network)", and the hostname is the node's. */
#define OWN_NETWORK_HEADER "# Kubernetes-managed hosts file."
#define NAME_SIZE 256

/* The first line that holds `wanted`, or an empty one. */
static const char *find_line(const char *path, const char *wanted, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool is_found = false;

    while (file && !is_found && fgets(line, size, file))
        is_found = strstr(line, wanted);
    if (file)
        fclose(file);
    line[is_found ? strcspn(line, "\n") : 0] = '\0';
    return line;
}

static const char *pod_hostname(char name[static NAME_SIZE])
{
    bool is_pods = find_line("/etc/hosts", OWN_NETWORK_HEADER, name, NAME_SIZE)[0];

    return is_pods && gethostname(name, NAME_SIZE) == 0 ? name : NULL;
}

/* The kubelet mounts pods/UID/containers/NAME/FILE there. */
static const char *container_name(char line[static PATH_MAX])
{
    static const char folder[] = "/containers/";
    char *name = NULL;

    find_line("/proc/self/mountinfo", " /dev/termination-log ", line, PATH_MAX);
    for (char *at = line; (at = strstr(at, folder)); at++)
        name = at + strlen(folder);
    if (name)
        name[strcspn(name, "/ ")] = '\0';
    return name;
}

void pod_describe(void)
{
    char text[PATH_MAX];

    if (!getenv("KUBERNETES_SERVICE_HOST"))
        return;
    npuprof_describe("pod.name", getenv("POD_NAME") ?: pod_hostname(text));
    npuprof_describe("pod.namespace",
                     getenv("POD_NAMESPACE") ?: find_line(NAMESPACE_FILE, "", text, NAME_SIZE));
    npuprof_describe("container.name", container_name(text));
}
