#include "cli/views/summary.h"

#include <math.h>

#include "analysis/efficiency/model_facts.h"
#include "base/params.h"
#include "base/text.h"
#include "cli/views/findings.h"
#include "cli/views/histograms.h"
#include "cli/views/language.h"
#include "cli/views/operators.h"
#include "cli/views/terminal.h"

#define FIELD(path) CELL(summary, path, NULL)

/* A row of a table that is made from several members of one object. */
struct titled_key {
    const char *title, *key;
};

static const char *simulated_mark(const json_t *object)
{
    return json_is_true(json_at(object, "simulated")) ? " (simulated)" : "";
}

void cell_model(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.200s%s", CELL(value, "model", NULL),
             PHRASE(simulated_mark(value)));
}

void cell_memory(const json_t *metrics, char cell[static CELL_SIZE])
{
    bool is_ddr = !json_at(metrics, "npu.hbm_total_mib") && json_at(metrics, "npu.ddr_total_mib");

    snprintf(cell, CELL_SIZE, "%.20s / %.20s",
             CELL(metrics, is_ddr ? "npu.ddr_used_mib" : "npu.hbm_used_mib", cell_whole),
             CELL(metrics, is_ddr ? "npu.ddr_total_mib" : "npu.hbm_total_mib", cell_whole));
}

static void print_section(const struct column *columns, const json_t *rows)
{
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows);
}

/* Leaves out those that counted nothing. */
static json_t *titled_rows(const json_t *object, const struct titled_key *members,
                           const char *count)
{
    json_t *rows = json_array();

    for (; members->title; members++) {
        json_auto_t *row = json_copy(json_at(object, members->key));

        json_object_set_new(row, "title", json_string(members->title));
        if (number_at(row, count) > 0)
            json_array_append(rows, row);
    }
    return rows;
}

static void print_members(const struct column *columns, const json_t *object,
                          const struct titled_key *members)
{
    json_auto_t *rows = titled_rows(object, members, "count");

    print_section(columns, rows);
}

/* A trigger says what happened both in the name and in a label, and once is enough to read. */
void cell_labels(const json_t *session, char cell[static CELL_SIZE])
{
    json_auto_t *labels = json_copy(json_at(session, "labels"));
    const char *trigger = json_string_value(json_at(labels, "trigger"));
    const char *what_happened = trigger ? params_text(labels, trigger, NULL) : NULL;

    if (what_happened && strstr(json_text_at(session, "name"), what_happened))
        json_object_del(labels, trigger);
    if (labels)
        cell_plain(labels, cell);
}

void summary_print_session(const json_t *session)
{
    const char *name = json_string_value(json_at(session, "name")) ?: "";

    terminal_label("Session", LABEL_WIDTH);
    say(stdout, "%s%s%s", CELL(session, "id", NULL), name[0] ? "  " : "", name);
    say(stdout, "Window      %s from %s, %s", CELL(session, "duration_s", cell_seconds),
        CELL(session, "started_at", cell_time), CELL(session, "state", NULL));
    if (json_object_size(json_at(session, "labels")) > 0) {
        terminal_label("Labels", LABEL_WIDTH);
        say(stdout, "%s", CELL(session, "", cell_labels));
    }
}

static void print_lone_instance(const json_t *summary)
{
    if (json_array_size(json_at(summary, "instances")) == 1) {
        const json_t *instance = json_array_get(json_at(summary, "instances"), 0);
        const char *engine = json_string_value(json_at(instance, "engine"));
        const char *version = json_string_value(json_at(instance, "engine_version"));

        if (engine)
            say(stdout, "Instance    %s, on %s%s%s", CELL(instance, "name", NULL), engine,
                version ? " " : "", version ?: "");
        else
            say(stdout, "Instance    %s", CELL(instance, "name", NULL));
    }
}

