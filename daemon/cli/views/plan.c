#include "cli/views/plan.h"

#include "base/text.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define PARAGRAPH_SIZE 2048

static const struct {
    const char *title, *path;
} figures[] = {
    { "TTFT p50, ms", "ttft_ms/p50" },
    { "TTFT p99, ms", "ttft_ms/p99" },
    { "TPOT p50, ms", "tpot_ms/p50" },
    { "TPOT p99, ms", "tpot_ms/p99" },
    { "End to end p50, ms", "e2e_ms/p50" },
    { "Requests/s", "throughput/requests_per_s" },
    { "Output tokens/s", "throughput/output_tokens_per_s" },
};

static void print_basis(const json_t *plan)
{
    const json_t *basis = json_at(plan, "basis");
    char text[PARAGRAPH_SIZE] = "", pace[CELL_SIZE] = "as they arrived";

    if (json_at(basis, "concurrency"))
        snprintf(pace, sizeof(pace), "%.40s at a time", CELL(basis, "concurrency", NULL));
    if (json_at(plan, "phase"))
        text_append(text, sizeof(text), "",
                    "Replayed %s requests of %s in phase '%s', %s, through %s.",
                    CELL(basis, "requests", NULL), CELL(plan, "instance", NULL),
                    CELL(plan, "phase", NULL), pace, CELL(basis, "scheduler", NULL));
    else
        text_append(text, sizeof(text), "", "Replayed %s requests of %s, %s, through %s.",
                    CELL(basis, "requests", NULL), CELL(plan, "instance", NULL), pace,
                    CELL(basis, "scheduler", NULL));
    if (json_at(basis, "same_steps"))
        text_append(text, sizeof(text), " ",
                    "Given the real times, that model forms %s of the real batches.",
                    CELL(basis, "same_steps", cell_percent));
    terminal_wrap(text, 0);
}

static void print_figures(const json_t *plan)
{
    static const struct column columns[] = {
        { "", "title" },
        { "MEASURED", "measured" },
        { "REPLAYED", "replayed" },
        { "PREDICTED", "predicted", .is_optional = true },
        { "90 % FROM", "low", .is_optional = true },
        { "TO", "high", .is_optional = true },
        { 0 },
    };
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < LENGTH(figures); i++) {
        const char *path = figures[i].path;

        // clang-format off
        json_array_append_new(rows, json_pack("{s:s, s:O?, s:O?, s:O?, s:O?, s:O?}",
            "title", figures[i].title,
            "measured", json_at(json_at(plan, "measured"), path),
            "replayed", json_at(json_at(plan, "replayed"), path),
            "predicted", json_at(json_at(plan, "predicted"), path),
            "low", json_at(json_at(plan, "predicted/interval/low"), path),
            "high", json_at(json_at(plan, "predicted/interval/high"), path)));
        // clang-format on
    }
    putchar('\n');
    table_print(columns, rows);
}

static void print_capacity(const char *lead, const json_t *capacity)
{
    const char *bound = json_string_value(json_at(capacity, "bound_by")) ?: "";
    const char *what = text_equal(bound, "ttft_ms")   ? "TTFT passes its limit"
                       : text_equal(bound, "tpot_ms") ? "TPOT passes its limit"
                                                      : "the engine is saturated";
    char text[PARAGRAPH_SIZE] = "";

    if (number_at(capacity, "requests_per_s") > 0)
        text_append(
            text, sizeof(text), "",
            "%s is %s requests/s (%s to %s), %+.0f %% on the measured load. Beyond that, %s", lead,
            CELL(capacity, "requests_per_s", NULL), CELL(capacity, "low", NULL),
            CELL(capacity, "high", NULL), 100 * number_at(capacity, "headroom"), what);
    else
        text_append(text, sizeof(text), "", "%s is 0: under the lightest load, %s", lead, what);
    if (json_at(capacity, "setting"))
        text_append(text, sizeof(text), ", ", "and requests wait for %s",
                    CELL(capacity, "setting", NULL));
    text_append(text, sizeof(text), "", ".");
    if (json_at(capacity, "replicas_needed"))
        text_append(text, sizeof(text), " ", "Replicas needed for the given rate: %s.",
                    CELL(capacity, "replicas_needed", NULL));
    putchar('\n');
    terminal_wrap(text, 0);
}

static void print_curve(const json_t *capacity)
{
    static const struct column columns[] = {
        { "REQUESTS/s", "requests_per_s" },
        { "TTFT ms", "ttft_ms" },
        { "TPOT ms", "tpot_ms" },
        { "WITHIN LIMITS", "is_within_limits" },
        { 0 },
    };

    putchar('\n');
    say(stdout, "Latency against load, at %s:", CELL(capacity, "percentile", NULL));
    table_print(columns, json_at(capacity, "curve"));
}

static void print_optimized(const json_t *optimized)
{
    if (!json_object_size(json_at(optimized, "settings"))) {
        putchar('\n');
        say(stdout, "No change of the scheduler's limits raises the capacity.");
        return;
    }
    print_capacity("With the settings below, the capacity", json_at(optimized, "capacity"));
    say(stdout, "  %s", CELL(optimized, json_at(optimized, "flags") ? "flags" : "settings", NULL));
}

static void print_note(const char *lead, const json_t *note)
{
    if (!note)
        return;
    putchar('\n');
    terminal_wrap(json_string_value(note) ?: "", terminal_label(lead, (int)strlen(lead)));
}

void plan_print(const json_t *plan)
{
    if (json_at(plan, "replayed")) {
        print_basis(plan);
        print_figures(plan);
    }
    if (json_at(plan, "capacity")) {
        print_capacity("The capacity", json_at(plan, "capacity"));
        print_curve(json_at(plan, "capacity"));
    }
    if (json_at(plan, "optimized"))
        print_optimized(json_at(plan, "optimized"));
    if (json_at(plan, "best_phase")) {
        putchar('\n');
        say(stdout, "The best measured phase within the limits is '%s', with %s requests/s.",
            CELL(plan, "best_phase/name", NULL), CELL(plan, "best_phase/requests_per_s", NULL));
    }
    print_note("", json_at(plan, "to_narrow"));
    print_note("Cannot tell: ", json_at(plan, "cannot_tell"));
}
