#include "cli/doctor/causes.h"

#include "base/proc.h"
#include "base/text.h"
#include "cli/doctor/remedies.h"
#include "proto/clock.h"
#include "proto/control.h"
#include "proto/plugin_list.h"

/* Where docs/operating.md mounts things. */
#define INNER_PACKAGE "/opt/npuprof"
#define INNER_DROP_IN "/opt/npuprof/mindie"
#define INNER_SOCKET_FOLDER "/run/npuprof"

#define DROP_IN "libms_service_profiler.so"
#define USUAL_CANN_HOME "/usr/local/Ascend/ascend-toolkit/latest"

/* What the causes are told from. Paths are the engine's. */
struct signs {
    struct exam *exam;
    const struct engine *engine;
    const struct container *container; /* NULL on the host */
    bool has_plugin, has_agent;        /* the first is imported; the second is started */
    const char *package;               /* the folder that has it, or NULL */
    const char *cann_home, *socket;
    bool has_drop_in, reaches_socket;
};

struct cause {
    const char *what, *remedy; /* both NULL if it does not hold */
};

#define DOES_NOT_HOLD ((struct cause){ 0 })
#define TEXT(...) exam_text(signs->exam, __VA_ARGS__)
#define QUOTE(word) exam_quote(signs->exam, word)

static bool exists(const struct signs *signs, const char *folder, const char *name)
{
    return engine_stat(signs->engine, TEXT("%s/%s", folder, name), &(struct stat){ 0 });
}

static bool is_same_file(const struct signs *signs, const char *its_path, const char *our_path)
{
    struct stat its, ours;

    return engine_stat(signs->engine, its_path, &its) && stat(our_path, &ours) == 0 &&
           its.st_dev == ours.st_dev && its.st_ino == ours.st_ino;
}

static bool is_newer_than_engine(const struct signs *signs, const char *path)
{
    struct stat file;

    return engine_stat(signs->engine, path, &file) &&
           file.st_ctim.tv_sec * NS_PER_S + file.st_ctim.tv_nsec > signs->engine->started_unix_ns;
}

static bool is_denied(const struct signs *signs, const char *path, int wish)
{
    struct stat file;

    return engine_stat(signs->engine, path, &file) &&
           !credentials_may(&signs->engine->credentials, &file, wish);
}

/* A folder on the way to `path` that the engine may not enter, or NULL. */
static const char *closed_folder(const struct signs *signs, const char *path)
{
    while (strlen(path = exam_folder_of(signs->exam, path)) > 1)
        if (is_denied(signs, path, X_OK))
            return path;
    return NULL;
}

/* The first folder of its PYTHONPATH that has `name`, or NULL. */
static const char *search_path(const struct signs *signs, const char *name)
{
    const char *at = engine_variable(signs->engine, "PYTHONPATH") ?: "";

    for (size_t size; *at; at += size + (at[size] == ':')) {
        size = strcspn(at, ":");

        const char *folder = TEXT("%s%.*s", *at == '/' ? "" : "./", (int)size, at);
        if (exists(signs, folder, name))
            return folder;
    }
    return NULL;
}

/* Where pip would have put the package: beside the modules that the engine has loaded. */
static const char *search_site(const struct signs *signs)
{
    const char *maps = signs->engine->maps, *tried = "";

    for (const char *end = maps; (end = strstr(end, "-packages/")); end++) {
        const char *line = memrchr(maps, '\n', end - maps) ?: maps;
        const char *start = memchr(line, '/', end - line);

        if (!start || (tried[0] && text_after(start, tried)))
            continue;
        tried = TEXT("%.*s-packages", (int)(end - start), start);
        if (exists(signs, tried, "npuprof/__init__.py"))
            return tried;
    }
    return NULL;
}

static const char *remedy_variable(const struct signs *signs, const char *assignment)
{
    return TEXT("export %s  # where the engine is started; then restart it", assignment);
}

static const char *remedy_python_path(const struct signs *signs, const char *folder)
{
    return remedy_variable(signs,
                           TEXT("PYTHONPATH=%s\"${PYTHONPATH:+:$PYTHONPATH}\"", QUOTE(folder)));
}

