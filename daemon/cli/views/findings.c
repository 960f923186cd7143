#include "cli/views/findings.h"

#include "base/json.h"
#include "base/text.h"
#include "cli/views/stacks.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define INDENT 12

static void print_paragraph(const char *lead, const char *text)
{
    printf("%-*s", INDENT, lead);
    terminal_wrap(text ?: "", INDENT);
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
    AUTO_FREE char *line = text_format(
        "%s%s%s at %s, from %.1f s to %.1f s: %s", CELL(finding, "rule", NULL),
        instance ? " in " : "", instance ?: "",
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
    print_paragraph("  Evidence", line);
    json_array_foreach (json_at(evidence, "functions"), i, value)
        say(stdout, "%-*s%s ms in %s (%s:%s), %s", INDENT, i == 0 ? "  Python" : "",
            CELL(value, "ms", cell_whole), CELL(value, "qualified_name", NULL),
            CELL(value, "module", NULL), CELL(value, "line", cell_whole),
            CELL(value, "owner", NULL));
    stacks_print_briefly(json_at(evidence, "stacks"), INDENT);
    json_array_foreach (json_at(evidence, "effects"), i, value)
        print_paragraph("  Effect", json_string_value(json_at(value, "title")));
    print_paragraph("  Advice", json_string_value(json_at(finding, "advice")));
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
        if (has_details)
            print_details(finding);
    }
}
