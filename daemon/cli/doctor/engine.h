/*
 * A running engine, seen from outside. Its arguments and environment hold secrets: they are
 * searched, and nothing but the paths that npuprof itself would use is ever shown.
 */
#pragma once

#include "base/container.h"
#include "base/vector.h"
#include "cli/doctor/credentials.h"

#define ENGINE_MARKS_MAX 4

struct engine_kind {
    const char *name;
    /* How its command starts, after any Python and folder; and the titles of its other processes */
    const char *commands[ENGINE_MARKS_MAX + 1], *titles[ENGINE_MARKS_MAX];
    const char *allow_list; /* the variable that lists its plug-ins; NULL if it takes a drop-in */
};

struct engine {
    const struct engine_kind *kind;
    pid_t pid;
    struct container container;
    struct credentials credentials;
    int64_t started_unix_ns;
    int root, cwd;
    char *maps;
    char *environment; /* as it was at the start; NULL if a new title has overwritten it */
    size_t environment_size;
};

/* NULL unless this is the topmost process of an engine. */
const struct engine_kind *engine_recognize(pid_t pid);

/* The topmost process of the engine that this one is part of, or else itself. */
pid_t engine_topmost(pid_t pid);

/* Empty if the process is on the host, or in the container that the doctor runs in. */
struct container engine_container(pid_t pid);

/* -EACCES or -EPERM if it is hidden from this user; then only `container` is known. */
int engine_open(struct engine *engine, const struct engine_kind *kind, pid_t pid);
void engine_close(struct engine *engine);

/* NULL if it is not set. */
const char *engine_variable(const struct engine *engine, const char *name);

/* These take a path as the engine would, among its own mounts. */
bool engine_stat(const struct engine *engine, const char *path, struct stat *ret);
bool engine_file_has(const struct engine *engine, const char *path, const char *text);
