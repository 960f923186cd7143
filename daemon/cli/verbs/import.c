/* npuprof import. */
#include "import/import.h"

#include "analysis/summary/summary.h"
#include "base/text.h"
#include "cli/files/find.h"
#include "cli/files/source.h"
#include "cli/files/staging.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"

static const struct param options[] = {
    { "input_path", PARAM_TEXT, 1, 4096, .help = "PATH, as the vendor's parser takes it" },
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The session file to write" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { 0 },
};

static int find_input(const struct invocation *call, const char **ret, struct error *error)
{
    const char *option = params_text(call->options, "input_path", NULL);

    if (!option == !call->operands[0])
        return error_usage(error, "import needs one PATH, and -o FILE.db");
    *ret = option ?: call->operands[0];
    return 0;
}

/* Passes on the failure `r`, unless the path holds what an engine has saved as a session. */
static int blame_sessions(int r, const char *input, struct error *error)
{
    CLEANUP(paths_clear) paths found = { 0 };
    AUTO(session) session = NULL;
    struct error ignored;

    if (find_sessions(&found, input, &ignored) < 0 ||
        session_open(&session, found.items[0], &ignored) < 0)
        return r;
    if (!text_equal(error->code, "nothing_to_import") && !text_equal(found.items[0], input))
        return r;
    return error_set(error, r, error->code,
                     "%s is a session already, and needs no import; 'npuprof show' and 'npuprof "
                     "export' take it as it is",
                     found.items[0]);
}

static int write_session(const struct invocation *call, const char *input, const char *output,
                         struct error *error)
{
    json_auto_t *params = options_of(call, import_params);
    AUTO(staging) staging = NULL;
    struct import import = { input, .params = params, .progress = terminal_progress };

    int r = staging_new_beside(&staging, output, error);
    r = r ?: staging_add_database(staging, path_name(output), &import.output, error);
    if (r < 0)
        return r;
    r = import_run(&import, error);
    terminal_progress_end();
    return r < 0 ? blame_sessions(r, input, error) : staging_commit(staging, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const char *output = params_text(call->options, "output_path", NULL);
    const char *input = NULL;
    json_auto_t *summary = NULL;

    int r = find_input(call, &input, error);
    r = r ?: staging_check_output(call, output, error);
    r = r ?: write_session(call, input, output, error);
    r = r ?: source_ask(output, "/summary", summary_build, NULL, &summary, error);
    if (r >= 0)
        (call->wants_json ? terminal_json : summary_print)(summary);
    return r;
}

const struct verb verb_import = {
    .name = "import",
    .operands = "PATH -o FILE.db",
    .summary = "Turn a vendor profiler's capture into a session",
    .details = "PATH is the capture's folder, or any folder above it. Nothing in it is changed, "
               "except that the vendor's parser, if installed, is run on a raw operator profile. "
               "The new session's summary is printed.",
    .max_operands = 1,
    .options = { options, import_params },
    .run = run,
};
