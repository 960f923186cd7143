/* npuprof operators. */
#include "analysis/operators.h"

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/operators.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "output/product.h"

static const struct param options[] = {
    { "csv", PARAM_TEXT, 1, 64, .help = "print this table as CSV, such as op_statistic" },
    { 0 },
};

/* A table may also go by its name in the JSON, which is what the manual calls it. */
static const char *file_of_table(const char *name)
{
    static const char *const files[][2] = {
        { "steps", "step_trace_time" },       { "units", "operator_units" },
        { "by_type", "op_statistic" },        { "by_name", "operator_names" },
        { "by_shape", "operator_shapes" },    { "pipes", "operator_pipes" },
        { "matrix", "communication_matrix" }, { "memory", "memory_peaks" },
    };

    for (size_t i = 0; i < LENGTH(files); i++)
        if (text_equal(files[i][0], name))
            return files[i][1];
    return name;
}

static int find_table(const char *name, const struct product **ret, struct error *error)
{
    char known[sizeof(error->message)] = "";

    for (*ret = products; (*ret)->name; ++*ret) {
        const char *rest = text_after((*ret)->name, name);

        if (!(*ret)->is_of_operators)
            continue;
        if (rest && (!rest[0] || text_equal(rest, ".csv")))
            return 0;
        text_append(known, sizeof(known), ", ", "%.*s", (int)strcspn((*ret)->name, "."),
                    (*ret)->name);
    }
    return error_usage(error, "--csv takes one of %s", known);
}

static int print_csv(const char *source, const char *name, const json_t *params,
                     struct error *error)
{
    AUTO(session) session = NULL;
    const struct product *table;
    int r = find_table(file_of_table(name), &table, error) ?: source_open(&session, source, error);

    return r < 0 ? r : table->write(session, params, stdout, error);
}

static void note_empty_choice(const json_t *report, const json_t *params)
{
    bool is_narrowed = json_at(params, "step") || json_at(params, "batch") ||
                       json_at(params, "model") || json_at(params, "phase");

    if (is_narrowed && json_array_size(json_at(report, "units")) == 0)
        say(stderr, "warning: no operator fits that --phase, --step, --batch or --model; without "
                    "them, the output lists those that the session has");
}

static void note_cut_tables(const json_t *report)
{
    const json_t *name;
    size_t i;

    json_array_foreach (json_at(report, "cut_tables"), i, name)
        say(stderr,
            "warning: the table %s is cut short; --csv has every row, and --rank narrows it",
            CELL(name, "", NULL));
}

static int run(const struct invocation *call, struct error *error)
{
    const char *source = call->operands[0] ?: "latest",
               *csv = params_text(call->options, "csv", NULL);
    json_auto_t *params = options_of(call, operator_params), *report = NULL;

    if (csv && call->wants_json)
        return error_usage(error, "--csv and --json exclude each other");
    if (csv)
        return print_csv(source, csv, params, error);

    int r = source_ask(source, "/operators", operators_report, params, &report, error);
    if (r < 0)
        return r;
    if (json_array_size(json_at(report, "profiles")) == 0)
        return error_set(error, -ENODATA, "no_operators", "%s has no operators%s", source,
                         json_object_get(params, "rank")
                             ? " of that rank"
                             : "; record with --level kernel or operator, or import a profile");
    terminal_progress_end();
    (call->wants_json ? terminal_json : operators_print)(report);
    note_empty_choice(report, params);
    note_cut_tables(report);
    return 0;
}

const struct verb verb_operators = {
    .name = "operators",
    .operands = "[SESSION]",
    .summary = "Print the top operators, each rank's time, communication and memory",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file.",
    .max_operands = 1,
    .options = { operator_params, options },
    .run = run,
};
