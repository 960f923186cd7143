#include "cli/views/history.h"

#include <math.h>

#include "base/histogram.h"
#include "base/text.h"
#include "cli/views/language.h"
#include "cli/views/terminal.h"
#include "cli/views/view.h"
#include "session/cause.h"

#define EVENTS_SHOWN 20

static void cell_figure(const json_t *value, char cell[static CELL_SIZE])
{
    double number = json_number_value(value);

    snprintf(cell, CELL_SIZE, "%.*f", number < 0.995 && number > 0 ? 2 : number < 99.95, number);
}

static void cell_unless_zero(const json_t *value, char cell[static CELL_SIZE])
{
    if (json_number_value(value) > 0)
        cell_whole(value, cell);
}

/* The largest part of TTFT, which a ledger lists first. */
static void cell_first_cause(const json_t *entries, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s", PHRASE(json_text_at(json_array_get(entries, 0), "cause")));
}

static void print_figures(const char *title, const json_t *rows)
{
    const struct column columns[] = {
        { title, "label" },
        { "REQUESTS", "requests", cell_whole },
        { "FAILED", "failed", cell_unless_zero, .is_optional = true },
        { "TOK/S", "output_tokens_per_s", cell_figure },
        { "TTFT", "ttft_ms/p50", cell_figure },
        { "P99", "ttft_ms/p99", cell_figure },
        { "TPOT", "tpot_ms/p50", cell_figure },
        { "P99", "tpot_ms/p99", cell_figure },
        { "NPU %", "devices/aicore_util_pct", cell_whole, .is_optional = true },
        { "FIRINGS", "firings", cell_unless_zero, .is_optional = true },
        { "MOST OF TTFT", "ledger/ttft_ms", cell_first_cause, .is_optional = true },
        { 0 },
    };

    table_print(columns, rows);
    say(stdout, "TTFT and TPOT are medians in ms.");
}

static void add_row(json_t *rows, const char *label, json_t *figures)
{
    json_t *row = json_copy(figures);

    json_object_set_new(row, "label", json_string(label));
    json_array_append_new(rows, row);
}

static bool has_baseline(const json_t *history)
{
    return text_equal(json_text_at(history, "basis/kind"), "baseline");
}

static void print_intervals(const json_t *history)
{
    json_auto_t *rows = json_array();
    json_t *interval;
    size_t i;

    json_array_foreach (json_at(history, "intervals"), i, interval)
        add_row(rows, CELL(interval, "start", cell_minute), interval);
    add_row(rows, PHRASE("in all"), json_at(history, "total"));
    add_row(rows, PHRASE(has_baseline(history) ? "baseline" : "usual"), json_at(history, "usual"));
    print_figures("START", rows);
}

static void add_causes(json_t *by_cause, const json_t *history, const char *path, const char *key)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (json_at(history, path), i, entry) {
        const char *cause = json_text_at(entry, "cause");

        if (!json_object_get(by_cause, cause) && number_at(entry, "ms") >= 0.05)
            json_object_set_new(
                by_cause, cause,
                json_pack("{s:s, s:s}", "cause", cause, "phrase", cause_phrase(cause)));
        json_object_set(json_object_get(by_cause, cause), key, json_at(entry, "ms"));
    }
}

static void print_ledger(const json_t *history)
{
    const char *other = has_baseline(history) ? "BASELINE" : "USUAL";
    const struct column columns[] = {
        { "MEAN ms", "cause" },
        { "TTFT", "ttft", cell_figure },
        { other, "usual_ttft", cell_figure, .is_optional = true },
        { "DECODING", "decode", cell_figure, .is_optional = true },
        { other, "usual_decode", cell_figure, .is_optional = true },
        { "GOES TO", "phrase" },
        { 0 },
    };
    json_auto_t *by_cause = json_object(), *rows = json_array();
    const char *cause;
    json_t *row;

    add_causes(by_cause, history, "total/ledger/ttft_ms", "ttft");
    add_causes(by_cause, history, "total/ledger/decode_ms", "decode");
    add_causes(by_cause, history, "usual/ledger/ttft_ms", "usual_ttft");
    add_causes(by_cause, history, "usual/ledger/decode_ms", "usual_decode");
    json_object_foreach (by_cause, cause, row)
        json_array_append(rows, row);
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows);
}

