/* npuprof diagnose and explain. */
#include "analysis/diagnosis/explain.h"
#include "analysis/diagnosis/findings.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/findings.h"
#include "cli/views/summary.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "output/product.h"

static void print_diagnosis(const json_t *diagnosis, const json_t *session)
{
    summary_print_session(session);
    putchar('\n');
    diagnosis_print(diagnosis, session);
}

static int describe(struct session *session, UNUSED const json_t *params, json_t **ret,
                    struct error *error)
{
    return session_describe(session, ret, error);
}

static int run_diagnose(const struct invocation *call, struct error *error)
{
    const char *source = call->operands[0] ?: "latest";
    json_auto_t *params = options_of(call, findings_params), *session = NULL, *diagnosis = NULL;
    int r = source_ask(source, "", describe, NULL, &session, error);

    if (r >= 0 && text_equal(source, "latest")) /* a newer one could come between the two calls */
        source = json_string_value(json_at(session, "id")) ?: source;
    r = r ?: source_ask(source, "/findings", product_findings, params, &diagnosis, error);
    terminal_progress_end();
    if (r < 0)
        return r;
    if (call->wants_json)
        terminal_json(diagnosis);
    else
        print_diagnosis(diagnosis, session);
    return 0;
}

const struct verb verb_diagnose = {
    .name = "diagnose",
    .operands = "[SESSION]",
    .summary = "Say where the time went, and what to do about it",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file.",
    .max_operands = 1,
    .options = { findings_params },
    .run = run_diagnose,
};

/* Who is to blame for a part. */
static void cell_culprit(const json_t *part, char cell[static CELL_SIZE])
{
    const json_t *first = json_array_get(json_at(part, "behind"), 0);

    cell[0] = '\0';
    if (first)
        snprintf(cell, CELL_SIZE, "%.40s ms behind %.256s (%.40s tokens)", CELL(first, "ms", NULL),
                 CELL(first, "id", NULL), CELL(first, "input_tokens", NULL));
    else if (json_at(part, "rank"))
        snprintf(cell, CELL_SIZE, "rank %.40s", CELL(part, "rank", NULL));
}

static void print_explanation(const json_t *request)
{
    static const struct column columns[] = {
        { "CAUSE", "cause" },
        { "ms", "ms" },
        { "SHARE", "share", cell_percent },
        { "MOSTLY", "", cell_culprit, .is_optional = true },
        { 0 },
    };
    json_auto_t *parts = json_deep_copy(json_at(request, "parts"));
    json_t *part;
    size_t i;

    say(stdout, "Request %s of %s: %s ms from %.3f s, %s; %s tokens in, %s out",
        CELL(request, "id", NULL), CELL(request, "instance", NULL), CELL(request, "e2e_ms", NULL),
        number_at(request, "start_s"), CELL(request, "outcome", NULL),
        CELL(request, "input_tokens", NULL), CELL(request, "output_tokens", NULL));
    if (json_at(request, "prefill_node"))
        say(stdout, "It was prefilled on %s and decoded on %s.",
            CELL(request, "prefill_node", NULL), CELL(request, "node", NULL));
    if (number_at(request, "matches") > 1)
        say(stdout, "It is the slowest of %s with this id.", CELL(request, "matches", NULL));
    json_array_foreach (parts, i, part) {
        json_object_set_new(
            part, "share",
            json_number_or_null(number_at(part, "ms") / number_at(request, "e2e_ms")));
        if (json_at(part, "on_prefill_node_ms"))
            say(stdout, "It queued for %s ms, %s of them on the prefill node.",
                CELL(part, "ms", NULL), CELL(part, "on_prefill_node_ms", NULL));
    }
    table_print(columns, parts);
}

static void print_explanations(const json_t *answer)
{
    const json_t *requests = json_at(answer, "requests"), *request;
    size_t i;

    if (!requests)
        print_explanation(answer);
    else if (json_array_size(requests) == 0)
        say(stdout, "The session has no requests.");
    json_array_foreach (requests, i, request) {
        if (i > 0)
            putchar('\n');
        print_explanation(request);
    }
}

static int run_explain(const struct invocation *call, struct error *error)
{
    const char *source = call->operands[0] ?: "latest";
    const char *id = call->operand_count > 1 ? call->operands[1] : NULL;
    json_auto_t *params = options_of(call, explain_params), *answer = NULL;
    int r = id ? params_set_text(params, explain_params, "request", id, error) : 0;

    r = r ?: source_ask(source, "/explain", explain_build, params, &answer, error);
    terminal_progress_end();
    if (r >= 0)
        (call->wants_json ? terminal_json : print_explanations)(answer);
    return r;
}

const struct verb verb_explain = {
    .name = "explain",
    .operands = "[SESSION [REQUEST]]",
    .summary = "Divide a request's time among its causes",
    .details = "SESSION is an id, a name, 'latest' (the default), or the path of a session file. "
               "REQUEST is the "
               "engine's id for a request, or the caller's; without it, the slowest is explained.",
    .max_operands = 2,
    .options = { explain_params },
    .run = run_explain,
};
