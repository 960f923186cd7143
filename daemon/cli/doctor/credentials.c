#include "cli/doctor/credentials.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>

#include "base/auto.h"
#include "base/proc.h"

/* A status file has the real, effective, saved and file system's id. */
#define FILE_SYSTEM_ID 3

bool credentials_of_process(struct credentials *ret, pid_t pid)
{
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    long uids[FILE_SYSTEM_ID + 1], gids[FILE_SYSTEM_ID + 1], groups[CREDENTIALS_GROUPS_MAX - 1];

    if (proc_numbers(status, "Uid", uids, LENGTH(uids)) < LENGTH(uids) ||
        proc_numbers(status, "Gid", gids, LENGTH(gids)) < LENGTH(gids))
        return false;

    unsigned long long capabilities = strtoull(proc_field(status, "CapEff") ?: "", NULL, 16);
    *ret = (struct credentials){ .uid = uids[FILE_SYSTEM_ID],
                                 .groups = { gids[FILE_SYSTEM_ID] },
                                 .group_count = 1,
                                 .overrides_modes = capabilities & (1u << CAP_DAC_OVERRIDE) };
    for (size_t i = 0, n = proc_numbers(status, "Groups", groups, LENGTH(groups)); i < n; i++)
        ret->groups[ret->group_count++] = groups[i];
    return true;
}

bool credentials_of_user(struct credentials *ret, const char *name)
{
    const struct passwd *user = getpwnam(name);

    if (!user)
        return false;
    *ret = (struct credentials){ .uid = user->pw_uid, .group_count = CREDENTIALS_GROUPS_MAX };
    return getgrouplist(name, user->pw_gid, ret->groups, &ret->group_count) >= 0;
}

bool credentials_may(const struct credentials *credentials, const struct stat *file, int wish)
{
    bool is_in_group = false;

    for (int i = 0; i < credentials->group_count; i++)
        is_in_group |= credentials->groups[i] == file->st_gid;

    int shift = credentials->uid == file->st_uid ? 6 : is_in_group ? 3 : 0;
    return credentials->overrides_modes || ((int)(file->st_mode >> shift) & wish) == wish;
}

static const char *digits(unsigned id)
{
    static char text[16];

    snprintf(text, sizeof(text), "%u", id);
    return text;
}

const char *credentials_user_name(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);

    return user ? user->pw_name : digits(uid);
}

const char *credentials_group_name(gid_t gid)
{
    const struct group *group = getgrgid(gid);

    return group ? group->gr_name : digits(gid);
}
