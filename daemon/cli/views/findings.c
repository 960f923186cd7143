#include "cli/views/findings.h"

#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/views/stacks.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "session/cause.h"

#define INDENT 12

static void print_paragraph(const char *lead, const char *text)
{
    terminal_wrap(text ?: "", terminal_label(lead, INDENT));
}

static void print_cost(const json_t *finding, const json_t *session)
{
    char began[CELL_SIZE];
    double cost_ms = number_at(finding, "cost_ms");
    AUTO_FREE char *payers =
        json_at(finding, "share")
            ? text_format(" over %s requests (%s of all request time)",
                          CELL(finding, "requests", NULL), CELL(finding, "share", cell_percent))
            : NULL;
    AUTO_FREE char *cost = text_format(cost_ms < 1000 ? "cost %.3g ms%s" : "cost %.1f s%s",
                                       cost_ms < 1000 ? cost_ms : cost_ms / 1000, payers ?: "");
    const char *instance = json_string_value(json_at(finding, "instance"));
    bool has_phases = json_array_size(json_at(finding, "phases")) > 0;
    AUTO_FREE char *line = text_format(
        "%s%s%s%s%s at %s, from %.1f s to %.1f s: %s", CELL(finding, "rule", NULL),
        instance ? " in " : "", instance ?: "", has_phases ? ", phase " : "",
        has_phases ? CELL(finding, "phases", NULL) : "",
        time_of_day(json_at(session, "started_at"), number_at(finding, "start_s"), began),
        number_at(finding, "start_s"), number_at(finding, "end_s"),
        cost && cost_ms > 0 ? cost : "no measured cost");

    print_paragraph("", line);
}

static void print_details(const json_t *finding)
{
    json_t *evidence = json_at(finding, "evidence"), *value;
    AUTO_FREE char *line = NULL;
    const char *name;
    size_t i;

    json_object_foreach (evidence, name, value) {
        if (json_is_null(value) || text_equal(name, "effects") || text_equal(name, "functions") ||
            text_equal(name, "stacks"))
            continue;

        AUTO_FREE char *before = TAKE(line);
        AUTO_FREE char *nested = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(6));
        line = text_format("%s%s%s=%s", before ?: "", before ? " " : "", name,
                           nested ?: CELL(value, "", NULL));
    }
    print_paragraph("  Advice", json_string_value(json_at(finding, "advice")));
    json_array_foreach (json_at(evidence, "functions"), i, value)
        say(stdout, "%-*s%s ms in %s (%s:%s), %s", INDENT, i == 0 ? "  Python" : "",
            CELL(value, "ms", cell_whole), CELL(value, "qualified_name", NULL),
            CELL(value, "module", NULL), CELL(value, "line", cell_whole),
            CELL(value, "owner", NULL));
    stacks_print_briefly(json_at(evidence, "stacks"), INDENT);
    json_array_foreach (json_at(evidence, "effects"), i, value)
        print_paragraph("  Effect", json_string_value(json_at(value, "title")));
    terminal_wrap_untranslated(line ?: "", terminal_label("  Evidence", INDENT));
    putchar('\n');
}

void findings_print(const json_t *findings, const json_t *session, bool has_details)
{
    const json_t *finding;
    size_t i;

    json_array_foreach (findings, i, finding) {
        const char *severity = CELL(finding, "severity", NULL);

        print_paragraph(text_equal(severity, "critical") ? "Critical"
                        : text_equal(severity, "info")   ? "Note"
                                                         : "Finding",
                        json_string_value(json_at(finding, "title")));
        print_cost(finding, session);
        if (json_at(finding, "gain"))
            print_paragraph("  Gain", json_string_value(json_at(finding, "gain/text")));
        if (has_details)
            print_details(finding);
    }
}

/* Puts one list of a ledger into the rows, which are by cause, and its sum into `total`. */
static void add_column(json_t *rows, json_t *total, const char *key, const json_t *entries)
{
    const json_t *entry;
    double sum_ms = 0;
    size_t i;

    json_array_foreach (entries, i, entry)
        sum_ms += number_at(entry, "ms");
    json_array_foreach (entries, i, entry) {
        const char *cause = json_string_value(json_at(entry, "cause")) ?: "";

        if (!json_object_get(rows, cause))
            json_object_set_new(
                rows, cause,
                json_pack("{s:s, s:s}", "cause", cause, "phrase", cause_phrase(cause)));
        json_object_set_new(json_object_get(rows, cause), key,
                            json_pack("{s:f, s:f}", "ms", number_at(entry, "ms"), "share",
                                      number_at(entry, "ms") / sum_ms));
    }
    if (sum_ms > 0)
        json_object_set_new(total, key, json_pack("{s:f}", "ms", sum_ms));
}

