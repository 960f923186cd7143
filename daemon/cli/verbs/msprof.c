/*
 * npuprof msprof. The vendor's collector exits 0 whatever happened, and may split a command at its
 * spaces. So it is given a script, which runs the command as it was typed and notes its pid
 * and its status.
 */
#include <ctype.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/files/msprof_folder.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/terminal.h"
#include "import/import.h"
#include "import/operators/vendor.h"
#include "proto/clock.h"

#define SCRIPT_NAME "npuprof-command.sh"
#define STATUS_NAME "npuprof-status"
#define PID_NAME "npuprof-pid"
#define POLL_NS (50 * NS_PER_MS)

static const char *const levels[] = { "Level0", "Level1", "Level2", "operator", NULL };
static const char *const types[] = { "text", "db", NULL };

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096,
      .help = "A new folder for msprof's files and session.db" },
    { "level", PARAM_CHOICE, .choices = levels, .help = "How much to record; Level1 by default" },
    { "aic_metrics", PARAM_TEXT, 1, 256, .help = "Core counters, such as PipeUtilization" },
    { "type", PARAM_CHOICE, .choices = types, .help = "The form of msprof's export" },
    { "memory", PARAM_BOOLEAN, .help = "Also record the device's memory and its bandwidth" },
    { "delay", PARAM_DURATION, 1, 86400, .help = "Begin this long after the start" },
    { "duration", PARAM_DURATION, 1, 86400, .help = "Record for this long" },
    { "pid", PARAM_INTEGER, 1, INT32_MAX, .help = "Attach to this process instead of running one" },
    { "with", PARAM_LIST, 1, 1024,
      .help = "More of msprof's options, without dashes: aicpu=on,..." },
    { "clear", PARAM_BOOLEAN, .help = "Delete msprof's files once they are imported" },
    { 0 },
};

struct collecting {
    const struct invocation *call;
    char *folder, *script, *pid, *status;
    VECTOR(char *) arguments;
    bool is_out_of_memory;
    struct signals signals;
};

static void job_clear(struct collecting *job)
{
    VECTOR_FOREACH (argument, &job->arguments)
        free(*argument);
    vector_clear(&job->arguments);
    free(job->folder);
    free(job->script);
    free(job->pid);
    free(job->status);
}

/* Takes `argument`. */
static void add(struct collecting *job, char *argument)
{
    if (argument && vector_reserve(&job->arguments, 2)) {
        job->arguments.items[job->arguments.count++] = argument;
        job->arguments.items[job->arguments.count] = NULL;
    } else {
        job->is_out_of_memory = true;
        free(argument);
    }
}

static void add_options(struct collecting *job)
{
    const json_t *given = job->call->options;
    json_t *extra;
    size_t i;

    add(job, text_format("--output=%s", job->folder));
    if (json_object_get(given, "level")) /* "operator" is Level1, as in a window */
        add(job, text_format("--task-time=l%s",
                             text_after(params_text(given, "level", ""), "Level") ?: "1"));
    if (json_object_get(given, "aic_metrics"))
        add(job, text_format("--aic-metrics=%s", params_text(given, "aic_metrics", "")));
    if (json_object_get(given, "type"))
        add(job, text_format("--type=%s", params_text(given, "type", "")));
    if (params_flag(given, "memory", false))
        add(job, strdup("--sys-hardware-mem=on"));
    json_array_foreach (json_object_get(given, "with"), i, extra)
        add(job,
            text_format("--%s", json_string_value(extra) + strspn(json_string_value(extra), "-")));
}

static int start(struct collecting *job, int input, pid_t *ret, struct error *error)
{
    struct program child = { job->arguments.items, job->call->wants_json, input };

    if (job->is_out_of_memory)
        return error_no_memory(error);
    errno = program_start(&child, &job->signals.before, ret);
    return errno ? error_set(error, -errno, "msprof_failed", "cannot run %s: %m", *child.arguments)
                 : 0;
}

