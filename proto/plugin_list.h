/*
 * How an engine reads the variable that limits its plug-ins. The doctor judges by it on the host,
 * where it examines a running engine, and in a container, where it examines a shell.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

/* `list` is the variable's value, or NULL. SGLang strips spaces, and takes an empty list for none.
 */
static inline bool plugin_list_admits(const char *variable, const char *list)
{
    static const char name[] = "npuprof";
    bool is_lenient = strcmp(variable, "SGLANG_PLUGINS") == 0;
    const char *spaces = is_lenient ? " \t" : "";

    for (const char *at = list; at; at = strchr(at, ',')) {
        at += *at == ',';

        const char *word = at + strspn(at, spaces);
        if (strncmp(word, name, strlen(name)) != 0)
            continue;

        const char *rest = word + strlen(name);
        if (strchr(",", rest[strspn(rest, spaces)]))
            return true;
    }
    return !list || (is_lenient && !list[0]);
}
