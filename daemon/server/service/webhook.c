#include "server/service/webhook.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <sysexits.h>

#include "base/jobs.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/program.h"
#include "base/text.h"
#include "proto/clock.h"

#define MESSAGES_MAX 16
#define ATTEMPTS_MAX 4
#define BACKOFF 4 /* the pauses are 1, 4 and 16 s; less if the timeout is under a second */

struct message {
    struct job job;
    struct webhook *webhook;
    struct webhook_settings settings;
    char *body;
    struct alarm *retry;
    unsigned attempts;
    int64_t pause_ns;
    int status; /* of the last attempt: 0, EX_TEMPFAIL, or another for a failure that would repeat
                 */
    char reason[200];
    LIST_ENTRY(message) link;
};

struct webhook {
    sd_event *event;
    char *program;
    struct jobs *jobs;
    LIST_HEAD(, message) messages;
    unsigned count;
    struct webhook_tally tally;
};

static int write_order(const struct message *message)
{
    AUTO_CLOSE int fd = memfd_create("webhook", MFD_CLOEXEC);

    if (fd < 0 || dprintf(fd, "%s\n%s\n", message->settings.url, message->body) < 0 ||
        lseek(fd, 0, SEEK_SET) < 0)
        return -errno;
    return TAKE_FD(fd);
}

/* Returns its wait status. It ends itself at the deadline. */
static int run_program(const struct message *message, int order, int answer)
{
    char timeout_ms[24];
    char *arguments[] = { message->webhook->program, timeout_ms, NULL };
    sigset_t none;
    pid_t pid;
    int status;

    snprintf(timeout_ms, sizeof(timeout_ms), "%jd",
             (intmax_t)(message->settings.timeout_ns / NS_PER_MS));
    sigemptyset(&none);

    int cause = program_start(&(struct program){ arguments, .input = order, .output = answer },
                              &none, &pid);
    if (cause)
        return -cause;
    return waitpid(pid, &status, 0) < 0 ? -errno : status;
}

/* For what the program takes and gives, see cli/webhook/main.c. */
static void attempt(struct job *job)
{
    struct message *message = (struct message *)job;
    AUTO_CLOSE int answer = memfd_create("answer", MFD_CLOEXEC);
    AUTO_CLOSE int order = answer < 0 ? -errno : write_order(message);
    int status = order < 0 ? order : run_program(message, order, answer);
    char *reason = memset(message->reason, 0, sizeof(message->reason));
    size_t size = sizeof(message->reason) - 1;

    message->status = status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EX_TEMPFAIL;
    if (status < 0)
        snprintf(reason, size, "cannot run npuprof-webhook: %s", strerror(-status));
    else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        snprintf(reason, size, "no answer within webhook_timeout");
    else if (pread(answer, reason, size, 0) <= 0)
        snprintf(reason, size, "npuprof-webhook ended with wait status %d", status);
}

static void count_failure(struct webhook *webhook, unsigned attempts, const char *reason)
{
    webhook->tally.failed++;
    snprintf(webhook->tally.problem, sizeof(webhook->tally.problem),
             "the webhook's last alert was given up after %u attempt%s: %s", attempts,
             attempts == 1 ? "" : "s", reason);
    log_warning("%s", webhook->tally.problem);
}

static void finish(struct message *message)
{
    struct webhook *webhook = message->webhook;

    if (message->status) {
        count_failure(webhook, message->attempts, message->reason);
    } else {
        webhook->tally.sent++;
        webhook->tally.problem[0] = '\0';
    }
    LIST_REMOVE(message, link);
    webhook->count--;
    alarm_free(message->retry);
    free(message->body);
    free(message);
}

static void after_attempt(struct job *job)
{
    struct message *message = (struct message *)job;

    if (message->status != EX_TEMPFAIL || message->attempts == ATTEMPTS_MAX) {
        finish(message);
        return;
    }
    alarm_set(message->retry, message->pause_ns);
    message->pause_ns *= BACKOFF;
}

static void begin_attempt(void *context)
{
    struct message *message = context;

    message->attempts++;
    jobs_submit(message->webhook->jobs, &message->job);
}

void webhook_send(struct webhook *webhook, const struct webhook_settings *settings, char *body)
{
    bool has_room = webhook->count < MESSAGES_MAX;
    AUTO_FREE char *owned = body;
    AUTO_FREE struct message *message = body && has_room ? calloc(1, sizeof(*message)) : NULL;
    struct error ignored;

    if (!message || alarm_new(&message->retry, webhook->event, begin_attempt, message, &ignored)) {
        count_failure(webhook, 0, has_room ? "out of memory" : "too many are still waiting");
        return;
    }
    message->job = (struct job){ attempt, after_attempt };
    message->webhook = webhook;
    message->settings = *settings;
    message->body = TAKE(owned);
    message->pause_ns = MIN(settings->timeout_ns, NS_PER_S);
    LIST_INSERT_HEAD(&webhook->messages, message, link);
    webhook->count++;
    begin_attempt(TAKE(message));
}

const struct webhook_tally *webhook_tally(const struct webhook *webhook)
{
    return &webhook->tally;
}

int webhook_new(struct webhook **ret, sd_event *event, struct error *error)
{
    AUTO(webhook) webhook = calloc(1, sizeof(*webhook));
    char folder[PATH_MAX];
    int r = webhook ? program_private_folder(folder, error) : error_no_memory(error);

    r = r ?: jobs_new(&webhook->jobs, event, MESSAGES_MAX, error);
    if (r < 0)
        return r;
    webhook->event = event;
    webhook->program = text_format("%s/npuprof-webhook", folder);
    if (!webhook->program)
        return error_no_memory(error);

    *ret = TAKE(webhook);
    return 0;
}

void webhook_free(struct webhook *webhook)
{
    if (!webhook)
        return;
    jobs_free(webhook->jobs);
    for (struct message *message = LIST_FIRST(&webhook->messages), *next; message; message = next) {
        next = LIST_NEXT(message, link);
        finish(message);
    }
    free(webhook->program);
    free(webhook);
}
