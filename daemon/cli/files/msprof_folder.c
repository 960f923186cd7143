#include "cli/files/msprof_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"

#define REFUSED_CHARACTERS " \"'`\\%<>|&$;"

static bool is_empty(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    if (!folder)
        return false;
    while (count <= 2 && readdir(folder))
        count++;
    closedir(folder);
    return count <= 2;
}

static bool suits_msprof(const char *path)
{
    for (; *path; path++)
        if ((unsigned char)*path < ' ' || *path == 0x7f || strchr(REFUSED_CHARACTERS, *path))
            return false;
    return true;
}

int msprof_folder_make(const char *path, char **ret, struct error *error)
{
    bool is_new = access(path, F_OK) < 0;

    if (is_new && (errno = -files_make_folders(path, 0755)))
        return error_set(error, -errno, "cannot_write", "cannot create %s: %m", path);
    if (!is_empty(path))
        return error_set(error, -EEXIST, "exists",
                         "%s is not an empty folder; choose another with -o", path);

    AUTO_FREE char *real = realpath(path, NULL);
    if (real && suits_msprof(real)) {
        *ret = TAKE(real);
        return 0;
    }
    if (is_new)
        rmdir(path);
    return error_set(
        error, -EINVAL, "bad_path",
        "msprof refuses a path with a space or any of %s; choose another than %s with -o",
        &REFUSED_CHARACTERS[1], real ?: path);
}

/* Children first, and never through a link. */
static void walk(const char *folder, void (*visit)(const FTSENT *entry, const void *context),
                 const void *context)
{
    FTS *tree = fts_open((char *[]){ (char *)folder, NULL }, FTS_PHYSICAL | FTS_XDEV, NULL);

    if (!tree)
        return;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D)
            visit(entry, context);
    fts_close(tree);
}

static void remove_if_msprofs(const FTSENT *entry, UNUSED const void *context)
{
    const FTSENT *top = entry;

    while (top->fts_level > 1)
        top = top->fts_parent;
    if (top->fts_level == 1 && text_after(top->fts_name, "PROF_"))
        remove(entry->fts_accpath);
}

void msprof_folder_clear(const char *folder)
{
    walk(folder, remove_if_msprofs, NULL);
}

/* `wanted` has the owner, and the permissions that the umask leaves. */
static void hand_over(const FTSENT *entry, const void *context)
{
    const struct stat *wanted = context;
    AUTO_CLOSE int fd = open(entry->fts_accpath, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 ||
        !(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && status.st_nlink == 1)))
        return;
    fchmod(fd, wanted->st_mode & (S_ISDIR(status.st_mode) ? 0755 : 0644));
    if (geteuid() == 0)
        (void)!fchown(fd, wanted->st_uid, wanted->st_gid);
}

void msprof_folder_hand_over(const char *folder)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    AUTO_FREE char *above = text_format("%s/..", folder);
    struct stat wanted;

    if (stat(folder, &wanted) < 0 || (wanted.st_uid == 0 && (!above || stat(above, &wanted) < 0)))
        return;
    if (user && group) {
        wanted.st_uid = strtoul(user, NULL, 10);
        wanted.st_gid = strtoul(group, NULL, 10);
    }
    wanted.st_mode = ~umask(0);
    umask(~wanted.st_mode);
    walk(folder, hand_over, &wanted);
}
