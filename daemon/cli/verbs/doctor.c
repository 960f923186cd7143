/* npuprof doctor: what is wrong with this node's set-up, and how to mend it. */
#include "cli/doctor/doctor.h"

#include <limits.h>
#include <signal.h>

#include "base/text.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/terminal.h"
#include "proto/clock.h"

#define PATIENCE_NS (5 * NS_PER_S)
#define CHECK_COLUMN 9
#define MESSAGE_COLUMN 24

static const struct param options[] = {
    { "config", PARAM_TEXT, 1, PATH_MAX,
      .help = "The daemon's configuration; by default the installed one" },
    { 0 },
};

static int parse_pid(const char *word, pid_t *ret, struct error *error)
{
    char *end;
    long pid = strtol(word, &end, 10);

    if (*end || pid <= 0 || pid > INT_MAX)
        return error_usage(error, "'%s' is not a process id", word);
    *ret = (pid_t)pid;
    if (kill(*ret, 0) < 0 && errno == ESRCH)
        return error_set(error, -ESRCH, "no_such_process", "there is no process %ld", pid);
    return 0;
}

/* A remedy is never wrapped, so that it can be pasted. */
static void print_finding(const json_t *finding)
{
    const char *remedy = params_text(finding, "remedy", NULL);

    terminal_label(params_text(finding, "status", ""), CHECK_COLUMN);
    terminal_label(params_text(finding, "check", ""), MESSAGE_COLUMN - CHECK_COLUMN);
    terminal_wrap(params_text(finding, "message", ""), MESSAGE_COLUMN);
    if (remedy)
        say(stdout, "%*s$ %s", MESSAGE_COLUMN, "", remedy);
}

static int show(const struct invocation *call, const json_t *report)
{
    const json_t *findings = json_object_get(report, "checks");
    const char *status = params_text(report, "status", "");

    if (call->wants_json)
        terminal_json(report);
    for (size_t i = 0; !call->wants_json && i < json_array_size(findings); i++)
        print_finding(json_array_get(findings, i));
    return text_equal(status, "failed")    ? EXIT_FAILURE
           : text_equal(status, "unknown") ? EXIT_INCONCLUSIVE
                                           : EXIT_SUCCESS;
}

static int run_doctor(const struct invocation *call, struct error *error)
{
    static const struct client_target daemon = { .patience_ns = PATIENCE_NS };
    AUTO_FREE pid_t *pids = calloc(call->operand_count + 1, sizeof(*pids));
    json_auto_t *status = NULL, *agents = NULL, *report = NULL;
    struct error silence;
    int r = pids ? 0 : error_no_memory(error);

    for (int i = 0; r >= 0 && i < call->operand_count; i++)
        r = parse_pid(call->operands[i], &pids[i], error);
    if (r < 0)
        return r;

    client_aim(&daemon);
    bool has_answered = client_call("GET", "/status", NULL, &status, &silence) >= 0 &&
                        client_call("GET", "/agents", NULL, &agents, &silence) >= 0;
    struct doctor_input input = {
        .config_path = params_text(call->options, "config", NULL),
        .url = client_url(),
        .status = has_answered ? status : NULL,
        .agents = json_object_get(agents, "agents"),
        .silence = &silence,
        .pids = pids,
        .pid_count = call->operand_count,
    };
    r = doctor_examine(&input, &report, error);
    return r < 0 ? r : show(call, report);
}

const struct verb verb_doctor = {
    .name = "doctor",
    .operands = "[PID...]",
    .summary = "Say what is wrong with this node's set-up, and how to mend it",
    .details = "It changes nothing, and works while the daemon is down. With PIDs, it looks only "
               "at the engines that run as or below them. Other users' engines take root. The "
               "exit status is 1 if a check failed, and otherwise 3 if one could not tell.",
    .max_operands = OPERANDS_ANY,
    .options = { options },
    .run = run_doctor,
};
