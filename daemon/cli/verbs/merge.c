/* npuprof merge. */
#include "cli/verbs/merge.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "analysis/summary/summary.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/bundle.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/summary.h"
#include "cli/views/terminal.h"
#include "import/merge/merge.h"
#include "output/trace.h"
#include "session/fleet.h"

const struct param merge_output_options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The merged session to write" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { "no_trace", PARAM_BOOLEAN, .help = "Leave out " BUNDLE_OVERVIEW_NAME },
    { 0 },
};

static const struct param options[] = {
    { "mixed", PARAM_BOOLEAN, .help = "Allow sessions of different captures" },
    { 0 },
};

typedef VECTOR(struct merge_input) inputs;

static void inputs_clear(inputs *all)
{
    VECTOR_FOREACH (input, all)
        session_free(input->session);
    vector_clear(all);
}

static const char *output_of(const struct invocation *call)
{
    return params_text(call->options, "output_path", NULL);
}

static bool is_same_file(const char *path, const struct stat *other)
{
    struct stat status;

    return stat(path, &status) == 0 && status.st_dev == other->st_dev &&
           status.st_ino == other->st_ino;
}

static struct bundle overview_in(const struct invocation *call, const char *folder)
{
    return (struct bundle){ folder, .is_overview = true,
                            .is_forced = params_flag(call->options, "force", false) };
}

int merge_check_output(const struct invocation *call, struct error *error)
{
    const char *output = output_of(call);

    if (output && text_equal(path_name(output), BUNDLE_OVERVIEW_NAME))
        return error_usage(error, "-o takes the name of a session file, and %s is not one", output);

    int r = staging_check_output(call, output, error);
    if (r < 0 || params_flag(call->options, "no_trace", false))
        return r;

    AUTO_FREE char *folder = path_folder(output);
    struct bundle overview = overview_in(call, folder);
    return folder ? bundle_check_overview(&overview, error) : error_no_memory(error);
}

/* Takes `session`. Messages call it `name`, since a download's path means nothing. */
static int add_input(inputs *all, struct session *taken, const char *name, json_t *reading,
                     struct error *error)
{
    AUTO(session) session = taken;
    char *path = strdup(name);

    if (!path)
        return error_no_memory(error);
    free(session->path);
    session->path = path;
    if (all->count == FLEET_NODES_MAX)
        return error_usage(error, "a merge takes up to %d sessions", FLEET_NODES_MAX);
    return vector_push(all, (struct merge_input){ TAKE(session), reading })
               ? 0
               : error_no_memory(error);
}

static int open_operands(const struct invocation *call, inputs *all, struct error *error)
{
    struct stat output;
    bool replaces = stat(output_of(call), &output) == 0;
    int r = 0;

    fleet_allow_descriptors(call->operand_count);
    for (char **operand = call->operands; r >= 0 && *operand; operand++) {
        struct session *session = NULL;

        r = source_open(&session, *operand, error);
        if (r >= 0 && replaces && is_same_file(session->path, &output)) {
            session_free(session);
            return error_usage(error, "%s is among the sessions to merge; choose another -o",
                               output_of(call));
        }
        r = r ?: add_input(all, session, *operand, NULL, error);
    }
    return r;
}

/* Commits `staging` with it. */
static int write_overview(const struct invocation *call, struct staging *staging,
                          struct session *session, struct error *error)
{
    AUTO_FREE char *folder = path_folder(output_of(call));
    struct bundle overview = overview_in(call, folder);
    json_auto_t *written = NULL;

    overview.sessions = &session;
    overview.session_count = 1;
    overview.staging = staging;

    int r = folder ? bundle_write(&overview, &written, error) : error_no_memory(error);
    const json_t *trace = json_array_get(json_at(written, "files"), 0);
    if (json_integer_value(json_at(trace, "size_bytes")) > TRACE_VIEWER_LIMIT_BYTES)
        say(stderr, "warning: a browser may not open a trace of this size; cut one with npuprof "
                    "export --from, --to, --instance or --layers");
    return r;
}

/* Both files appear, or neither. */
static int write_files(const struct invocation *call, struct merge *merge, json_t **ret_summary,
                       struct error *error)
{
    json_auto_t *params = options_of(call, summary_params);
    AUTO(staging) staging = NULL;
    AUTO(session) merged = NULL;

    int r = staging_new_beside(&staging, output_of(call), error);
    r = r ?: staging_add_database(staging, path_name(output_of(call)), &merge->output, error);
    r = r ?: merge_run(merge, error);
    r = r ?: session_open(&merged, merge->output, error);
    r = r ?: summary_build(merged, params, ret_summary, error);
    terminal_progress_end();
    if (r < 0 || params_flag(call->options, "no_trace", false))
        return r ?: staging_commit(staging, error);
    return write_overview(call, staging, merged, error);
}

static int merge_inputs(const struct invocation *call, const inputs *all, const json_t *absences,
                        struct error *error)
{
    struct merge merge = { all->items, all->count, absences,
                           params_flag(call->options, "mixed", false),
                           .progress = terminal_progress };
    json_auto_t *summary = NULL;
    int r = write_files(call, &merge, &summary, error);

    if (r < 0)
        return r;
    (call->wants_json ? terminal_json : summary_print)(summary);
    if (!call->wants_json)
        say(stdout, "Written     %s%s", output_of(call),
            params_flag(call->options, "no_trace", false) ? ""
                                                          : ", and " BUNDLE_OVERVIEW_NAME
                                                            " beside it");
    return 0;
}