static int write_script(const struct collecting *job, struct error *error)
{
    int fd = open(job->script, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
    AUTO_FCLOSE FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

    if (!out)
        return error_set(error, -errno, "cannot_write", "cannot write %s: %m", job->script);
    /* After Ctrl-C msprof sends the script SIGINT, or in older versions SIGTERM. */
    fprintf(out, "trap : INT TERM\n(echo $BASHPID >'%s'\n[ -e '%s' ] && exec --", job->pid,
            job->script);
    for (char **word = job->call->operands; *word; word++) {
        AUTO_FREE char *quoted = shell_quote(*word);

        if (!quoted)
            return error_no_memory(error);
        fprintf(out, " %s", quoted);
    }
    fprintf(out, ")\nstatus=$?\necho $status >'%s'\nexit $status\n", job->status);
    if (fflush(out) != 0)
        return error_set(error, -errno, "cannot_write", "cannot write %s: %m", job->script);
    return 0;
}

/* Negative if the script has not come so far. */
static int read_note(const char *path)
{
    AUTO_FCLOSE FILE *in = fopen(path, "re");
    char line[16];

    return in && fgets(line, sizeof(line), in) ? (int)strtol(line, NULL, 10) : -1;
}

/*
 * msprof would pass SIGINT to the script alone, and die of the other signals. So the command gets
 * them while it runs. One that has not noted its pid yet finds the script gone, and does not begin.
 */
static pid_t find_addressee(pid_t msprof, const void *context)
{
    const struct collecting *job = context;

    unlink(job->script);

    pid_t command = read_note(job->pid);
    return proc_descends_from(command, msprof) ? command : msprof;
}

/* Returns the command's exit status. */
static int launch(struct collecting *job, struct error *error)
{
    static const char *const timings[] = { "delay", "duration" };
    pid_t pid;

    job->script = text_format("%s/" SCRIPT_NAME, job->folder);
    job->status = text_format("%s/" STATUS_NAME, job->folder);
    job->pid = text_format("%s/" PID_NAME, job->folder);
    if (!job->script || !job->status || !job->pid)
        return error_no_memory(error);
    for (size_t i = 0; i < LENGTH(timings); i++)
        if (json_object_get(job->call->options, timings[i]))
            add(job, text_format("--%s=%.0f", timings[i],
                                 params_number(job->call->options, timings[i], 0)));
    add(job, strdup("/bin/bash"));
    add(job, strdup(job->script));

    int r = write_script(job, error) ?: start(job, 0, &pid, error);
    int collector_status = r < 0 ? 0 : child_await_for(pid, &job->signals, find_addressee, job);
    int status = read_note(job->status);
    unlink(job->script);
    unlink(job->pid);
    unlink(job->status);
    if (r < 0)
        return r;
    if (status < 0)
        say(stderr, "npuprof: msprof ended, with status %d, and the command had not",
            collector_status);
    else if (status > 0)
        say(stderr, "npuprof: %s failed with status %d", job->call->operands[0], status);
    else if (collector_status > 0)
        say(stderr, "npuprof: msprof failed with status %d", collector_status);
    return status > 0 ? status : status < 0 || collector_status > 0;
}

/*
 * msprof connects to a socket that CANN opens in the target: a file in the home folder, or in some
 * releases an abstract name. The variable that asks for it cannot be read from outside, because
 * vLLM and SGLang write their processes' titles over the environment.
 */
static int check_target(pid_t pid, struct error *error)
{
    AUTO_FREE char *sockets = proc_read(pid, "net/unix", NULL);
    char name[64];

    if (!sockets)
        return error_set(error, -errno, "cannot_attach", "cannot attach to process %d: %s", pid,
                         errno == ENOENT ? "there is none" : strerror(errno));

    int length = snprintf(name, sizeof(name), "/dynamic_profiling_socket_%d", pid);
    for (const char *at = sockets; (at = strstr(at, name)); at += length)
        if (!isdigit(at[length]))
            return 0;
    return error_set(
        error, -EINVAL, "cannot_attach",
        "process %d is not waiting for msprof: it must have been started with "
        "PROFILING_MODE=dynamic, have begun to use an NPU, and be in this container; a served "
        "model needs only 'npuprof start --level operator'",
        pid);
}

/* False if an interrupt came, or the target or msprof ended, before the time was up. */
static bool linger(const struct collecting *job, pid_t target, pid_t msprof, int64_t duration_ns)
{
    for (int64_t start_ns = clock_ns(CLOCK_MONOTONIC);
         clock_ns(CLOCK_MONOTONIC) - start_ns < duration_ns;) {
        siginfo_t ended = { 0 };

        waitid(P_PID, msprof, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (ended.si_pid || (kill(target, 0) < 0 && errno == ESRCH) ||
            sigtimedwait(&job->signals.interrupts, NULL, &(struct timespec){ 0, POLL_NS }) > 0)
            return false;
    }
    return true;
}

static int attach(struct collecting *job, pid_t target, struct error *error)
{
    const json_t *given = job->call->options;
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -errno, "msprof_failed", "cannot make a pipe: %m");

    /* With the reading end open here too, writing raises no SIGPIPE if msprof has gone. */
    AUTO_CLOSE int theirs = ends[0], prompt = ends[1];
    add(job, strdup("--dynamic=on"));
    add(job, text_format("--pid=%d", target));

    int r = start(job, theirs, &pid, error);
    if (r < 0)
        return r;
    if (linger(job, target, pid, params_ns(given, "delay", 0))) {
        dprintf(prompt, "start\n");
        say(stderr, "Recording process %d. Ctrl-C stops.", target);
        linger(job, target, pid, params_ns(given, "duration", INT64_MAX));
        dprintf(prompt, "stop\n");
    }
    dprintf(prompt, "quit\n");
    closep(&prompt);
    return child_await(pid, &job->signals) > 0;
}

/* 1 if all that msprof left has been exported, 0 if not. */
static int survey(const struct collecting *job, struct error *error)
{
    CLEANUP(outputs_clear) struct outputs outputs = { 0 };
    int r = outputs_find(&outputs, job->folder, error);

    if (r < 0)
        return r;
    if (outputs.all.count == 0)
        return error_set(
            error, -ENODATA, "msprof_failed",
            "msprof recorded nothing: the job used no NPU, another collector holds the "
            "device, or msprof failed; its messages are above");
    VECTOR_FOREACH (output, &outputs.all)
        if (output->is_raw || output->failure)
            return 0;
    return 1;
}

static int import_folder(const struct collecting *job, struct error *error)
{
    AUTO_FREE char *session = text_format("%s/" SESSION_FILE_NAME, job->folder);
    json_auto_t *given = options_of(job->call, import_params);
    struct invocation call = { given, (char *[]){ job->folder, NULL }, 1, job->call->wants_json };

    if (!session || json_object_set_new(given, "output_path", json_string_nocheck(session)) < 0)
        return error_no_memory(error);

    int r = survey(job, error);
    if (r >= 0)
        r = verb_import.run(&call, error);
    if (r < 0)
        return r;
    say(stderr, "The session is %s", session);
    if (survey(job, error) <= 0)
        return error_set(error, -ENODATA, "msprof_failed",
                         "msprof did not export all that it recorded; the session lacks the rest");
    if (params_flag(job->call->options, "clear", false))
        msprof_folder_clear(job->folder);
    return 0;
}

static int prepare(struct collecting *job, pid_t target, struct error *error)
{
    char folder[64];
    struct tm now;

    if ((target > 0) == (job->call->operand_count > 0))
        return error_usage(error, "give either a command, after --, or --pid");
    add(job, vendor_find_msprof());
    if (job->arguments.count == 0)
        return error_set(error, -ENOENT, "no_msprof",
                         "msprof is not on PATH, nor in the CANN toolkit; source its set_env.sh");
    strftime(folder, sizeof(folder), "msprof-%Y%m%d-%H%M%S",
             localtime_r(&(time_t){ time(NULL) }, &now));

    const char *output = params_text(job->call->options, "output_path", folder);
    int r = target > 0 ? check_target(target, error) : 0;
    return r ?: msprof_folder_make(output, &job->folder, error);
}

static int run(const struct invocation *call, struct error *error)
{
    CLEANUP(job_clear) struct collecting job = { call };
    pid_t target = (pid_t)params_integer(call->options, "pid", 0);
    int r = prepare(&job, target, error);

    if (r < 0)
        return r;
    add_options(&job);
    child_block_signals(&job.signals);

    int status = target > 0 ? attach(&job, target, error) : launch(&job, error);
    sigprocmask(SIG_SETMASK, &job.signals.before, NULL);
    r = status < 0 ? status : import_folder(&job, error);
    msprof_folder_hand_over(job.folder);
    if (r >= 0 || status <= 0)
        return r < 0 ? r : status;
    terminal_error(error);
    return status;
}

const struct verb verb_msprof = {
    .name = "msprof",
    .operands = "-- COMMAND...",
    .summary = "Run an offline job under the vendor's collector, and import what it recorded",
    .details = "The exit status is the command's if that failed, and 1 if msprof did. With --pid, "
               "recording lasts for --duration, or until Ctrl-C.",
    .max_operands = OPERANDS_ANY,
    .takes_command = true,
    .options = { options, import_params },
    .run = run,
};
