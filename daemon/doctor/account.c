#include "doctor/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>

#include "base/auto.h"
#include "base/proc.h"

/* A status file has the real, effective, saved and file system's id. */
#define FILE_SYSTEM_ID 3

bool account_of_process(struct account *ret, pid_t pid)
{
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    long uids[FILE_SYSTEM_ID + 1], gids[FILE_SYSTEM_ID + 1], groups[ACCOUNT_GROUPS_MAX - 1];

    if (proc_numbers(status, "Uid", uids, LENGTH(uids)) < LENGTH(uids) ||
        proc_numbers(status, "Gid", gids, LENGTH(gids)) < LENGTH(gids))
        return false;

    unsigned long long capabilities = strtoull(proc_field(status, "CapEff") ?: "", NULL, 16);
    *ret = (struct account){ .uid = uids[FILE_SYSTEM_ID],
                             .groups = { gids[FILE_SYSTEM_ID] },
                             .group_count = 1,
                             .overrides_modes = capabilities & (1u << CAP_DAC_OVERRIDE) };
    for (size_t i = 0, n = proc_numbers(status, "Groups", groups, LENGTH(groups)); i < n; i++)
        ret->groups[ret->group_count++] = groups[i];
    return true;
}

bool account_of_user(struct account *ret, const char *name)
{
    const struct passwd *user = getpwnam(name);

    if (!user)
        return false;
    *ret = (struct account){ .uid = user->pw_uid, .group_count = ACCOUNT_GROUPS_MAX };
    return getgrouplist(name, user->pw_gid, ret->groups, &ret->group_count) >= 0;
}

bool account_may(const struct account *account, const struct stat *file, int wish)
{
    bool is_in_group = false;

    for (int i = 0; i < account->group_count; i++)
        is_in_group |= account->groups[i] == file->st_gid;

    int shift = account->uid == file->st_uid ? 6 : is_in_group ? 3 : 0;
    return account->overrides_modes || ((int)(file->st_mode >> shift) & wish) == wish;
}

static const char *digits(unsigned id)
{
    static char text[16];

    snprintf(text, sizeof(text), "%u", id);
    return text;
}

const char *account_user_name(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);

    return user ? user->pw_name : digits(uid);
}

const char *account_group_name(gid_t gid)
{
    const struct group *group = getgrgid(gid);

    return group ? group->gr_name : digits(gid);
}
