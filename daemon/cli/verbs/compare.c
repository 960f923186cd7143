/* npuprof compare. */
#include "analysis/compare/compare.h"

#include <math.h>

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/language.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define RANKED_MAX 10

static int add_run(struct compared_side *side, const char *source, const json_t *params,
                   struct error *error)
{
    AUTO(session) session = NULL;

    terminal_progress("Reading %s", source);
    return source_open(&session, source, error) ?: compared_side_add(side, session, params, error);
}

static int add_namesakes(struct compared_side *side, const char *name, const json_t *params,
                         struct error *error)
{
    json_auto_t *reply = NULL;
    int r = client_call("GET", "/sessions", NULL, &reply, error);
    const json_t *sessions = json_at(reply, "sessions");

    for (size_t i = json_array_size(sessions); r >= 0 && i-- > 0;) {
        const json_t *session = json_array_get(sessions, i);
        const char *own = json_string_value(json_at(session, "name"));

        if (own && text_equal(own, name))
            r = add_run(side, CELL(session, "id", NULL), params, error);
    }
    return r;
}

/* Reruns usually share a name, which then stands for them all. */
static int add_runs(struct compared_side *side, const char *source, const json_t *params,
                    struct error *error)
{
    int r = add_run(side, source, params, error);

    return r < 0 && text_equal(error->code, "ambiguous_name")
               ? add_namesakes(side, source, params, error)
               : r;
}

static int read_side(struct compared_side *side, char *sources, const json_t *params,
                     struct error *error)
{
    if (access(sources, F_OK) == 0 && source_is_path(sources)) /* a path may hold a comma */
        return add_run(side, sources, params, error);

    int r = 0;
    for (char *source; r >= 0 && (source = strsep(&sources, ","));)
        r = source[0]
                ? add_runs(side, source, params, error)
                : error_usage(error, "a side is SESSION or SESSION,SESSION,... with none empty");
    return r;
}

static void cell_change(const json_t *value, char cell[static CELL_SIZE])
{
    double change = json_number_value(value);

    snprintf(cell, CELL_SIZE, "%+.1f %%", fabs(change) < 0.05 ? 0 : change); /* never -0.0 */
}

static void cell_growth(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%+.2f", json_number_value(value));
}

static void cell_interval(const json_t *row, char cell[static CELL_SIZE])
{
    const json_t *low = json_at(row, "low_pct"), *high = json_at(row, "high_pct");
    char english[CELL_SIZE];

    snprintf(english, sizeof(english), low && high ? "%+.1f to %+.1f %%" : "-",
             json_number_value(low), json_number_value(high));
    snprintf(cell, CELL_SIZE, "%s", PHRASE(english));
}

// clang-format off
#define DIFFERENCE_COLUMNS \
    { "A", "a" }, { "B", "b" }, { "CHANGE", "change_pct", cell_change }, \
    { "95 % INTERVAL", "", cell_interval }
#define KERNEL_COLUMNS \
    { "CALLS A", "a_calls" }, { "CALLS B", "b_calls" }, { "FIGURE", "metric" }, DIFFERENCE_COLUMNS, \
    { "COST us", "cost_us" }, { "B IS", "verdict" }
#define PHASE_COLUMN { "PHASE", "phase", .is_optional = true }
// clang-format on

static const struct section {
    const char *path;
    struct column columns[13];
    bool is_ranked; /* within each phase */
} sections[] = {
    { "why", { { "WHY", "cause" }, { "ms A REQUEST, B LESS A", "ms", cell_growth } } },
    { "metrics", { { "METRIC", "metric" }, DIFFERENCE_COLUMNS, { "B IS", "verdict" } } },
    { "operators", { { "OPERATORS", "metric" }, DIFFERENCE_COLUMNS, { "B IS", "verdict" } } },
    { "kernels", { PHASE_COLUMN, { "KERNEL", "kernel" }, KERNEL_COLUMNS }, true },
    { "shapes",
      { PHASE_COLUMN, { "KERNEL", "kernel" }, KERNEL_COLUMNS, { "INPUT SHAPES", "input_shapes" } },
      true },
    { "functions",
      { { "PYTHON FUNCTION", "qualified_name" },
        { "MODULE", "module" },
        { "B LESS A", "self_change", cell_growth },
        { "UNIT", "unit" } } },
    { "changes", { { "WHAT CHANGED", "what" }, { "A", "a" }, { "B", "b" } } },
    { "gates",
      { { "GATE", "metric" },
        { "LIMIT %", "limit_pct" },
        { "CHANGE", "change_pct", cell_change },
        { "INTERVAL", "", cell_interval },
        { "AT %", "confidence_pct" },
        { "RESULT", "result" },
        { "WHY", "reason", .is_optional = true } } },
};

/* The JSON has the longer lists. */
static json_t *rows_to_print(const struct section *section, const json_t *comparison)
{
    json_t *all = json_at(comparison, section->path), *rows = json_array(), *row;
    size_t i;

    json_array_foreach (all, i, row)
        if (!section->is_ranked || i < RANKED_MAX ||
            !json_equal(json_object_get(row, "phase"),
                        json_object_get(json_array_get(all, i - RANKED_MAX), "phase")))
            json_array_append(rows, row);
    return rows;
}

