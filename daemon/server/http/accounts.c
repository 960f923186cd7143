#include "server/http/accounts.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>

#include "base/text.h"
#include "import/operators/vendor.h"

/* The image sets this: a container's own accounts say nothing of the host's users. */
static const char *host_folder(void)
{
    return getenv("NPUPROF_ACCOUNTS_DIR");
}

static FILE *open_host_file(const char *name)
{
    AUTO_FREE char *path = text_format("%s/%s", host_folder(), name);

    return path ? fopen(path, "re") : NULL;
}

static const struct passwd *find_user(uid_t uid)
{
    if (!host_folder())
        return getpwuid(uid);

    AUTO_FCLOSE FILE *file = open_host_file("passwd");
    const struct passwd *user = NULL;
    while (file && (user = fgetpwent(file)) && user->pw_uid != uid)
        continue;
    return user;
}

static const struct group *find_group(const char *name)
{
    if (!host_folder())
        return getgrnam(name);

    AUTO_FCLOSE FILE *file = open_host_file("group");
    const struct group *group = NULL;
    while (file && (group = fgetgrent(file)) && !text_equal(group->gr_name, name))
        continue;
    return group;
}

/* A directory may leave a group's members out, and tell them only when asked about one user. */
static bool has_group_id(const struct passwd *user, gid_t gid)
{
    int count = NGROUPS_MAX;
    AUTO_FREE gid_t *gids = malloc(count * sizeof(*gids));

    if (!gids || getgrouplist(user->pw_name, user->pw_gid, gids, &count) < 0)
        return false;
    while (count--)
        if (gids[count] == gid)
            return true;
    return false;
}

static bool is_member(const struct passwd *user, const char *name)
{
    const struct group *group = find_group(name);

    if (!group)
        return false;
    for (char **member = group->gr_mem; *member; member++)
        if (text_equal(*member, user->pw_name))
            return true;
    return group->gr_gid == user->pw_gid || (!host_folder() && has_group_id(user, group->gr_gid));
}

static int refuse(const struct passwd *user, const json_t *groups, struct error *error)
{
    const char *first = json_string_value(json_array_get(groups, 0));
    AUTO_FREE char *quoted_user = shell_quote(user->pw_name), *quoted_group = shell_quote(first);
    char names[160] = "", creation[160] = "";

    if (!quoted_user || !quoted_group)
        return error_no_memory(error);
    for (size_t i = 0; i < json_array_size(groups); i++)
        text_append(names, sizeof(names), ", ", "%s", json_string_value(json_array_get(groups, i)));
    if (!find_group(first))
        snprintf(creation, sizeof(creation), "sudo groupadd -r %s && ", quoted_group);
    return error_set(error, -EPERM, "user_not_allowed",
                     "the user %s is in none of npuprofd's allow_groups (%s). This lets them in, "
                     "with no new login: %ssudo usermod -aG %s %s",
                     user->pw_name, names, creation, quoted_group, quoted_user);
}

int accounts_check_member(uid_t uid, const json_t *groups, struct error *error)
{
    if (!json_array_size(groups))
        return error_set(error, -EPERM, "user_not_allowed",
                         "npuprofd's allow_groups is empty, so it answers only root and its own "
                         "user; run the command with sudo");

    const struct passwd *user = find_user(uid);
    if (!user)
        return error_set(error, -EPERM, "user_not_allowed",
                         "npuprofd finds no account with the uid %u, so it is in none of "
                         "allow_groups; run the command with sudo, or give npuprofd a token_file",
                         uid);
    for (size_t i = 0; i < json_array_size(groups); i++)
        if (is_member(user, json_string_value(json_array_get(groups, i))))
            return 0;
    return refuse(user, groups, error);
}
