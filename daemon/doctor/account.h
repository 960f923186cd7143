/* What another user may do with a file, going by its mode. Access control lists are not read. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

#define ACCOUNT_GROUPS_MAX 256

struct account {
    uid_t uid;
    gid_t groups[ACCOUNT_GROUPS_MAX];
    int group_count;
    bool overrides_modes;
};

/* False if there is none. */
bool account_of_process(struct account *ret, pid_t pid);
bool account_of_user(struct account *ret, const char *name);

/* `wish` is of R_OK, W_OK and X_OK. */
bool account_may(const struct account *account, const struct stat *file, int wish);

/* A name, or else the number. It lasts until the next call. */
const char *account_user_name(uid_t uid);
const char *account_group_name(gid_t gid);