static const char *mount_option(const struct signs *signs, const char *ours, const char *its)
{
    return TEXT("-v %s", QUOTE(TEXT("%s:%s", ours, its)));
}

static struct cause package_is_missing(const struct signs *signs)
{
    const char *ours = TEXT("%s/python", signs->exam->libdir);

    if (signs->package || !signs->engine->environment)
        return DOES_NOT_HOLD;
    if (!signs->container || exists(signs, INNER_PACKAGE, "npuprof/__init__.py"))
        return (struct cause){ "the npuprof package is not on its PYTHONPATH",
                               remedy_python_path(signs, signs->container ? INNER_PACKAGE : ours) };

    const char *options =
        TEXT("%s -e PYTHONPATH=" INNER_PACKAGE, mount_option(signs, ours, INNER_PACKAGE ":ro"));
    const char *what = "the npuprof package is not mounted in its container and on its PYTHONPATH";
    return (struct cause){ what, remedy_recreate(signs->exam, signs->container, options) };
}

static struct cause package_is_unreadable(const struct signs *signs)
{
    if (!signs->package)
        return DOES_NOT_HOLD;

    const char *file = TEXT("%s/npuprof/__init__.py", signs->package);
    const char *closed = closed_folder(signs, signs->package), *sudo = signs->exam->sudo;
    const char *outside = signs->container ? TEXT("%s/python", signs->exam->libdir)
                          : signs->package[0] == '/'
                              ? signs->package
                              : TEXT("/proc/%d/cwd/%s", signs->engine->pid, signs->package);

    if (closed) {
        const char *command = TEXT("chmod a+x %s", QUOTE(closed));

        return (struct cause){ TEXT("its user may not enter %s", closed),
                               signs->container
                                   ? remedy_run_inside(signs->exam, signs->container, command)
                                   : TEXT("%s%s", sudo, command) };
    }
    if (closed_folder(signs, file) || is_denied(signs, file, R_OK))
        return (struct cause){ TEXT("its user may not read the package in %s", signs->package),
                               TEXT("%schmod -R a+rX %s", sudo, QUOTE(outside)) };
    return DOES_NOT_HOLD;
}

static struct cause plugin_is_excluded(const struct signs *signs)
{
    const char *name = signs->engine->kind->allow_list;

    if (plugin_list_admits(name, engine_variable(signs->engine, name)))
        return DOES_NOT_HOLD;
    return (struct cause){ TEXT("%s is set and does not list npuprof", name),
                           remedy_variable(signs,
                                           TEXT("%s=\"${%s:+$%s,}npuprof\"", name, name, name)) };
}

static struct cause startup_is_hidden(const struct signs *signs)
{
    const char *first = search_path(signs, "sitecustomize.py");

    if (!text_equal(signs->engine->kind->name, "SGLang") || !signs->package || !first ||
        engine_file_has(signs->engine, TEXT("%s/sitecustomize.py", first), "npuprof"))
        return DOES_NOT_HOLD;
    return (struct cause){ "another sitecustomize.py comes first on its PYTHONPATH, and SGLang "
                           "before 0.5.11 needs npuprof's",
                           remedy_python_path(signs, signs->package) };
}

static struct cause started_before_install(const struct signs *signs)
{
    const char *path = signs->package       ? TEXT("%s/npuprof/__init__.py", signs->package)
                       : signs->has_drop_in ? TEXT("%s/lib64", signs->cann_home)
                                            : NULL;

    if (!path || !is_newer_than_engine(signs, path))
        return DOES_NOT_HOLD;
    return (struct cause){ "it started before npuprof was installed for it",
                           remedy_restart_engine(signs->exam, signs->engine->pid) };
}

static struct cause drop_in_is_missing(const struct signs *signs)
{
    const char *ours = TEXT("%s/mindie", signs->exam->libdir), *home = QUOTE(signs->cann_home);
    const char *what = TEXT("npuprof's drop-in is not linked in %s/lib64", signs->cann_home);