static void end_download(struct fleet_node *node, UNUSED json_t *answer)
{
    if (fflush(node->download) != 0)
        fleet_fail(node, "write_failed", "cannot keep its session in %s: %m", path_of_scratch());
}

static void begin_download(struct fleet_node *node, UNUSED json_t *answer)
{
    AUTO_CLOSE int fd = files_open_scratch(path_of_scratch());
    AUTO_FREE char *route = NULL;
    struct error error;

    if (fd < 0 || !(node->download = fdopen(fd, "w+"))) {
        fleet_fail(node, "write_failed", "cannot keep its session in %s: %m", path_of_scratch());
        return;
    }
    fd = -1;
    if (client_session_route(&route, node->session, "/session.db", &error) < 0)
        fleet_fail(node, error.code, "%s", error.message);
    else
        fleet_ask(node, "GET", route, NULL, end_download);
}

static int copy_stream(FILE *in, FILE *out, struct error *error)
{
    char buffer[1 << 16];

    if (fseek(in, 0, SEEK_SET) == 0)
        for (size_t size = sizeof(buffer); size == sizeof(buffer) && !ferror(out);) {
            size = fread(buffer, 1, sizeof(buffer), in);
            fwrite(buffer, 1, size, out);
        }
    return ferror(in) ? error_set(error, -EIO, "storage", "cannot read a download: %m") : 0;
}

/* SQLite needs a name, if only until it has opened the file. */
static int open_download(struct fleet_node *node, inputs *all, struct error *error)
{
    AUTO_FCLOSE FILE *download = TAKE(node->download);
    AUTO_FREE char *name = text_format("the session of node %s", node->entry->name);
    AUTO(staging) staging = NULL;
    struct session *session = NULL;
    FILE *out;
    int r = name ? staging_new(&staging, path_of_scratch(), error) : error_no_memory(error);

    r = r ?: staging_begin(staging, SESSION_FILE_NAME, &out, error);
    r = r ?: staging_end(staging, copy_stream(download, out, error), error);
    r = r ?: session_open(&session, staging_hidden_path(staging), error);
    return r ?: add_input(all, session, name, node->reading, error);
}

static int fetch(struct fleet *fleet, inputs *all, json_t *absences, struct error *error)
{
    terminal_progress("Fetching from %zu nodes", fleet->nodes.count);

    int r = fleet_run(fleet, begin_download, error);
    VECTOR_FOREACH (node, &fleet->nodes) {
        struct error problem;

        if (r >= 0 && !node->has_failed && open_download(node, all, &problem) < 0)
            fleet_fail(node, problem.code, "%s", problem.message);
        if (node->has_failed)
            json_array_append_new(absences, json_sprintf("node %s is missing: %s",
                                                         node->entry->name, node->error.message));
    }
    return r ?: fleet_report(fleet, error);
}

static int merge_with_fleet(struct fleet *fleet, const struct invocation *call, inputs *all,
                            struct error *error)
{
    json_auto_t *absences = json_array();
    int status = fetch(fleet, all, absences, error);

    return status < 0 ? status : merge_inputs(call, all, absences, error) ?: status;
}

/* A window that closed by itself has no reading from its end. */
static void measure_if_closed(struct fleet_node *node, UNUSED json_t *answer)
{
    if (!node->was_open)
        fleet_measure(node, fleet_done);
}

int merge_fleet(struct fleet *fleet, const struct invocation *call, struct error *error)
{
    CLEANUP(inputs_clear) inputs all = { 0 };

    return fleet_run(fleet, measure_if_closed, error) ?: merge_with_fleet(fleet, call, &all, error);
}

static void after_listing(struct fleet_node *node, json_t *listing)
{
    if (!fleet_adopt_stored(node, listing))
        return;
    if (node->was_open)
        fleet_fail(node, "still_recording",
                   "it is still recording; 'npuprof stop --nodes' ends that");
    else
        fleet_measure(node, fleet_done);
}

static void find_session(struct fleet_node *node, UNUSED json_t *answer)
{
    fleet_ask(node, "GET", "/sessions", NULL, after_listing);
}

static int run(const struct invocation *call, struct error *error)
{
    CLEANUP(inputs_clear) inputs all = { 0 };
    AUTO(fleet) fleet = NULL;

    if (!fleet_is_wanted(call) && (call->operand_count == 0 || json_at(call->options, "capture")))
        return error_usage(error,
                           "merge needs either SESSION..., or --nodes to fetch a capture from");

    int r = merge_check_output(call, error) ?: open_operands(call, &all, error);
    if (r < 0 || !fleet_is_wanted(call))
        return r ?: merge_inputs(call, &all, NULL, error);

    r = fleet_new(&fleet, call, error) ?: fleet_run(fleet, find_session, error);
    if (r < 0)
        return r;
    fleet_settle(fleet);
    return merge_with_fleet(fleet, call, &all, error);
}

const struct verb verb_merge = {
    .name = "merge",
    .operands = "[SESSION...] -o FILE.db",
    .summary = "Put several nodes' sessions on one clock, as one session",
    .details =
        "With --nodes, a capture's sessions are fetched from the daemons: by default the "
        "latest capture's. " BUNDLE_OVERVIEW_NAME " is written beside the new session, whose "
        "summary is printed. If some nodes are missing, the exit status is 3.",
    .max_operands = OPERANDS_ANY,
    .options = { merge_output_options, nodes_options, capture_options, options, summary_params },
    .run = run,
};
