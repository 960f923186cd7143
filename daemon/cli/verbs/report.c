/* npuprof report. */
#include "output/web/report.h"

#include "base/json.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/files/staging.h"
#include "cli/verbs.h"
#include "cli/views/terminal.h"

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The file to write; report.html by default" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { 0 },
};

static int write_file(struct session *session, const char *output, struct error *error)
{
    AUTO(staging) staging = NULL;
    FILE *out = NULL;

    int r = staging_new_beside(&staging, output, error);
    r = r ?: staging_begin(staging, path_name(output), &out, error);
    r = r ?: staging_end(staging, report_write(session, NULL, out, error), error);
    return r ?: staging_commit(staging, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const char *output = params_text(call->options, "output_path", "report.html");
    AUTO(session) session = NULL;

    int r = web_check_page(error);
    r = r ?: staging_check_output(call, output, error);
    r = r ?: source_open(&session, call->operands[0] ?: "latest", error);
    r = r ?: write_file(session, output, error);
    if (r < 0)
        return r;

    json_auto_t *reply = json_pack("{s:o}", "path", json_text_or_null(output));
    if (call->wants_json)
        terminal_json(reply);
    else
        say(stdout, "Wrote %s", output);
    return 0;
}

const struct verb verb_report = {
    .name = "report",
    .operands = "[SESSION]",
    .summary = "Write a session as one HTML file that opens from disk",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file.",
    .max_operands = 1,
    .options = { options },
    .run = run,
};