static void print_basis(const json_t *history)
{
    const char *count = CELL(history, "basis/count", NULL);

    if (has_baseline(history))
        say(stdout, "Against the baseline, which is %s from %s:",
            CELL(history, "usual/duration_s", cell_seconds),
            CELL(history, "usual/start", cell_time));
    else if (text_equal(json_text_at(history, "basis/kind"), "days"))
        say(stdout, "Against the same hours of %s earlier days:", count);
    else
        say(stdout, "Against the %s ranges of this length that came before:", count);
}

static void print_messages(const json_t *items)
{
    json_auto_t *messages = json_array();

    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_append(messages, json_at(json_array_get(items, i), "message"));
    terminal_list("  ", messages);
}

static void print_differences(const json_t *history)
{
    const json_t *differences = json_at(history, "differences");

    if (!differences && has_baseline(history)) {
        say(stdout, "Nothing was recorded in the baseline, so there is nothing to compare with.");
        return;
    }
    if (!differences) {
        say(stdout, "There is too little earlier history to tell what is usual.");
        return;
    }
    print_basis(history);
    print_messages(differences);
    if (json_array_size(differences) == 0)
        say(stdout, "  No figure differs by more than chance would explain.");
    print_messages(json_at(history, "changed_settings"));
}

static void cell_repeats(const json_t *count, char cell[static CELL_SIZE])
{
    if (json_number_value(count) > 1)
        cell_whole(count, cell);
}

static void cell_kind(const json_t *event, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%s",
             PHRASE(json_text_at(event, json_at(event, "trigger") ? "trigger" : "kind")));
}

static void print_events(const json_t *events)
{
    static const struct column columns[] = {
        { "TIME", "time", cell_time },
        { "EVENT", "", cell_kind },
        { "TIMES", "count", cell_repeats, .is_optional = true },
        { "SAVED", "saved", .is_optional = true },
        { "WHAT HAPPENED", "message" },
        { 0 },
    };
    size_t count = json_array_size(events), first = count > EVENTS_SHOWN ? count - EVENTS_SHOWN : 0;
    json_auto_t *rows = json_array();

    if (count == 0)
        return;
    for (size_t i = first; i < count; i++)
        json_array_append(rows, json_array_get(events, i));
    putchar('\n');
    table_print(columns, rows);
    if (first > 0)
        say(stdout, "%zu earlier events are not shown; give a shorter range, or --json.", first);
}

static void print_sessions(const json_t *sessions)
{
    static const struct column columns[] = {
        { "SESSION", "id" },
        { "STARTED", "started_at", cell_time },
        { "LENGTH", "duration_s", cell_seconds },
        { "NAME", "name", .is_optional = true },
        { 0 },
    };

    putchar('\n');
    view_list(columns, sessions, "No saved session covers any of this range.");
}

static bool is_empty(const json_t *history)
{
    return json_array_size(json_at(history, "intervals")) == 0;
}

static void explain_emptiness(const json_t *history)
{
    if (json_at(history, "instance") && json_array_size(json_at(history, "instances")) > 0)
        say(stdout, "Nothing was recorded of %s in this range, but only of %s.",
            CELL(history, "instance", NULL), CELL(history, "instances", NULL));
    else if (json_is_true(json_at(history, "recording")))
        say(stdout, "Nothing was recorded in this range.");
    else
        say(stdout, "Nothing was recorded in this range. The history grows only while the flight "
                    "recorder is on, and it is off.");
}

