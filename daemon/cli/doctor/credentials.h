/* What another user may do with a file, going by its mode. Access control lists are not read. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

#define CREDENTIALS_GROUPS_MAX 256

struct credentials {
    uid_t uid;
    gid_t groups[CREDENTIALS_GROUPS_MAX];
    int group_count;
    bool overrides_modes;
};

/* False if there is none. */
bool credentials_of_process(struct credentials *ret, pid_t pid);
bool credentials_of_user(struct credentials *ret, const char *name);

/* `wish` is of R_OK, W_OK and X_OK. */
bool credentials_may(const struct credentials *credentials, const struct stat *file, int wish);

/* A name, or else the number. It lasts until the next call. */
const char *credentials_user_name(uid_t uid);
const char *credentials_group_name(gid_t gid);