static void cell_tenths(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.1f", json_number_value(value));
}

/* It would print as 0.0 throughout. */
static bool is_negligible(const json_t *row)
{
    return number_at(row, "ttft/ms") + number_at(row, "decode/ms") +
               number_at(row, "slow_ttft/ms") + number_at(row, "slow_decode/ms") <
           0.05;
}

static void print_ledger(const json_t *ledger)
{
    static const struct column columns[] = {
        { "MEAN ms", "cause" },
        { "TTFT", "ttft/ms", cell_tenths },
        { "SLOWEST 10 %", "slow_ttft/ms", cell_tenths },
        { "DECODING", "decode/ms", cell_tenths, .is_optional = true },
        { "SLOWEST 10 %", "slow_decode/ms", cell_tenths, .is_optional = true },
        { "GOES TO", "phrase" },
        { 0 },
    };
    json_auto_t *by_cause = json_object(), *rows = json_array();
    json_auto_t *total = json_pack("{s:s, s:s}", "cause", "in all", "phrase", "");
    const char *cause;
    json_t *row;

    add_column(by_cause, total, "ttft", json_at(ledger, "ttft_ms"));
    add_column(by_cause, total, "decode", json_at(ledger, "decode_ms"));
    add_column(by_cause, total, "slow_ttft", json_at(ledger, "slowest_tenth/ttft_ms"));
    add_column(by_cause, total, "slow_decode", json_at(ledger, "slowest_tenth/decode_ms"));
    json_object_foreach (by_cause, cause, row) {
        double share = MAX(number_at(row, "ttft/share"), number_at(row, "decode/share"));
        size_t place = json_array_size(rows);

        if (is_negligible(row))
            continue;
        while (place > 0 && number_at(json_array_get(rows, place - 1), "share") < share)
            place--;
        json_object_set_new(row, "share", json_real(share));
        json_array_insert(rows, place, row);
    }
    if (json_array_size(rows) > 0 && json_array_append(rows, total) == 0) {
        table_print(columns, rows);
        putchar('\n');
    }
}

static void cell_first_rule(const json_t *findings, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.100s", CELL(json_array_get(findings, 0), "rule", NULL));
}

static void cell_sum(const json_t *entries, char cell[static CELL_SIZE])
{
    const json_t *entry;
    double sum_ms = 0;
    size_t i;

    json_array_foreach (entries, i, entry)
        sum_ms += number_at(entry, "ms");
    snprintf(cell, CELL_SIZE, "%.1f", sum_ms);
}

static void print_phases(const json_t *phases)
{
    static const struct column columns[] = {
        { "PHASE", "name" },
        { "FROM s", "start_s", cell_tenths },
        { "TTFT ms", "ledger/ttft_ms", cell_sum },
        { "DECODING ms", "ledger/decode_ms", cell_sum },
        { "STATE", "state" },
        { "FIRST FINDING", "findings", cell_first_rule },
        { 0 },
    };

    if (json_array_size(phases) > 1) {
        table_print(columns, phases);
        putchar('\n');
    }
}

static void print_changes(const json_t *changes)
{
    const json_t *change;
    size_t i;

    json_array_foreach (changes, i, change)
        print_paragraph("Change", json_string_value(json_at(change, "title")));
    if (json_array_size(changes) > 0)
        putchar('\n');
}

static void print_checks(const json_t *diagnosis)
{
    size_t unchecked = json_array_size(json_at(diagnosis, "not_checked"));
    const char *next = json_string_value(json_at(diagnosis, "record_next"));
    size_t all = unchecked + json_array_size(json_at(diagnosis, "checked"));

    if (unchecked > 0 && next)
        say(stdout, "Not checked %zu of %zu rules (--json says why); next, record %s.", unchecked,
            all, next);
    else if (unchecked > 0)
        say(stdout, "Not checked %zu of %zu rules (--json says why).", unchecked, all);
}

void diagnosis_print(const json_t *diagnosis, const json_t *session)
{
    print_paragraph("Verdict", json_string_value(json_at(diagnosis, "verdict")));
    putchar('\n');
    print_ledger(json_at(diagnosis, "ledger"));
    print_phases(json_at(diagnosis, "phases"));
    print_changes(json_at(diagnosis, "changes"));
    findings_print(json_at(diagnosis, "findings"), session, true);
    print_checks(diagnosis);
}