static void print_range(const json_t *history)
{
    say(stdout, "From %s to %s", CELL(history, "from", cell_time), CELL(history, "to", cell_time));
}

void history_print(const json_t *history)
{
    print_range(history);
    if (is_empty(history)) {
        explain_emptiness(history);
    } else {
        if (json_array_size(json_at(history, "instances")) > 0)
            say(stdout, "Instances: %s",
                CELL(history, json_at(history, "instance") ? "instance" : "instances", NULL));
        if (json_is_true(json_at(history, "simulated")))
            say(stdout, "The NPUs are simulated.");
        putchar('\n');
        print_intervals(history);
        print_ledger(history);
        putchar('\n');
        print_differences(history);
    }
    print_events(json_at(history, "events"));
    print_sessions(json_at(history, "sessions"));
    terminal_list("Warning  ", json_at(history, "warnings"));
}

static double sum_of(const json_t *nodes, const char *key)
{
    double sum = 0;

    for (size_t i = 0; i < json_array_size(nodes); i++)
        sum += number_at(json_at(json_array_get(nodes, i), "history/total"), key);
    return sum;
}

/* Takes the bins out of the nodes' answers. */
static json_t *merge_latency(const json_t *nodes, const char *key)
{
    struct histogram histogram = { 0 };

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *latency = json_at(json_at(json_array_get(nodes, i), "history/total"), key);

        histogram_merge_description(&histogram, latency);
        json_object_del(latency, "bins");
    }
    return histogram_describe(&histogram);
}

json_t *history_sum_nodes(const json_t *nodes)
{
    static const char *const counts[] = {
        "requests",     "finished",      "aborted",     "failed",
        "input_tokens", "output_tokens", "preemptions", "firings"
    };
    static const char *const rates[] = { "requests_per_s", "output_tokens_per_s" };
    static const char *const latencies[] = { "queue_ms", "ttft_ms", "itl_ms", "e2e_ms", "tpot_ms" };
    json_t *total = json_object();

    for (size_t i = 0; i < LENGTH(counts); i++)
        json_object_set_new(
            total, counts[i],
            json_integer((json_int_t)fmin(fmax(sum_of(nodes, counts[i]), 0), 0x1p62)));
    for (size_t i = 0; i < LENGTH(rates); i++)
        json_object_set_new(total, rates[i], json_number_or_null(sum_of(nodes, rates[i])));
    for (size_t i = 0; i < LENGTH(latencies); i++)
        json_object_set_new(total, latencies[i], merge_latency(nodes, latencies[i]));
    return total;
}

static void print_node(const json_t *node)
{
    const json_t *history = json_at(node, "history");

    putchar('\n');
    say(stdout, "Node %s", CELL(node, "name", NULL));
    if (json_is_true(json_at(history, "simulated")))
        say(stdout, "The NPUs are simulated.");
    (is_empty(history) ? explain_emptiness : print_differences)(history);
    print_events(json_at(history, "events"));
    if (json_array_size(json_at(history, "sessions")) > 0)
        print_sessions(json_at(history, "sessions"));
    terminal_list("Warning  ", json_at(history, "warnings"));
}

void history_print_nodes(const json_t *fleet)
{
    json_auto_t *answered = json_array(), *rows = json_array();
    json_t *node;
    size_t i;

    json_array_foreach (json_at(fleet, "nodes"), i, node) {
        if (!json_at(node, "history"))
            continue;
        json_array_append(answered, node);
        if (!is_empty(json_at(node, "history")))
            add_row(rows, json_text_at(node, "name"), json_at(node, "history/total"));
    }
    print_range(json_at(json_array_get(answered, 0), "history"));
    if (json_array_size(rows) > 0) {
        add_row(rows, PHRASE("in all"), json_at(fleet, "total"));
        putchar('\n');
        print_figures("NODE", rows);
    }
    json_array_foreach (answered, i, node)
        print_node(node);
}
