#include "results.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "agent/lib/proxy.h"
#include "files.h"
#include "translate/scan.h"

#define DEFAULT_FOLDER ".ms_server_profiler"
#define SESSION_FILE "session.db"
#define SUMMARY_FILE "summary.json"
#define NAMESAKES_MAX 10000
#define AUTO_REPLY __attribute__((cleanup(reply_clear))) struct npuprof_reply

static const char *const tables[] = {
    "request_summary.csv",
    "batch_summary.csv",
    "service_summary.csv",
    "request.csv",
    "batch.csv",
    "kvcache.csv",
    NULL,
};

__attribute__((format(printf, 2, 3))) static bool fail(struct results *results, const char *format,
                                                       ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(results->problem, sizeof(results->problem), format, arguments);
    va_end(arguments);
    return false;
}

static void reply_clear(struct npuprof_reply *reply)
{
    free(reply->json);
    if (reply->session_fd >= 0)
        close(reply->session_fd);
}

static void reply_text(const struct npuprof_reply *reply, const char *outer, const char *inner,
                       char *text, size_t size)
{
    struct datum body;

    text[0] = '\0';
    if (scan_object(reply->json, strlen(reply->json), SYNTAX_JSON, &body))
        datum_copy(scan_field(scan_field(body, outer), inner), text, size);
}

/* `r` is what the call for the reply returned. */
static bool check_reply(struct results *results, int r, const struct npuprof_reply *reply)
{
    char message[600];

    if (r < 0)
        return fail(results,
                    "cannot reach npuprofd (%s); start it on the host, and mount its socket's "
                    "folder or set NPUPROF_SOCKET",
                    strerror(-r));
    if (reply->http_status == 200)
        return true;
    reply_text(reply, "error", "message", message, sizeof(message));
    return fail(results, "npuprofd says: %s", message);
}

static bool prepare_parent(struct results *results, const char *given)
{
    char path[PATH_MAX];

    if (given[0])
        snprintf(path, sizeof(path), "%s", given);
    else
        snprintf(path, sizeof(path), "%s/" DEFAULT_FOLDER, getenv("HOME") ?: ".");

    int r = folder_make(path);
    if (r >= 0 && (!realpath(path, results->parent) || access(results->parent, W_OK | X_OK) < 0))
        r = -errno;
    return r >= 0 || fail(results, "cannot write to prof_dir %s: %s", path, strerror(-r));
}

static char *put_number(char *out, const char *name, uint32_t number)
{
    return number ? out + sprintf(out, ",\"%s\":%u", name, number) : out;
}

bool results_open_window(struct results *results, const struct config *config)
{
    AUTO_REPLY reply = { .session_fd = -1 };
    char parameters[256], *out = parameters, id[64];
    time_t now = time(NULL);
    struct tm local;

    out += sprintf(out, "{\"worker_spans\":%s", config->wants_worker_spans ? "true" : "false");
    out = put_number(out, "duration", config->time_limit_s);
    out = put_number(out, "num_steps", config->steps);
    out = put_number(out, "sample_hz", config->sample_hz);
    if (config->host_usage_hz >= 0)
        out += sprintf(out, ",\"host_usage_hz\":%d", config->host_usage_hz);
    if (config->npu_memory_hz >= 0)
        out += sprintf(out, ",\"npu_memory_hz\":%d", config->npu_memory_hz);
    stpcpy(out, "}");
    if (!prepare_parent(results, config->folder) ||
        !check_reply(results, npuprof_window_open(parameters, &reply), &reply))
        return false;

    strftime(results->name, sizeof(results->name), "%m%d-%H%M", localtime_r(&now, &local));
    reply_text(&reply, "session", "id", id, sizeof(id));
    report("recording session %s", id);
    return true;
}

static int copy_file(int from, int to)
{
    char buffer[FILE_SIZE_MAX];
    off_t offset = 0;

    for (ssize_t size; (size = pread(from, buffer, sizeof(buffer), offset)); offset += size) {
        int r = size < 0 ? -errno : file_write(to, buffer, size);

        if (r < 0)
            return r;
    }
    return 0;
}

/* The reply's file, or else its text. */
static bool save(struct results *results, int folder, const char *name,
                 const struct npuprof_reply *reply, bool is_text)
{
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int r = fd < 0    ? -errno
            : is_text ? file_write(fd, reply->json, strlen(reply->json))
                      : copy_file(reply->session_fd, fd);

    if (fd >= 0 && close(fd) < 0 && r >= 0)
        r = -errno;
    return r >= 0 ||
           fail(results, "cannot write %s in %s: %s", name, results->parent, strerror(-r));
}

static bool save_table(struct results *results, int folder, const char *id, const char *name)
{
    AUTO_REPLY reply = { .session_fd = -1 };
    char parameters[256];

    snprintf(parameters, sizeof(parameters), "{\"session\":\"%s\",\"table\":\"%s\"}", id, name);
    return check_reply(results, proxy_fetch_table(parameters, &reply), &reply) &&
           save(results, folder, name, &reply, false);
}

static bool fill(struct results *results, int folder, const char *id,
                 const struct npuprof_reply *reply)
{
    bool is_whole = save(results, folder, SESSION_FILE, reply, false) &&
                    save(results, folder, SUMMARY_FILE, reply, true);

    for (const char *const *table = tables; is_whole && *table; table++)
        is_whole = save_table(results, folder, id, *table);
    return is_whole;
}

static void empty(int folder)
{
    unlinkat(folder, SESSION_FILE, 0);
    unlinkat(folder, SUMMARY_FILE, 0);
    for (const char *const *table = tables; *table; table++)
        unlinkat(folder, *table, 0);
}

/* A second window of the same minute gets MMDD-HHMM-2. */
static bool publish(struct results *results, int parent, const char *draft)
{
    for (int number = 1; number <= NAMESAKES_MAX; number++) {
        char name[32];

        snprintf(name, sizeof(name), number == 1 ? "%s" : "%s-%d", results->name, number);
        if (renameat(parent, draft, parent, name) == 0) {
            report("the results are in %s/%s", results->parent, name);
            return true;
        }
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            break;
    }
    return fail(results, "cannot name a folder in %s: %m", results->parent);
}

/* The folder appears whole or not at all. */
static bool leave_folder(struct results *results, int parent, const char *id,
                         const struct npuprof_reply *reply)
{
    char draft[80];

    snprintf(draft, sizeof(draft), ".%s", id);
    if (mkdirat(parent, draft, 0777) < 0)
        return fail(results, "cannot write in %s: %m", results->parent);

    int folder = openat(parent, draft, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool is_done = fill(results, folder, id, reply) && publish(results, parent, draft);
    if (!is_done) {
        empty(folder);
        unlinkat(parent, draft, AT_REMOVEDIR);
    }
    close(folder);
    return is_done;
}

bool results_close_window(struct results *results)
{
    AUTO_REPLY reply = { .session_fd = -1 };
    char id[64];

    if (!check_reply(results, npuprof_window_close(&reply), &reply))
        return false;
    reply_text(&reply, "session", "id", id, sizeof(id));
    folder_make(results->parent); /* it may have been cleared away meanwhile */

    int parent = open(results->parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool is_done = parent < 0             ? fail(results, "cannot open %s: %m", results->parent)
                   : reply.session_fd < 0 ? fail(results, "npuprofd handed over no session file")
                                          : leave_folder(results, parent, id, &reply);
    size_t used = strlen(results->problem);
    if (!is_done)
        snprintf(results->problem + used, sizeof(results->problem) - used,
                 "; on the host, try: npuprof export %s", id);
    if (parent >= 0)
        close(parent);
    return is_done;
}
