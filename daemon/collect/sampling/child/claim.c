/*
 * To the kernel driver, a process is the host if it is in the initial mount namespace, an
 * administrator if it is fully privileged, and otherwise a container. For a container the library's
 * init opens every NPU that it can read, which reserves them for that namespace until the namespace
 * ends: no model's container could start. This file makes the same test beforehand.
 */
#include "collect/sampling/child/claim.h"

#include <glob.h>
#include <limits.h>
#include <mntent.h>

#include "base/auto.h"
#include "base/text.h"

/*
 * The initial namespaces have fixed inode numbers just below 0xF0000000 or, for the mount namespace
 * of older kernels, one of the first handed out from there. Later ones come after all of /proc's.
 */
#define INITIAL_INODE_MIN 0xEFFFFFF0u
#define INITIAL_INODE_MAX 0xF0000007u
#define ADMIN_CAPABILITIES ((UINT64_C(1) << 38) - 1)

static const char *below(char path[static PATH_MAX], const char *root, const char *name)
{
    snprintf(path, PATH_MAX, "%s%s", root, name);
    return path;
}

static bool is_initial_namespace(const char *root, const char *link)
{
    char path[PATH_MAX], target[64] = "";

    if (readlink(below(path, root, link), target, sizeof(target) - 1) < 0 || !strchr(target, '['))
        return false;

    unsigned long inode = strtoul(strchr(target, '[') + 1, NULL, 10);
    return inode >= INITIAL_INODE_MIN && inode <= INITIAL_INODE_MAX;
}

static bool has_all_capabilities(const char *root)
{
    char path[PATH_MAX], line[256];
    AUTO_FCLOSE FILE *file = fopen(below(path, root, "/proc/self/status"), "re");

    while (file && fgets(line, sizeof(line), file)) {
        const char *mask = text_after(line, "CapEff:");

        if (mask)
            return (strtoull(mask, NULL, 16) & ADMIN_CAPABILITIES) == ADMIN_CAPABILITIES;
    }
    return false;
}

static bool is_memory_cgroup_read_only(const char *root)
{
    char path[PATH_MAX];
    AUTO_FCLOSE FILE *file = fopen(below(path, root, "/proc/self/mounts"), "re");
    bool is_read_only = false;

    for (struct mntent *mount; file && (mount = getmntent(file));)
        if (text_equal(mount->mnt_dir, "/sys/fs/cgroup/memory"))
            is_read_only = hasmntopt(mount, "ro");
    return is_read_only;
}

static bool can_read_a_device(const char *root)
{
    char pattern[PATH_MAX];
    CLEANUP(globfree) glob_t nodes = { 0 };

    if (glob(below(pattern, root, "/dev/davinci[0-9]*"), 0, NULL, &nodes) != 0)
        return false;
    for (size_t i = 0; i < nodes.gl_pathc; i++)
        if (access(nodes.gl_pathv[i], R_OK) == 0)
            return true;
    return false;
}

bool driver_would_claim_devices(const char *root)
{
    if (is_initial_namespace(root, "/proc/self/ns/mnt"))
        return false;
    if (has_all_capabilities(root) && is_initial_namespace(root, "/proc/self/ns/user") &&
        !is_memory_cgroup_read_only(root))
        return false;
    return can_read_a_device(root);
}
