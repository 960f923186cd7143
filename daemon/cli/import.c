/* npuprof import. */
#include "import/import.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/options.h"
#include "cli/source.h"
#include "cli/staging.h"
#include "cli/summary_view.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The session file to write" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { 0 },
};

static int check_output(const char *output, bool is_forced, struct error *error)
{
    struct stat status;
    bool exists = output && stat(output, &status) == 0;

    if (!output)
        return error_usage(error, "say where to write the session: -o FILE.db");
    if (output[strlen(output) - 1] == '/' || (exists && !S_ISREG(status.st_mode)))
        return error_usage(error, "-o takes the name of a file, and %s is not one", output);
    if (exists && !is_forced)
        return error_set(error, -EEXIST, "exists", "%s exists; -f replaces it", output);
    return 0;
}

static int write_session(const struct call *call, const char *output, struct error *error)
{
    AUTO_FREE char *folder = strdup(output), *name = strdup(output);
    json_auto_t *params = options_of(call, import_params);
    AUTO(staging) staging = NULL;
    struct import import = { call->operands[0], .params = params, .progress = terminal_progress };

    if (!folder || !name)
        return error_no_memory(error);

    int r = staging_new(&staging, dirname(folder), error);
    r = r ?: staging_add_database(staging, basename(name), &import.output, error);
    r = r ?: import_run(&import, error);
    terminal_progress_end();
    return r ?: staging_commit(staging, error);
}

static int run(const struct call *call, struct error *error)
{
    const char *output = params_text(call->options, "output_path", NULL);
    json_auto_t *summary = NULL;

    int r = check_output(output, params_flag(call->options, "force", false), error);
    r = r ?: write_session(call, output, error);
    r = r ?: source_summarize(output, NULL, &summary, error);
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