static void print_text(const json_t *comparison)
{
    terminal_wrap(json_string_value(json_at(comparison, "conclusion")), 0);
    putchar('\n');
    for (const char *const *side = (const char *const[]){ "a", "b", NULL }; *side; side++) {
        const json_t *session;
        size_t i;

        json_array_foreach (json_at(comparison, *side), i, session)
            say(stdout, "%s  %s  %s", **side == 'a' ? "A" : "B", CELL(session, "id", NULL),
                json_string_value(json_at(session, "name")) ?: "");
    }
    for (size_t i = 0; i < LENGTH(sections); i++) {
        json_auto_t *rows = rows_to_print(&sections[i], comparison);

        if (json_array_size(rows)) {
            putchar('\n');
            table_print(sections[i].columns, rows);
        }
    }
    putchar('\n');
    terminal_list("Warning     ", json_at(comparison, "warnings"));
}

/* Names and settings are other people's text, and must not become links, mentions or HTML. */
static void put_markdown(const char *text)
{
    AUTO_FREE char *escaped = terminal_escape(text);

    for (const char *c = escaped; c && *c; c++) {
        if (strchr("\\`*_[]<>|~&#!$", *c))
            putchar('\\');
        putchar(*c);
        if (*c == '@' || text_after(c, "://"))
            fputs("&#8203;", stdout);
    }
}

static void print_markdown_table(const struct column *columns, const json_t *rows)
{
    const json_t *row;
    size_t i;

    for (const struct column *column = columns; column->title; column++)
        printf("| %s ", PHRASE(column->title));
    puts("|");
    for (const struct column *column = columns; column->title; column++)
        fputs("|---", stdout);
    puts("|");
    json_array_foreach (rows, i, row) {
        for (const struct column *column = columns; column->title; column++) {
            fputs("| ", stdout);
            put_markdown(column_cell(column, row, (char[CELL_SIZE]){ 0 }));
            putchar(' ');
        }
        puts("|");
    }
    putchar('\n');
}

static void print_markdown(const json_t *comparison)
{
    const json_t *warning;
    size_t i;

    AUTO_FREE char *conclusion = language_text(json_text_at(comparison, "conclusion"));
    printf("### npuprof: %s%s%s\n\n%s\n\n", PHRASE("B against A"),
           json_at(comparison, "result") ? ": " : "", PHRASE(json_text_at(comparison, "result")),
           conclusion ?: "");
    say(stdout, "Runs: %zu of A, %zu of B.", json_array_size(json_at(comparison, "a")),
        json_array_size(json_at(comparison, "b")));
    putchar('\n');
    for (size_t n = 0; n < LENGTH(sections); n++) {
        size_t section = (n + LENGTH(sections) - 1) % LENGTH(sections); /* the gates first */
        json_auto_t *rows = rows_to_print(&sections[section], comparison);

        if (json_array_size(rows))
            print_markdown_table(sections[section].columns, rows);
    }
    json_array_foreach (json_at(comparison, "warnings"), i, warning) {
        AUTO_FREE char *text = language_text(json_string_value(warning));

        fputs("- ", stdout);
        put_markdown(text ?: "");
        putchar('\n');
    }
}

static int run_compare(const struct invocation *call, struct error *error)
{
    static const int statuses[] = { [GATE_PASS] = EXIT_SUCCESS,
                                    [GATE_INCONCLUSIVE] = EXIT_INCONCLUSIVE,
                                    [GATE_FAIL] = EXIT_FAILURE };
    CLEANUP(compared_side_clear) struct compared_side a = { 0 };
    CLEANUP(compared_side_clear) struct compared_side b = { 0 };
    const json_t *texts = json_at(call->options, "gate");
    struct gate gates[PARAM_ITEMS_MAX];
    enum gate_result result;
    json_auto_t *of_a = compare_baseline_params(call->options);
    int r = of_a ? 0 : error_no_memory(error);

    for (size_t i = 0; r >= 0 && i < json_array_size(texts); i++)
        r = gate_parse(&gates[i], json_string_value(json_array_get(texts, i)), error);
    r = r ?: read_side(&a, call->operands[0], of_a, error);
    r = r ?: read_side(&b, call->operands[1], call->options, error);
    terminal_progress_end();
    if (r < 0)
        return r;

    json_auto_t *comparison = compare_sides(&a, &b, gates, json_array_size(texts), &result);
    if (!comparison)
        return error_no_memory(error);
    if (call->wants_json)
        terminal_json(comparison);
    else
        (params_flag(call->options, "markdown", false) ? print_markdown : print_text)(comparison);
    return statuses[result];
}

static const struct param compare_options[] = {
    { "gate", PARAM_LIST, 1, 128, .help = "METRIC:PERCENT: fail if B is worse by more than that" },
    { "markdown", PARAM_BOOLEAN, .help = "Print Markdown, as for a pull request" },
    { 0 },
};

const struct verb verb_compare = {
    .name = "compare",
    .operands = "A B",
    .summary = "Say how B differs from A, and how sure that is",
    .details = "A side is a SESSION, several runs joined by commas, or a name that they share. "
               "With --gate ttft_ms.p50:10, "
               "the exit status is 0 if B is at most 10 % worse, 1 if it is more, both with 95 % "
               "confidence, and 3 if the runs cannot tell. Give three or more runs a side.",
    .min_operands = 2,
    .max_operands = 2,
    .options = { compare_options, compare_params },
    .run = run_compare,
};
