/* Testers leave several files side by side. Any of them, or their folder, names the result. */
#pragma once

#include "base/error.h"

/* The file to begin with, from malloc(). It is `path` itself if there is no better one. */
int result_path_find(char **ret, const char *path, struct error *error);

/* The path of `name` in the folder of `path`. NULL if there is no such file. */
char *result_path_sibling(const char *path, const char *name);

/* `path` with `to` in place of its ending `from`. NULL if there is no such ending or file. */
char *result_path_renamed(const char *path, const char *from, const char *to);
