/* The session files at or below a path, known by their header and not by their name. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "cli/files/paths.h"

bool file_is_session(const char *path);

/* Sorted. Each begins with `root`. Finding none is an error. */
int find_sessions(paths *found, const char *root, struct error *error);