/* With the limits, since a bare 500 is seconds and is often meant as ms. */
static void print_goodput(const json_t *summary)
{
    char limits[2 * CELL_SIZE] = "";

    if (json_at(summary, "goodput/ttft_limit_ms"))
        text_append(limits, sizeof(limits), ", ", "TTFT %s ms", FIELD("goodput/ttft_limit_ms"));
    if (json_at(summary, "goodput/tpot_limit_ms"))
        text_append(limits, sizeof(limits), ", ", "TPOT %s ms", FIELD("goodput/tpot_limit_ms"));
    say(stdout, "Goodput     %s requests/s; %s requests (%s) were within %s",
        FIELD("goodput/requests_per_s"), FIELD("goodput/requests"),
        CELL(summary, "goodput/share", cell_percent), limits);
}

static void print_energy(const json_t *summary)
{
    const json_t *instance;
    size_t i;

    say(stdout, "Energy      %s J for each output token, at %s W%s",
        FIELD("energy/joules_per_output_token"), CELL(summary, "energy/mean_power_w", cell_whole),
        simulated_mark(json_at(summary, "energy")));
    json_array_foreach (json_at(summary, "instances"), i, instance)
        if (json_at(instance, "energy") &&
            !json_equal(json_at(instance, "energy"), json_at(summary, "energy")))
            say(stdout, "            %s J at %s W on the cards of %s alone",
                CELL(instance, "energy/joules_per_output_token", NULL),
                CELL(instance, "energy/mean_power_w", cell_whole), CELL(instance, "name", NULL));
}

static void print_counts(const json_t *summary)
{
    say(stdout, "Requests    %s finished, %s aborted, %s failed, %s partial",
        FIELD("requests/finished"), FIELD("requests/aborted"), FIELD("requests/failed"),
        FIELD("requests/partial"));
    if (number_at(summary, "requests/unfinished") > number_at(summary, "requests/waiting"))
        say(stdout, "Unfinished  %s in flight at the end, the oldest for %s ms",
            FIELD("requests/unfinished"), FIELD("requests/oldest_unfinished_ms"));
    if (number_at(summary, "requests/waiting") > 0)
        say(stdout, "Waiting     %s without a token at the end, the oldest for %s ms",
            FIELD("requests/waiting"), FIELD("requests/oldest_waiting_ms"));
    say(stdout, "Tokens      %s in, %s out%s", FIELD("requests/input_tokens"),
        FIELD("requests/output_tokens"),
        number_at(summary, "requests/partial") > 0 ? " (of the finished requests)" : "");
    say(stdout, "Throughput  %s requests/s, %s input tokens/s, %s output tokens/s",
        FIELD("throughput/requests_per_s"), FIELD("throughput/input_tokens_per_s"),
        FIELD("throughput/output_tokens_per_s"));
    if (json_at(summary, "goodput"))
        print_goodput(summary);
}

static void print_latencies(const json_t *summary)
{
    static const struct titled_key latencies[] = {
        { "TTFT", "ttft_ms" },
        { "  opening burst", "opening_burst/ttft_ms" },
        { "  after it", "opening_burst/later_ttft_ms" },
        { "TPOT", "tpot_ms" },
        { "ITL", "itl_ms" },
        { "Front end", "frontend_ms" },
        { "Pickup", "pickup_ms" },
        { "Queue", "queue_ms" },
        { "End to end", "e2e_ms" },
        { 0 },
    };
    static const struct column columns[] = {
        { "LATENCY ms", "title" }, { "COUNT", "count" }, { "MEAN", "mean" },
        { "MIN", "min" },          { "P50", "p50" },     { "P90", "p90" },
        { "P99", "p99" },          { "MAX", "max" },     { 0 },
    };

    print_members(columns, summary, latencies);
}

/* An imported operator profile has no requests or events to count. */
static bool is_from_engines(const json_t *summary)
{
    return !json_at(summary, "operators") || json_array_size(json_at(summary, "instances")) > 0;
}

void summary_print_headline(const json_t *summary)
{
    if (!is_from_engines(summary))
        return;
    print_counts(summary);
    print_latencies(summary);
}

static const struct titled_key batch_kinds[] = {
    { "Prefill", "prefill" },
    { "Decode", "decode" },
    { "Mixed", "mixed" },
    { 0 },
};

