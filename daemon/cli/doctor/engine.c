#include "cli/doctor/engine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "base/text.h"
#include "proto/clock.h"

#define START_TIME_FIELD 22
#define SEARCHED_BYTES_MAX (16 << 20)

static const struct engine_kind kinds[] = {
    { "vLLM",
      { "vllm serve", "vllm.entrypoints.cli.main serve", "vllm.entrypoints.openai.api_server",
        "vllm.entrypoints.api_server" },
      { "VLLM::APIServer", "VLLM::EngineCore", "VLLM::Worker" },
      "VLLM_PLUGINS" },
    { "SGLang",
      { "sglang serve", "sglang.launch_server" },
      { "sglang::scheduler" },
      "SGLANG_PLUGINS" },
    { "MindIE", { "mindieservice_daemon", "mindie_llm_server" } },
};

static const char *next_word(const char *word, const char *end)
{
    return word < end ? word + strlen(word) + 1 : word;
}

static bool is_python(const char *program)
{
    return text_after(basename(program), "python");
}

/* The program or module, and the word after it: "vllm serve". */
static void name_command(const char *words, const char *end, char *name, size_t size)
{
    const char *word = words;

    if (is_python(word))
        for (word = next_word(word, end); word < end && word[0] == '-'; word = next_word(word, end))
            if (text_equal(word, "-X") || text_equal(word, "-W"))
                word = next_word(word, end);

    const char *verb = next_word(word, end);
    snprintf(name, size, "%.64s %.16s ", word < end ? basename(word) : "", verb < end ? verb : "");
}

static const struct engine_kind *kind_of(pid_t pid, bool *ret_is_retitled)
{
    size_t size;
    AUTO_FREE char *words = proc_read(pid, "cmdline", &size);
    char name[128];

    if (!words)
        return NULL;
    name_command(words, words + size, name, sizeof(name));
    for (const struct engine_kind *kind = kinds; kind < kinds + LENGTH(kinds); kind++) {
        for (const char *const *command = kind->commands; *command; command++)
            if (text_after(name, *command) && name[strlen(*command)] == ' ')
                return kind;
        for (const char *const *title = kind->titles; *title; title++)
            if ((*ret_is_retitled = text_after(words, *title)))
                return kind;
    }
    return NULL;
}

const struct engine_kind *engine_recognize(pid_t pid)
{
    bool is_retitled;
    const struct engine_kind *kind = kind_of(pid, &is_retitled);

    for (pid_t above = kind ? proc_parent_of(pid) : 0; above > 0; above = proc_parent_of(above))
        if (kind_of(above, &is_retitled) == kind)
            return NULL;
    return kind;
}

pid_t engine_topmost(pid_t pid)
{
    for (pid_t above = pid; above > 0; above = proc_parent_of(above))
        if (engine_recognize(above))
            return above;
    return pid;
}

/* Rounded up to the kernel's next tick. */
static int64_t start_time(pid_t pid)
{
    AUTO_FREE char *line = proc_read(pid, "stat", NULL);
    const char *at = line ? strrchr(line, ')') : NULL;

    for (int field = 2; at && field < START_TIME_FIELD; field++)
        at = strchr(at + 1, ' ');

    int64_t ticks = at ? strtoll(at, NULL, 10) + 1 : 0;
    return clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) +
           ticks * (NS_PER_S / sysconf(_SC_CLK_TCK));
}

static int open_folder(pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return open(path, O_PATH | O_CLOEXEC);
}

/* A title is written over the environment. The script that embeds the engine has the same one. */
static void read_environment(struct engine *engine)
{
    bool is_retitled = false;
    pid_t pid = engine->pid;

    kind_of(pid, &is_retitled);
    if (is_retitled) {
        AUTO_FREE char *words = proc_read(pid = proc_parent_of(pid), "cmdline", NULL);

        if (!words || !is_python(words))
            return;
    }
    engine->environment = proc_read(pid, "environ", &engine->environment_size);
}

struct container engine_container(pid_t pid)
{
    struct container its = container_of(pid), ours = container_of(getpid());

    return text_equal(its.id, ours.id) ? (struct container){ 0 } : its;
}

int engine_open(struct engine *engine, const struct engine_kind *kind, pid_t pid)
{
    *engine = (struct engine){ kind, pid, engine_container(pid), .root = -1, .cwd = -1 };
    if (!credentials_of_process(&engine->credentials, pid) ||
        !(engine->maps = proc_read(pid, "maps", NULL)) ||
        (engine->root = open_folder(pid, "root")) < 0 ||
        (engine->cwd = open_folder(pid, "cwd")) < 0)
        return errno ? -errno : -ESRCH;
    engine->started_unix_ns = start_time(pid);
    read_environment(engine);
    return 0;
}

void engine_close(struct engine *engine)
{
    closep(&engine->root);
    closep(&engine->cwd);
    free(engine->maps);
    free(engine->environment);
}

const char *engine_variable(const struct engine *engine, const char *name)
{
    if (!engine->environment)
        return NULL;

    const char *end = engine->environment + engine->environment_size;
    for (const char *word = engine->environment; word < end; word = next_word(word, end))
        if (text_after(word, name) && word[strlen(name)] == '=')
            return word + strlen(name) + 1;
    return NULL;
}

/* O_PATH opens nothing: the engine may have pointed the path at a device. */
static int locate(const struct engine *engine, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };

    if (path[0] != '/')
        return openat(engine->cwd, path, O_PATH | O_CLOEXEC);

    int fd = (int)syscall(SYS_openat2, engine->root, path, &how, sizeof(how));
    if (fd < 0 && (errno == ENOSYS || errno == EPERM)) /* absolute links then lead to our root */
        return openat(engine->root, path + strspn(path, "/"), O_PATH | O_CLOEXEC);
    return fd;
}

bool engine_stat(const struct engine *engine, const char *path, struct stat *ret)
{
    AUTO_CLOSE int fd = locate(engine, path);

    return fd >= 0 && fstat(fd, ret) == 0;
}

bool engine_file_has(const struct engine *engine, const char *path, const char *text)
{
    AUTO_CLOSE int place = locate(engine, path);
    struct stat status;
    char link[64];

    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size ||
        status.st_size > SEARCHED_BYTES_MAX)
        return false;
    snprintf(link, sizeof(link), "/proc/self/fd/%d", place);

    AUTO_FCLOSE FILE *file = fopen(link, "re");
    AUTO_FREE char *bytes = malloc(status.st_size);
    return file && bytes &&
           memmem(bytes, fread(bytes, 1, status.st_size, file), text, strlen(text));
}
