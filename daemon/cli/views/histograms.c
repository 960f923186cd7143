#include "cli/views/histograms.h"

#include <math.h>

#include "cli/views/table.h"

/* A bin that is not empty always shows, since the tail is what one looks for. */
static void cell_bars(const json_t *counts, char cell[static CELL_SIZE])
{
    static const char *const bars[] = { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
    size_t used = 0, top = LENGTH(bars) - 1;
    double most = 1;

    for (size_t i = 0; i < json_array_size(counts); i++)
        most = fmax(most, json_number_value(json_array_get(counts, i)));
    for (size_t i = 0; i < json_array_size(counts) && used + sizeof("█") <= CELL_SIZE; i++) {
        double share = fmax(json_number_value(json_array_get(counts, i)), 0) / most;

        used += snprintf(cell + used, CELL_SIZE - used, "%s", bars[(int)ceil(share * (double)top)]);
    }
}

void histograms_print(const json_t *histograms)
{
    static const struct {
        const char *title, *key;
    } latencies[] = { { "TTFT", "ttft_ms" }, { "TPOT", "tpot_ms" }, { "End to end", "e2e_ms" } };
    static const struct column columns[] = {
        { "SPREAD ms", "title" },
        { "FROM", "from" },
        { "REQUESTS, ON A LOG SCALE", "counts", cell_bars },
        { "TO", "to" },
        { 0 },
    };
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < LENGTH(latencies); i++) {
        json_auto_t *row = json_copy(json_at(histograms, latencies[i].key));

        if (json_object_set_new(row, "title", json_string(latencies[i].title)) == 0)
            json_array_append(rows, row);
    }
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows);
}