static void print_batches(const json_t *summary)
{
    static const struct column columns[] = {
        { "BATCHES", "title" },
        { "COUNT", "count" },
        { "MEAN SIZE", "size/mean" },
        { "MEAN TOKENS", "tokens/mean" },
        { "STEP P50 ms", "step_ms/p50" },
        { "STEP P99 ms", "step_ms/p99" },
        { 0 },
    };

    print_members(columns, json_at(summary, "batches"), batch_kinds);
}

/* An engine that states nothing of its model is not nagged. */
static void print_efficiency(const json_t *group, const char *name)
{
    static const struct column columns[] = {
        { "PER CHIP", "title" },
        { "TFLOP/S", "tflops" },
        { "OF PEAK", "compute_share", cell_percent, .is_optional = true },
        { "MEMORY GB/S", "gb_per_s" },
        { "OF PEAK", "bandwidth_share", cell_percent, .is_optional = true },
        { 0 },
    };
    const json_t *efficiency = json_at(group, "efficiency");
    const char *reason = json_string_value(json_at(efficiency, "reason"));

    if (!efficiency || (reason && text_equal(reason, MODEL_NOT_STATED)))
        return;
    putchar('\n');
    if (reason)
        say(stdout, "Peaks       %s%s%s", name ?: "", name ? ": " : "", reason);
    else
        say(stdout, "Peaks       %s%s%s TFLOP/s and %s GB/s on each %s%s", name ?: "",
            name ? ": " : "", CELL(efficiency, "peak_tflops", cell_whole),
            CELL(efficiency, "peak_gb_per_s", cell_whole),
            json_string_value(json_at(efficiency, "chip")) ?: "chip", simulated_mark(efficiency));

    json_auto_t *rows = titled_rows(efficiency, batch_kinds, "batches");
    if (json_array_size(rows) > 0)
        table_print(columns, rows);
}

static void print_efficiencies(const json_t *summary)
{
    const json_t *instances = json_at(summary, "instances"), *instance;
    size_t i;

    json_array_foreach (instances, i, instance)
        print_efficiency(instance, json_array_size(instances) > 1
                                       ? json_string_value(json_at(instance, "name"))
                                       : NULL);
}

static void print_groups(const char *title, const json_t *groups)
{
    const struct column columns[] = {
        { title, "name" },
        { "FINISHED", "requests/finished" },
        { "REQ/S", "throughput/requests_per_s" },
        { "OUT TOK/S", "throughput/output_tokens_per_s" },
        { "TTFT P50 ms", "ttft_ms/p50" },
        { "P99", "ttft_ms/p99" },
        { "P99 AFTER BURST", "opening_burst/later_ttft_ms/p99", .is_optional = true },
        { "TPOT P50 ms", "tpot_ms/p50" },
        { "P99", "tpot_ms/p99" },
        { "GOOD", "goodput/share", cell_percent, .is_optional = true },
        { 0 },
    };

    print_section(columns, groups);
}

static void cell_clock(const json_t *node, char cell[static CELL_SIZE])
{
    if (json_at(node, "clock_bound_ms"))
        snprintf(cell, CELL_SIZE, "%+.3f ± %.3f", number_at(node, "clock_offset_ms"),
                 ceil(1000 * number_at(node, "clock_bound_ms")) / 1000);
    else
        snprintf(cell, CELL_SIZE, "%s", PHRASE("unknown"));
}

static void print_nodes(const json_t *summary)
{
    static const struct column columns[] = {
        { "NODE", "name" },
        { "CLOCK OFFSET ms", "", cell_clock },
        { "PREFILLED", "prefilled_requests" },
        { "FINISHED", "requests/finished" },
        { "OUT TOK/S", "throughput/output_tokens_per_s" },
        { "TTFT P50 ms", "ttft_ms/p50" },
        { "TPOT P50 ms", "tpot_ms/p50" },
        { 0 },
    };

    print_section(columns, json_at(summary, "nodes"));
}

