/* Whose code a Python file is, by the folders that the agents named. */
#pragma once

#include "analysis/stacks/calls.h"

#define OWNERS_FOLDERS_MAX 256

extern const char *const owner_names[];

struct known_folder {
    char *path;          /* ends with a slash */
    size_t module_start; /* in the paths of its files */
    enum owner owner;
};

/* All zeroes knows of no folder. */
struct owners {
    VECTOR(struct known_folder) folders;
};

int owners_load(struct owners *owners, struct session *session, struct error *error);
void owners_clear(struct owners *owners);

/* Sets the function's `name`, `module` and `owner`. */
void owners_assign(const struct owners *owners, struct function *function);
