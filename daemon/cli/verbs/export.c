/* npuprof export: a bundle of files for each session, and an overview of them all. */

#include "analysis/filter.h"
#include "analysis/operators.h"
#include "analysis/summary/summary.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/bundle.h"
#include "cli/files/find.h"
#include "cli/files/layout.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "output/trace.h"

#define OVERVIEW_SESSIONS_MAX 64

static const struct param options[] = {
    { "input_path", PARAM_TEXT, 1, 4096,
      .help = "A session file, its folder or any parent folder" },
    { "output_path", PARAM_TEXT, 1, 4096, .help = "Where to write. Default: beside each session" },
    { "force_reparse", PARAM_BOOLEAN,
      .help = "Write again what has been exported, and replace any file in the way" },
    { "gzip", PARAM_BOOLEAN, .help = "Compress the traces" },
    OPERATOR_PHASE_PARAM,
    { 0 },
};

#define FACT(key) "(SELECT value FROM process_facts WHERE process = p.id AND key = '" key "')"

/* What tells an instance from all others, whichever session it is in and whatever its label there.
 */
// clang-format off
static const char instances_sql[] =
    "SELECT min(printf('%Q %Q %Q', coalesce((SELECT value FROM node_facts WHERE node = " NODE_OF("p.id")
    "  AND key = 'hostname'), (SELECT value FROM host_facts WHERE key = 'hostname')), "
    FACT("instance") ", coalesce(" FACT("instance_id") ", " FACT("copy") ", " FACT("container.id")
    "))), 1 FROM processes p GROUP BY instance";
// clang-format on

struct exporting {
    const struct invocation *call;
    const char *input, *output; /* `output` may be NULL */
    bool is_download;
    paths found, folders;              /* a folder for each that was found */
    VECTOR(struct session *) sessions; /* those exported, up to one more than an overview holds */
    json_t *instances;                 /* the set of those in all the sessions */
    size_t instance_rows;              /* one that is in two sessions has two */
    size_t passed_over;
    json_t *trace_params, *result;
    int status;
};

static void job_clear(struct exporting *job)
{
    VECTOR_FOREACH (session, &job->sessions)
        session_free(*session);
    vector_clear(&job->sessions);
    paths_clear(&job->found);
    paths_clear(&job->folders);
    json_decref(job->instances);
    json_decref(job->trace_params);
    json_decref(job->result);
}

static void print_bundle(const json_t *written)
{
    static const struct column columns[] = {
        { "FILE", "name" },
        { "SIZE", "size_bytes", cell_bytes },
        { "EMPTY BECAUSE", "why_empty", .is_optional = true },
        { 0 },
    };
    const json_t *trace = json_array_get(json_at(written, "files"), 0);
    const char *folder = json_string_value(json_at(written, "folder"));

    if (json_is_true(json_at(written, "skipped"))) {
        say(stdout, "Skipped     %s in %s is up to date; -f writes it again",
            CELL(trace, "name", NULL), folder);
        return;
    }
    say(stdout, "Written to  %s", folder);
    table_print(columns, json_at(written, "files"));
    if (json_integer_value(json_at(trace, "size_bytes")) > TRACE_VIEWER_LIMIT_BYTES)
        say(stderr, "warning: a browser may not open a trace of this size; cut it with --from, "
                    "--to, --instance or --layers");
}

static void print_session(const struct exporting *job, const json_t *entry)
{
    const json_t *summary = json_at(entry, "summary");

    if (json_array_size(json_at(job->result, "sessions")) > 0)
        putchar('\n');
    say(stdout, "Session     %s from %s", CELL(entry, "id", NULL), CELL(entry, "source", NULL));
    if (summary) {
        summary_print_headline(summary);
        putchar('\n');
        terminal_list("Warning     ", json_at(summary, "receipt/warnings"));
    }
    print_bundle(entry);
}

static struct bundle bundle_in(const struct exporting *job, const char *folder)
{
    return (struct bundle){
        .folder = folder,
        .is_gzipped = params_flag(job->call->options, "gzip", false),
        .is_forced = params_flag(job->call->options, "force_reparse", false),
        .trace_params = job->trace_params,
        .phase = params_text(job->call->options, "phase", NULL),
    };
}

static int write_session(struct exporting *job, struct session *session, const char *source,
                         const char *folder, struct error *error)
{
    json_auto_t *params = options_of(job->call, summary_params);
    json_auto_t *entry = NULL, *summary = NULL;
    struct bundle bundle = bundle_in(job, folder);

    bundle.sessions = &session;
    bundle.session_count = 1;

    int r = bundle_write(&bundle, &entry, error);
    if (r >= 0 && !json_is_true(json_at(entry, "skipped")))
        r = summary_build(session, params, &summary, error);
    if (r < 0)
        return r;

    json_object_set_new(entry, "id", json_string(session->id));
    json_object_set_new(entry, "source", json_text_or_null(source));
    json_object_set(entry, "summary", summary ?: json_null());
    if (!job->call->wants_json)
        print_session(job, entry);
    json_array_append(json_at(job->result, "sessions"), entry);
    return 0;
}