    if (signs->has_drop_in)
        return DOES_NOT_HOLD;
    if (!signs->container)
        return (struct cause){ what,
                               TEXT("%s%s/link-drop-in %s", signs->exam->sudo, QUOTE(ours), home) };
    if (exists(signs, INNER_DROP_IN, "link-drop-in"))
        return (struct cause){ what,
                               remedy_run_inside(signs->exam, signs->container,
                                                 TEXT(INNER_DROP_IN "/link-drop-in %s", home)) };
    return (struct cause){ "npuprof's drop-in is not mounted in its container",
                           remedy_recreate(signs->exam, signs->container,
                                           mount_option(signs, ours, INNER_DROP_IN ":ro")) };
}

static struct cause socket_is_elsewhere(const struct signs *signs)
{
    const char *ours = signs->exam->socket, *name = basename(ours);
    struct stat its;

    if (signs->reaches_socket || !signs->engine->environment)
        return DOES_NOT_HOLD;
    if (!signs->container)
        return (struct cause){ TEXT("it looks for the daemon at %s, and not at %s", signs->socket,
                                    ours),
                               remedy_variable(signs, TEXT("NPUPROF_SOCKET=%s", QUOTE(ours))) };

    const char *inner = TEXT(INNER_SOCKET_FOLDER "/%s", name);
    const char *options =
        mount_option(signs, exam_folder_of(signs->exam, ours), INNER_SOCKET_FOLDER);
    if (!text_equal(signs->socket, inner))
        options = TEXT("%s -e NPUPROF_SOCKET=%s", options, QUOTE(inner));
    return (struct cause){ engine_stat(signs->engine, signs->socket, &its) && S_ISSOCK(its.st_mode)
                               ? TEXT("its %s is not this daemon's socket; mount the folder, since "
                                      "a restart makes a new socket",
                                      signs->socket)
                               : TEXT("the daemon's socket is not mounted in its container at %s",
                                      signs->socket),
                           remedy_recreate(signs->exam, signs->container, options) };
}

static struct cause socket_is_forbidden(const struct signs *signs)
{
    const char *ours = signs->exam->socket, *sudo = signs->exam->sudo;
    const char *closed = closed_folder(signs, signs->socket);
    uid_t uid = signs->engine->credentials.uid;
    struct stat file;

    if (!signs->reaches_socket || stat(ours, &file) < 0)
        return DOES_NOT_HOLD;
    if (closed)
        return (struct cause){ TEXT("its user, %u, may not enter %s", uid, closed),
                               TEXT("%schmod a+x %s", sudo,
                                    QUOTE(signs->container ? exam_folder_of(signs->exam, ours)
                                                           : closed)) };
    if (credentials_may(&signs->engine->credentials, &file, W_OK))
        return DOES_NOT_HOLD;

    const char *what =
        TEXT("its user, %u, may not connect to the socket; see socket_mode and socket_group", uid);
    if (!(file.st_mode & S_IWGRP))
        return (struct cause){ what, TEXT("%schmod a+rw %s  # until the daemon restarts", sudo,
                                          QUOTE(ours)) };
    return (struct cause){ what, signs->container
                                     ? remedy_recreate(signs->exam, signs->container,
                                                       TEXT("--group-add %u", file.st_gid))
                                     : remedy_join_group(signs->exam, uid, file.st_gid) };
}

/* The daemon tells of its last refusal only, and an agent that was refused keeps trying. */
static struct cause agent_is_refused(const struct signs *signs)
{
    const json_t *warnings = json_object_get(signs->exam->input->status, "warnings");

    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i)) ?: "";
        const char *pid = text_after(warning, "the agent in pid ");

        if (pid && proc_descends_from((pid_t)strtol(pid, NULL, 10), signs->engine->pid))
            return (struct cause){ warning, strstr(warning, "max_agents")
                                                ? remedy_edit_config(signs->exam)
                                                : remedy_restart_daemon(signs->exam) };
    }
    return DOES_NOT_HOLD;
}

/* How far the engine has come. A row with no stages holds at any. */
enum stage {
    BEFORE_IMPORT = 1 << 0,  /* of the package */
    AFTER_IMPORT = 1 << 1,   /* which in SGLang happens even if the plug-in is excluded */
    BEFORE_DROP_IN = 1 << 2, /* in MindIE */
    AGENT_STARTED = 1 << 3,
};

