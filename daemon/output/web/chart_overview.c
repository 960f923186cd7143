/*
 * A long session's overview: its whole chart in fine slices, made once and kept. A wide range is
 * those slices, joined. For a narrow one the overview is an index: for the rows that start in each
 * slice it has their keys and the longest one's length, so only rows that can be in the range are
 * read.
 */
#include <sys/param.h>

#include "output/web/chart_parts.h"
#include "session/cache.h"

/* Powers of two, so that joined slices end with the overview. */
#define POINTS_MAX 16384
#define POINTS_MIN 1024
#define SIZE_MAX_BYTES (32 << 20)
#define SIZE_MAX_SHARE 8 /* an eighth of the session's */

#define FEW_ROWS 20000 /* which are read in any case, to list them all */

struct zoom {
    struct chart *chart;
    const struct grid *overview;
    size_t first, end; /* its slices that the chart's range lies in */
    struct error *error;
};

/* 0 for a session that is short, still changes, or has too many lines. */
static size_t choose_points(const struct chart *chart)
{
    const struct session *session = chart->session;
    size_t room = MIN(session->file.st_size / SIZE_MAX_SHARE, SIZE_MAX_BYTES) / sizeof(double);
    size_t points = POINTS_MAX;

    while (points * chart->line_count > room)
        points /= 2;
    return session_is_large(session) && session->fingerprint && points >= POINTS_MIN ? points : 0;
}

static int load(const struct chart *chart, size_t points, struct grid **ret, struct error *error)
{
    struct chart whole = *chart;

    whole.from_ns = 0;
    whole.to_ns = roundup(chart->duration_ns, (int64_t)points); /* slices of whole nanoseconds */
    whole.points = points;
    whole.rows = whole.blocks = 0;
    whole.is_overview = true;

    AUTO_FCLOSE FILE *in = cache_open(chart->session, CACHE_OVERVIEW);
    *ret = in ? grid_new(0, whole.to_ns, points, chart->line_count) : NULL;
    if (*ret && grid_read(*ret, in))
        return 0;
    grid_free(*ret);

    int r = chart_scan_all(&whole, error);
    AUTO_FCLOSE FILE *out = r < 0 ? NULL : cache_create(chart->session, CACHE_OVERVIEW);
    if (out)
        grid_write(whole.grid, out);
    *ret = whole.grid;
    return r;
}

/* NULL if the table has no rows. */
static const double *index_of(const struct zoom *zoom, const struct chart_table *table, size_t line)
{
    return zoom->overview->lines[table->line + line].values;
}

/* Of those that start in the range. */
static size_t count_rows(const struct zoom *zoom, const struct chart_table *table)
{
    const double *counts = index_of(zoom, table, INDEX_COUNT);
    double sum = 0;

    for (size_t i = zoom->first; counts && i < zoom->end; i++)
        sum += counts[i];
    return (size_t)sum;
}

/* Reads the rows that start in these slices. */
static int scan_slices(const struct zoom *zoom, const struct chart_table *table, size_t first,
                       size_t end)
{
    const struct grid *overview = zoom->overview;
    double first_key = NAN, last_key = NAN;
    struct range starts = {
        first > 0 ? grid_slice_start_ns(overview, first) : RANGE_ALL.from_ns,
        end < overview->points ? grid_slice_start_ns(overview, end) : RANGE_ALL.to_ns,
    };

    for (size_t i = first; i < end; i++) {
        first_key = fmin(first_key, index_of(zoom, table, INDEX_FIRST_KEY)[i]);
        last_key = fmax(last_key, index_of(zoom, table, INDEX_LAST_KEY)[i]);
    }
    if (isnan(first_key))
        return 0;
    return chart_scan(zoom->chart, table,
                      (struct table_part){ (int64_t)first_key, (int64_t)last_key, starts },
                      zoom->error);
}

/* Reads the slices before `end` whose rows can reach the range, each run of them at once. */
static int scan_reaching(const struct zoom *zoom, const struct chart_table *table, size_t end)
{
    const double *longest_ns = index_of(zoom, table, INDEX_LONGEST);
    size_t run = 0;
    int r = 0;

    if (!longest_ns)
        return 0;
    for (size_t i = 0; r >= 0 && i < end; i++)
        if ((double)(i + 1) * zoom->overview->slice_ns + longest_ns[i] <
            (double)zoom->chart->from_ns) {
            r = scan_slices(zoom, table, run, i);
            run = i + 1;
        }
    return r ?: scan_slices(zoom, table, run, end);
}

static int scan_range(const struct zoom *zoom, const struct chart_table *table)
{
    chart_list_lanes(zoom->chart, table);
    return scan_reaching(zoom, table, zoom->end);
}

