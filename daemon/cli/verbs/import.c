/* npuprof import. */
#include "import/import.h"

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/files/staging.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "summary/summary.h"

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The session file to write" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { 0 },
};

static int write_session(const struct invocation *call, const char *output, struct error *error)
{
    json_auto_t *params = options_of(call, import_params);
    AUTO(staging) staging = NULL;
    struct import import = { call->operands[0], .params = params, .progress = terminal_progress };

    int r = staging_new_beside(&staging, output, error);
    r = r ?: staging_add_database(staging, path_name(output), &import.output, error);
    r = r ?: import_run(&import, error);
    terminal_progress_end();
    return r ?: staging_commit(staging, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const char *output = params_text(call->options, "output_path", NULL);
    json_auto_t *summary = NULL;

    int r = staging_check_output(call, output, error);
    r = r ?: write_session(call, output, error);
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
    .min_operands = 1,
    .max_operands = 1,
    .options = { options, import_params },
    .run = run,
};