static int export_one(struct exporting *job, const char *source, const char *folder,
                      struct error *error)
{
    AUTO(session) session = NULL;
    json_auto_t *instances = NULL;
    int r = (job->is_download ? source_open : session_open)(&session, source, error);

    if (r >= 0)
        r = filter_instance(session, job->trace_params, &(int64_t){ 0 }, error);
    if (r == -EINVAL && ++job->passed_over < job->found.count)
        return 0; /* --instance asks for another session's */
    if (r >= 0)
        r = rows_pairs(session, instances_sql, 0, &instances, error);
    if (r >= 0)
        r = write_session(job, session, source, folder, error);
    if (r < 0)
        return r;

    json_object_update(job->instances, instances);
    job->instance_rows += json_object_size(instances);
    if (job->sessions.count > OVERVIEW_SESSIONS_MAX)
        return 0;
    if (!vector_reserve(&job->sessions, 1))
        return error_no_memory(error);
    job->sessions.items[job->sessions.count++] = TAKE(session);
    return 0;
}

/* One bad session does not cost the others. */
static int export_all(struct exporting *job, struct error *error)
{
    for (size_t i = 0; i < job->found.count; i++) {
        const char *source = job->found.items[i];
        int r = export_one(job, source, job->folders.items[i], error);

        if (r < 0 && job->found.count == 1)
            return r;
        if (r >= 0)
            continue;
        terminal_error(error);
        job->status = EXIT_FAILURE;
        json_array_append_new(json_at(job->result, "sessions"),
                              json_pack("{s:o, s:o}", "source", json_text_or_null(source), "error",
                                        json_of_error(error)));
    }
    return 0;
}

static void print_overview(const struct exporting *job)
{
    size_t count = json_object_size(job->instances);

    if (count == job->instance_rows)
        say(stdout, "Overview    %zu instances on one clock", count);
    else
        say(stdout, "Overview    %zu sessions of %zu instance%s on one clock", job->sessions.count,
            count, count == 1 ? "" : "s");
}

static int write_overview(struct exporting *job, struct error *error)
{
    const char *top = job->found.count == 1 ? job->folders.items[0] : job->input;
    struct bundle bundle = bundle_in(job, job->output ?: top);
    json_auto_t *written = NULL;

    if (job->instance_rows < 2 || json_at(job->trace_params, "instance"))
        return 0;
    if (job->sessions.count > OVERVIEW_SESSIONS_MAX) {
        say(stderr, "warning: no overview, which holds up to %d sessions; give a folder with fewer",
            OVERVIEW_SESSIONS_MAX);
        return 0;
    }
    bundle.sessions = job->sessions.items;
    bundle.session_count = job->sessions.count;
    bundle.is_overview = true;

    int r = bundle_write(&bundle, &written, error);
    if (r < 0)
        return r;
    json_object_set(job->result, "overview", written);
    if (!job->call->wants_json) {
        say(stdout, "%s", "");
        print_overview(job);
        print_bundle(written);
    }
    return 0;
}

static int find_input(struct exporting *job, struct error *error)
{
    const char *option = params_text(job->call->options, "input_path", NULL);
    const char *operand = job->call->operands[0];

    if (!option == !operand)
        return error_usage(error, "export needs either -i PATH or a SESSION, such as latest");
    job->input = option ?: operand;
    job->is_download = option ? text_equal(option, "latest") && access(option, F_OK) < 0
                              : !source_is_path(operand);
    if (!job->is_download)
        return find_sessions(&job->found, job->input, error);

    job->output = job->output ?: ".";
    return paths_add(&job->found, job->input) ? 0 : error_no_memory(error);
}

static int run(const struct invocation *call, struct error *error)
{
    CLEANUP(job_clear)
    struct exporting job = {
        .call = call,
        .output = params_text(call->options, "output_path", NULL),
        .instances = json_object(),
        .trace_params = options_of(call, trace_params),
        .result = json_pack("{s:[], s:n}", "sessions", "overview"),
    };

    if (filter_range(job.trace_params, &(struct range){ 0 }, error) < 0)
        return error_usage(error, "--from must lie before --to");

    int r = find_input(&job, error);
    if (r >= 0)
        r = layout_folders(&job.folders, &job.found, job.input, job.output, error);
    if (r >= 0)
        r = export_all(&job, error);
    if (r >= 0)
        r = write_overview(&job, error);
    if (r >= 0 && call->wants_json)
        terminal_json(job.result);
    return r < 0 ? r : job.status;
}

const struct verb verb_export = {
    .name = "export",
    .operands = "-i PATH | SESSION",
    .summary = "Write the trace and the CSV tables",
    .details =
        "One session's files go straight into the output folder; of several, each gets a "
        "folder. Several sessions or instances also get overview_trace_view.json. What has been "
        "exported before is skipped. --from, --to, --instance and --layers cut the traces, and "
        "--phase the operator tables.",
    .max_operands = 1,
    .options = { options, trace_params, summary_params },
    .run = run,
};