static int draw_narrow(const struct zoom *zoom)
{
    struct chart *chart = zoom->chart;

    chart->grid = grid_new(chart->from_ns, chart->to_ns, chart->points, chart->line_count);

    int r = chart->grid ? 0 : error_no_memory(zoom->error);
    VECTOR_FOREACH (table, &chart->tables)
        r = r ?: scan_range(zoom, table);
    return r < 0 || grid_finish(chart->grid) ? r : error_no_memory(zoom->error);
}

/* Of each stretch of the range, only the slice that has its longest request is read. */
static int sample_requests(const struct zoom *zoom)
{
    struct chart *chart = zoom->chart;
    const struct chart_table *table = &chart->tables.items[TABLE_REQUESTS];
    const double *longest_ns = index_of(zoom, table, INDEX_LONGEST);
    size_t slices = zoom->end - zoom->first, stretches = MIN(chart->rows, slices);
    int r = scan_reaching(zoom, table, zoom->first);
    size_t total = chart->request_total + count_rows(zoom, table);

    for (size_t n = 1, i = zoom->first; r >= 0 && n <= stretches; n++) {
        size_t best = i;

        for (; i < zoom->first + n * slices / stretches; i++)
            best = longest_ns[i] > fmax(longest_ns[best], -1) ? i : best;
        r = scan_slices(zoom, table, best, best + 1);
    }
    chart->request_total = total;
    return r;
}

struct slice {
    double longest_ns;
    const struct chart_table *table;
    size_t index;
};

static int compare_slices(const void *a, const void *b)
{
    const struct slice *left = a, *right = b;

    return ORDER(right->longest_ns, left->longest_ns) ?: ORDER(left->index, right->index);
}

/* The N longest batches lie in the N slices whose longest ones are longest. */
static int find_longest_batches(const struct zoom *zoom)
{
    struct chart *chart = zoom->chart;
    AUTO_VECTOR VECTOR(struct slice) slices = { 0 };
    size_t total = 0;
    int r = 0;

    for (size_t n = TABLE_BATCHES; r >= 0 && n < chart->tables.count; n++) {
        const struct chart_table *table = &chart->tables.items[n];
        const double *longest_ns = index_of(zoom, table, INDEX_LONGEST);

        for (size_t i = zoom->first; longest_ns && i < zoom->end; i++)
            if (!isnan(longest_ns[i]) &&
                !vector_push(&slices, (struct slice){ longest_ns[i], table, i }))
                return error_no_memory(zoom->error);
        total += count_rows(zoom, table);
        r = scan_reaching(zoom, table, zoom->first);
    }
    total += chart->batch_total;
    vector_sort(&slices, compare_slices);
    slices.count = MIN(slices.count, chart->rows);
    VECTOR_FOREACH (slice, &slices)
        r = r ?: scan_slices(zoom, slice->table, slice->index, slice->index + 1);
    chart->batch_total = total;
    return r;
}

static int list_wide(const struct zoom *zoom)
{
    size_t counts[TABLE_BATCHES + 1] = { 0 };
    int r = 0;

    VECTOR_FOREACH (table, &zoom->chart->tables)
        counts[table->kind] += count_rows(zoom, table);
    VECTOR_FOREACH (table, &zoom->chart->tables)
        if (counts[table->kind] <= FEW_ROWS && table->kind != TABLE_SAMPLES)
            r = r ?: scan_range(zoom, table);
    if (r >= 0 && counts[TABLE_REQUESTS] > FEW_ROWS)
        r = sample_requests(zoom);
    return r >= 0 && counts[TABLE_BATCHES] > FEW_ROWS ? find_longest_batches(zoom) : r;
}

static int draw_wide(struct zoom *zoom)
{
    struct chart *chart = zoom->chart;
    size_t factor = 1;

    while (howmany(zoom->end, factor) - zoom->first / factor > chart->points)
        factor *= 2;
    zoom->first -= zoom->first % factor;
    zoom->end = roundup(zoom->end, factor);
    chart->grid =
        grid_coarsen(zoom->overview, zoom->first, factor, (zoom->end - zoom->first) / factor);
    if (!chart->grid)
        return error_no_memory(zoom->error);
    chart->is_drawn = true;
    chart->from_ns = chart->grid->from_ns;
    chart->to_ns = chart->grid->to_ns;
    return list_wide(zoom);
}

int chart_scan_with_overview(struct chart *chart, struct error *error)
{
    size_t points = choose_points(chart);
    AUTO(grid) overview = NULL;

    if (points == 0)
        return chart_scan_all(chart, error);

    int r = load(chart, points, &overview, error);
    if (r < 0)
        return r;

    struct zoom zoom = { chart, overview, grid_slice_at(overview, chart->from_ns),
                         grid_slice_at(overview, chart->to_ns) + 1, error };
    return 2 * (zoom.end - zoom.first) >= chart->points ? draw_wide(&zoom) : draw_narrow(&zoom);
}
