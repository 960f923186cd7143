/* Paths, as text. Each `char *` is from malloc(), and NULL without memory. */
#pragma once

#include <stdbool.h>

#include "base/vector.h"

/* FOLDER/NAME, or NAME in ".". */
char *path_join(const char *folder, const char *name);
char *path_folder(const char *path);
/* What follows the last slash. */
const char *path_name(const char *path);

/* Where downloads are kept. */
const char *path_of_scratch(void);

typedef VECTOR(char *) paths;

/* Adds a copy. False without memory. */
bool paths_add(paths *list, const char *path);
void paths_clear(paths *list);
