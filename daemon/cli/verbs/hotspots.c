/* npuprof hotspots. */
#include "analysis/hotspots/hotspots.h"

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/hotspots.h"
#include "cli/views/terminal.h"
#include "output/stack_files.h"

#define PRINTED_FUNCTIONS 20

static const char *const formats[] = { "folded", "pprof", NULL };

static const struct param options[] = {
    { "format", PARAM_CHOICE, .choices = formats, .help = "print the stacks for another viewer" },
    { 0 },
};

static int print_file(const char *source, const char *format, const json_t *params,
                      struct error *error)
{
    AUTO(session) session = NULL;
    bool is_pprof = text_equal(format, "pprof");
    const char *name;
    json_t *unused;

    json_object_foreach ((json_t *)params, name, unused)
        if (text_after(name, "baseline"))
            return error_usage(error, "--format takes no baseline; write each side to a file");
    if (is_pprof && isatty(STDOUT_FILENO))
        return error_usage(error, "pprof's format is binary; add > " PPROF_NAME);
    return source_open(&session, source, error)
               ?: (is_pprof ? pprof_write : folded_write)(session, params, stdout, error);
}

static int ask(const char *source, const json_t *params, json_t **ret, struct error *error)
{
    const char *other = params_text(params, "baseline", NULL);
    AUTO(session) session = NULL;
    AUTO(session) baseline = NULL;

    if (!other || (!source_is_path(source) && !source_is_path(other)))
        return source_ask(source, "/hotspots", hotspots_build, params, ret, error);

    int r = source_open(&session, source, error) ?: source_open(&baseline, other, error);
    return r ?: hotspots_compare(baseline, session, params, ret, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const char *source = call->operands[0] ?: "latest";
    const char *format = params_text(call->options, "format", NULL);
    json_auto_t *params = options_of(call, hotspots_params), *answer = NULL;

    if (format && call->wants_json)
        return error_usage(error, "--format and --json exclude each other");
    if (format)
        return print_file(source, format, params, error);
    if (!call->wants_json && !json_object_get(params, "limit"))
        json_object_set_new(params, "limit", json_integer(PRINTED_FUNCTIONS));

    int r = ask(source, params, &answer, error);
    terminal_progress_end();
    if (r >= 0)
        (call->wants_json ? terminal_json : hotspots_print)(answer);
    return r;
}

const struct verb verb_hotspots = {
    .name = "hotspots",
    .operands = "[SESSION]",
    .summary = "List the Python functions that took the most time",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file. "
               "A --baseline option gives a difference, as in --rank 1 --baseline-rank 0, or "
               "--steps slow --baseline-steps usual.",
    .max_operands = 1,
    .options = { hotspots_params, options },
    .run = run,
};