static void print_devices(const json_t *summary)
{
    static const struct column columns[] = {
        { "NODE", "node", .is_optional = true },
        { "NPU", "id" },
        { "MODEL", "", cell_model },
        { "AICORE %", "counters/npu.aicore_util_pct/mean", cell_whole },
        { "MIN MHz", "counters/npu.aicore_freq_mhz/min", cell_whole },
        { "MAX HBM MiB", "counters/npu.hbm_used_mib/max", cell_whole, .is_optional = true },
        { "MAX DDR MiB", "counters/npu.ddr_used_mib/max", cell_whole, .is_optional = true },
        { "MEAN W", "counters/npu.power_w/mean", cell_whole },
        { "MAX °C", "counters/npu.temperature_c/max", cell_whole },
        { 0 },
    };

    print_section(columns, json_at(summary, "devices"));
}

static void print_operator_captures(const json_t *summary)
{
    static const struct column columns[] = {
        { "NODE", "node", .is_optional = true },
        { "PROFILED RANK", "rank" },
        { "PID", "pid" },
        { "STEPS", "steps" },
        { "PAUSED ms", "pause_ms" },
        { "OPERATORS", "state" },
        { 0 },
    };

    print_section(columns, json_at(summary, "operator_captures"));
}

static void print_pace(const json_t *summary)
{
    if (number_at(summary, "pace/overlapped_steps") > 0)
        say(stdout,
            "Overlap     %s steps first waited for the one before, which step times leave out",
            FIELD("pace/overlapped_steps"));
    if (number_at(summary, "pace/timed_steps") > 0)
        say(stdout, "Pace        set by the host in %s of %s steps, by the device in the rest",
            CELL(summary, "pace/host_paced_share", cell_percent), FIELD("pace/timed_steps"));
    if (json_at(summary, "pace/device_gap_share"))
        say(stdout, "Device gaps %s of the time, %s ms a step; only kernels show idling in a step",
            CELL(summary, "pace/device_gap_share", cell_percent), FIELD("pace/device_gap_ms/mean"));
}

static void print_resources(const json_t *summary)
{
    if (json_at(summary, "batches/kv_usage/max"))
        say(stdout, "KV cache    %s used on average, %s at most",
            CELL(summary, "batches/kv_usage/mean", cell_percent),
            CELL(summary, "batches/kv_usage/max", cell_percent));
    if (number_at(summary, "preemptions/count") > 0)
        say(stdout, "Preempted   %s requests, %s times in all", FIELD("preemptions/requests"),
            FIELD("preemptions/count"));
    if (json_at(summary, "prefix_cache/hit_rate"))
        say(stdout, "Prefix hits %s of input tokens",
            CELL(summary, "prefix_cache/hit_rate", cell_percent));
    if (json_at(summary, "speculation/acceptance_rate"))
        say(stdout, "Drafts      %s accepted",
            CELL(summary, "speculation/acceptance_rate", cell_percent));
    if (json_at(summary, "energy"))
        print_energy(summary);
    if (json_at(summary, "host/counters/host.cpu_pct"))
        say(stdout, "Host CPU    %s %% on average, %s %% at most",
            CELL(summary, "host/counters/host.cpu_pct/mean", cell_whole),
            CELL(summary, "host/counters/host.cpu_pct/max", cell_whole));
}

void summary_print(const json_t *summary)
{
    summary_print_session(json_at(summary, "session"));
    print_lone_instance(summary);
    summary_print_headline(summary);
    histograms_print(json_at(summary, "histograms"));
    print_batches(summary);
    print_efficiencies(summary);
    if (json_array_size(json_at(summary, "instances")) > 1)
        print_groups("INSTANCE", json_at(summary, "instances"));
    print_nodes(summary);
    print_groups("PHASE", json_at(summary, "phases"));
    print_devices(summary);
    print_operator_captures(summary);
    operators_print_summary(summary);
    putchar('\n');
    print_pace(summary);
    print_resources(summary);
    findings_print(json_at(summary, "findings"), json_at(summary, "session"), false);
    if (is_from_engines(summary))
        say(stdout, "Receipt     %s events produced, %s stored, %s dropped",
            FIELD("receipt/events/produced"), FIELD("receipt/events/stored"),
            FIELD("receipt/events/dropped"));
    terminal_list("Warning     ", json_at(summary, "receipt/warnings"));
}
