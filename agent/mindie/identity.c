#include "identity.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/npuprof.h"
#include "files.h"
#include "model.h"
#include "proto/arena.h"
#include "proto/redact.h"
#include "translate/scan.h"

#define SERVER_COMM "mindieservice_d\n" /* as the kernel shortens it */
#define COMMAND_LINE_MAX 8192

static const char *const settings[] = {
    "backendType",      "cacheBlockSize",      "enableSplit",  "inferMode",
    "maxBatchSize",     "maxInputTokenLen",    "maxIterTimes", "maxPreemptCount",
    "maxPrefillTokens", "maxPrefillBatchSize", "maxSeqLen",    "maxQueueDelayMicroseconds",
    "npuMemSize",       "supportSelectBatch",  "worldSize",    NULL,
};

static ssize_t read_proc(pid_t pid, const char *name, char *buffer, size_t size)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return file_read(path, buffer, size);
}

/* The word after `option` on a process's command line. */
static bool find_option(pid_t pid, const char *option, char *value, size_t value_size)
{
    char words[COMMAND_LINE_MAX];
    ssize_t size = read_proc(pid, "cmdline", words, sizeof(words));

    for (const char *word = words, *next; word < words + size; word = next) {
        next = word + strlen(word) + 1;
        if (next < words + size && strcmp(word, option) == 0)
            return (size_t)snprintf(value, value_size, "%s", next) < value_size;
    }
    return false;
}

/* -1 if there is none. */
static int32_t own_number(const char *option)
{
    char digits[10];

    return find_option(getpid(), option, digits, sizeof(digits)) ? strtol(digits, NULL, 10) : -1;
}

static bool is_named_server(pid_t pid)
{
    char name[32];

    return read_proc(pid, "comm", name, sizeof(name)) > 0 && strcmp(name, SERVER_COMM) == 0;
}

static bool has_loaded_profiler(pid_t pid)
{
    char line[PATH_MAX];
    bool is_found = false;

    snprintf(line, sizeof(line), "/proc/%d/maps", pid);

    FILE *maps = fopen(line, "re");
    if (!maps)
        return false;
    while (!is_found && fgets(line, sizeof(line), maps))
        is_found = strstr(line, "/libms_service_profiler.so");
    fclose(maps);
    return is_found;
}

/* MindIE 3 tells its workers; for any other, the parent's looks must do. */
static pid_t find_server(bool is_forked)
{
    pid_t told = own_number("--parent_pid"), parent = getppid();

    if (told > 0)
        return told;
    if (!is_forked && is_named_server(getpid()))
        return getpid();
    return is_named_server(parent) || has_loaded_profiler(parent) ? parent : getpid();
}

static ssize_t read_below(const char *folder, const char *name, char *text)
{
    char path[2 * PATH_MAX];

    if (!folder || !folder[0])
        return -1;
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    return file_read(path, text, FILE_SIZE_MAX);
}

/* Where MindIE itself looks, in its order. */
static ssize_t read_configuration(pid_t server, char *text)
{
    char given[PATH_MAX] = "", folder[PATH_MAX] = "", link[64];

    if (!find_option(server, "--config-file", given, sizeof(given)))
        snprintf(given, sizeof(given), "%s", getenv("MIES_CONFIG_JSON_PATH") ?: "");
    snprintf(link, sizeof(link), "/proc/%d/cwd", server);
    if (given[0])
        return read_below(given[0] == '/' ? "/" : link, given, text);

    snprintf(link, sizeof(link), "/proc/%d/exe", server);
    if (readlink(link, folder, sizeof(folder) - 1) > 0 && strrchr(folder, '/'))
        *strrchr(folder, '/') = '\0';

    ssize_t size = read_below(getenv("MINDIE_LLM_HOME_PATH"), "conf/config.json", text);
    size = size >= 0 ? size : read_below(getenv("MIES_INSTALL_PATH"), "conf/config.json", text);
    return size >= 0 ? size : read_below(folder, "../conf/config.json", text);
}

/* The first of that name, at any depth. */
static struct datum search(struct datum within, const char *name)
{
    struct datum key, item, found = { DATUM_NONE };

    while (!found.kind && scan_next(&within, &key, &item))
        found = datum_is(key, name) ? item : search(item, name);
    return found;
}

static void describe_settings(struct datum configuration)
{
    char key[64], value[128];

    for (const char *const *name = settings; *name; name++) {
        snprintf(key, sizeof(key), "setting.%s", *name);
        datum_copy(search(configuration, *name), value, sizeof(value));
        npuprof_describe(key, value);
    }

    struct datum models = search(configuration, "ModelConfig"), unnamed, first;
    if (scan_next(&models, &unnamed, &first))
        model_describe(first, datum_is(search(configuration, "multiNodesInferEnabled"), "true"));

    const char *is_async = getenv("MINDIE_ASYNC_SCHEDULING_ENABLE");
    if (is_async)
        npuprof_describe("setting.MINDIE_ASYNC_SCHEDULING_ENABLE", is_async);
}

static void learn_from_configuration(struct identity *identity, pid_t server)
{
    char *text = malloc(FILE_SIZE_MAX);
    ssize_t size = text ? read_configuration(server, text) : -1;
    struct datum configuration;
    char name[CATALOG_VALUE_MAX];

    if (size > 0 && scan_object(text, size, SYNTAX_JSON, &configuration)) {
        datum_copy(search(configuration, "modelName"), name, sizeof(name));
        redact(identity->instance, sizeof(identity->instance), name); /* before it is cut */
        if (!identity->is_worker)
            describe_settings(configuration);
    }
    free(text);
}

void identity_find(struct identity *ret, bool is_forked)
{
    pid_t server = find_server(is_forked);
    struct stat namespace = { 0 };
    char world_size[16];

    *ret = (struct identity){ .is_worker = server != getpid() };
    ret->rank = own_number("--global_rank");
    if (ret->rank < 0)
        ret->rank = own_number("--local_rank");
    if (find_option(getpid(), "--global_world_size", world_size, sizeof(world_size)) ||
        find_option(getpid(), "--local_world_size", world_size, sizeof(world_size)))
        npuprof_describe("world_size", world_size);

    /* Two containers may well give their servers the same pid. */
    stat("/proc/self/ns/pid", &namespace);
    snprintf(ret->instance_id, sizeof(ret->instance_id), "%ju-%d", (uintmax_t) namespace.st_ino,
             server);
    learn_from_configuration(ret, server);
    if (!ret->instance[0])
        snprintf(ret->instance, sizeof(ret->instance), "mindie");
}
