#include "cli/views/hotspots.h"

#include "base/text.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define LOST_SHARE_WORTH_A_WARNING 0.05

static void cell_function(const json_t *function, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.200s (%.280s:%.16s)", CELL(function, "qualified_name", NULL),
             CELL(function, "module", NULL), CELL(function, "line", cell_whole));
}

static void cell_main_state(const json_t *states, char cell[static CELL_SIZE])
{
    const char *state, *longest = "";
    json_t *time_ms;

    json_object_foreach ((json_t *)states, state, time_ms)
        if (json_number_value(time_ms) > json_number_value(json_object_get(states, longest)))
            longest = state;
    snprintf(cell, CELL_SIZE, "%s", longest);
}

static void cell_change(const json_t *change, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%+.2f", json_number_value(change));
}

static void cell_hundredths(const json_t *number, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.2f", json_number_value(number));
}

static const struct column ranking_columns[] = {
    { "OWN ms", "self_ms", cell_whole },
    { "SHARE", "self_share", cell_percent },
    { "A STEP", "self_ms_per_step", cell_hundredths, .is_optional = true },
    { "TOTAL ms", "total_ms", cell_whole },
    { "A STEP", "total_ms_per_step", cell_hundredths, .is_optional = true },
    { "MOSTLY", "states_ms", cell_main_state },
    { "OWNER", "owner" },
    { "FUNCTION", "", cell_function },
    { 0 },
};

static const struct column difference_columns[] = {
    { "OWN", "self_change", cell_change },    { "ERROR", "self_change_error", cell_hundredths },
    { "TOTAL", "total_change", cell_change }, { "OWNER", "owner" },
    { "FUNCTION", "", cell_function },        { 0 },
};

static void print_side(const char *lead, const json_t *side)
{
    size_t processes = json_array_size(json_at(side, "processes"));

    terminal_label(lead, LABEL_WIDTH);
    say(stdout, "%.1f s in %zu process%s and %.0f steps, besides %.1f s of idle waiting",
        number_at(side, "time_ms") / 1000, processes, processes == 1 ? "" : "es",
        number_at(side, "steps"), number_at(side, "idle_ms") / 1000);
    if (number_at(side, "lost_share") >= LOST_SHARE_WORTH_A_WARNING)
        say(stderr, "warning: %.0f %% of the session's samples were lost, so times are too short",
            100 * number_at(side, "lost_share"));
}

void hotspots_print(const json_t *hotspots)
{
    const json_t *functions = json_at(hotspots, "functions"),
                 *baseline = json_at(hotspots, "baseline");
    double more = number_at(hotspots, "function_count") - (double)json_array_size(functions);

    if (json_at(hotspots, "why_empty")) {
        terminal_wrap(json_string_value(json_at(hotspots, "why_empty")) ?: "", 0);
        return;
    }
    print_side("Sampled", hotspots);
    if (baseline) {
        print_side("Baseline", baseline);
        say(stdout, "Changes     in ms a %s, the largest first",
            text_equal(CELL(hotspots, "change_unit", NULL), "ms_per_s") ? "second" : "step");
    }
    if (json_array_size(functions) == 0)
        return;
    putchar('\n');
    table_print(baseline ? difference_columns : ranking_columns, functions);
    if (more > 0)
        say(stdout, "and %.0f more; --limit lists them", more);
}