static const struct row {
    struct cause (*find)(const struct signs *signs);
    unsigned stages;
} rows[] = {
    { package_is_missing, BEFORE_IMPORT },
    { package_is_unreadable, BEFORE_IMPORT },
    { plugin_is_excluded, BEFORE_IMPORT | AFTER_IMPORT },
    { startup_is_hidden, BEFORE_IMPORT },
    { drop_in_is_missing, BEFORE_DROP_IN },
    { started_before_install, BEFORE_IMPORT | BEFORE_DROP_IN },
    { socket_is_elsewhere },
    { socket_is_forbidden },
    { agent_is_refused },
};

/* While the daemon is down there is no socket, and only its folder can be compared. */
static bool reaches_socket(const struct signs *signs)
{
    const char *its = signs->socket, *ours = signs->exam->socket;

    if (!signs->container && text_equal(its, ours))
        return true;
    return is_same_file(signs, its, ours) || (text_equal(basename(its), basename(ours)) &&
                                              is_same_file(signs, exam_folder_of(signs->exam, its),
                                                           exam_folder_of(signs->exam, ours)));
}

static const char *variable_or(const struct engine *engine, const char *name, const char *fallback)
{
    const char *value = engine_variable(engine, name);

    return value && value[0] ? value : fallback;
}

static void read_signs(struct signs *signs)
{
    const struct engine *engine = signs->engine;
    bool has_our_root = is_same_file(signs, "/", "/");

    signs->container = engine->container.id[0] && !has_our_root ? &engine->container : NULL;
    signs->has_plugin = strstr(engine->maps, "/npuprof/_agent.");
    signs->has_agent = strstr(engine->maps, "/memfd:npuprof");
    signs->socket = variable_or(engine, "NPUPROF_SOCKET", CONTROL_DEFAULT_SOCKET);
    signs->reaches_socket = reaches_socket(signs);
    if (engine->kind->allow_list) {
        signs->package = search_path(signs, "npuprof/__init__.py") ?: search_site(signs);
        return;
    }
    signs->cann_home = variable_or(engine, "ASCEND_HOME_PATH", USUAL_CANN_HOME);
    signs->has_drop_in =
        engine_file_has(engine, TEXT("%s/lib64/" DROP_IN, signs->cann_home), "NPUPROF_SOCKET");
}

static enum stage stage_of(const struct signs *signs)
{
    if (signs->has_agent)
        return AGENT_STARTED;
    if (!signs->engine->kind->allow_list)
        return BEFORE_DROP_IN;
    return signs->has_plugin ? AFTER_IMPORT : BEFORE_IMPORT;
}

static void conclude_without_cause(const struct signs *signs, const char *label)
{
    const char *again = TEXT("npuprof doctor %d", signs->engine->pid);

    if (signs->has_agent && !signs->exam->input->status)
        conclude(signs->exam, CHECK_OK, NULL, "%s has an agent, which needs only the daemon",
                 label);
    else if (signs->has_agent)
        conclude(signs->exam, CHECK_UNKNOWN, again,
                 "%s has an agent that is not connected, and nothing seems to be in its way; is "
                 "the process stopped, or does SELinux deny it the socket?",
                 label);
    else
        conclude(signs->exam, CHECK_UNKNOWN, again,
                 "%s has no agent yet, and nothing seems to be in its way; if it has finished "
                 "starting, search its log for npuprof",
                 label);
}

void causes_explain(struct exam *exam, const struct engine *engine, const char *label)
{
    struct signs signs = { exam, engine };
    bool is_explained = false;

    read_signs(&signs);
    for (const struct row *row = rows; row < rows + LENGTH(rows); row++) {
        struct cause cause =
            !row->stages || row->stages & stage_of(&signs) ? row->find(&signs) : DOES_NOT_HOLD;

        if (cause.what)
            conclude(exam, CHECK_FAILED, cause.remedy, "%s has no agent: %s", label, cause.what);
        is_explained |= cause.what != NULL;
    }
    if (!is_explained)
        conclude_without_cause(&signs, label);
}
