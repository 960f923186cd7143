#include "output/web/grid.h"

struct grid *grid_new(int64_t from_ns, int64_t to_ns, size_t points, size_t line_count)
{
    struct grid *grid = calloc(1, sizeof(*grid) + line_count * sizeof(*grid->lines));

    if (grid)
        *grid = (struct grid){ from_ns, to_ns, (double)(to_ns - from_ns) / (double)points, points,
                               line_count };
    return grid;
}

void grid_free(struct grid *grid)
{
    for (size_t line = 0; grid && line < grid->line_count; line++)
        free(grid->lines[line].values);
    free(grid);
}

static double position_of(const struct grid *grid, int64_t time_ns)
{
    return (double)(clamp(time_ns, grid->from_ns, grid->to_ns) - grid->from_ns) / grid->slice_ns;
}

size_t grid_slice_at(const struct grid *grid, int64_t time_ns)
{
    size_t slice = (size_t)position_of(grid, time_ns);

    return slice < grid->points ? slice : grid->points - 1;
}

int64_t grid_slice_start_ns(const struct grid *grid, size_t slice)
{
    return grid->from_ns + llround((double)slice * grid->slice_ns);
}

static double *values_of(struct grid *grid, size_t index, enum join join)
{
    struct grid_line *line = &grid->lines[index];

    if (line->values)
        return line->values;
    *line = (struct grid_line){ join, calloc(grid->points, sizeof(double)) };
    grid->is_out_of_memory |= !line->values;
    for (size_t i = 0; line->values && (join == JOIN_MAX || join == JOIN_MIN) && i < grid->points;
         i++)
        line->values[i] = NAN;
    return line->values;
}

static double joined(enum join join, double a, double b)
{
    return join == JOIN_MAX ? fmax(a, b) : join == JOIN_MIN ? fmin(a, b) : a + b;
}

void grid_add(struct grid *grid, size_t line, enum join join, int64_t time_ns, double value)
{
    if (time_ns < grid->from_ns || time_ns > grid->to_ns || isnan(value))
        return;

    double *values = values_of(grid, line, join);
    size_t slice = grid_slice_at(grid, time_ns);
    if (values)
        values[slice] = joined(join, values[slice], value);
}

static void add_edge(const struct grid *grid, double *changes, int64_t time_ns, double sign)
{
    double position = position_of(grid, time_ns);
    size_t slice = (size_t)position;
    double before = position - (double)slice;

    if (slice < grid->points)
        changes[slice] += sign * (1 - before);
    if (slice + 1 < grid->points)
        changes[slice + 1] += sign * before;
}

/* Until the grid is finished, a slice holds its change from the one before. */
void grid_cover(struct grid *grid, size_t line, int64_t from_ns, int64_t to_ns)
{
    if (from_ns == TIME_UNKNOWN || to_ns < from_ns || to_ns < grid->from_ns ||
        from_ns > grid->to_ns)
        return;

    double *changes = values_of(grid, line, JOIN_COVER);
    if (changes) {
        add_edge(grid, changes, from_ns, 1);
        add_edge(grid, changes, to_ns, -1);
    }
}

bool grid_finish(struct grid *grid)
{
    for (struct grid_line *line = grid->lines; line < grid->lines + grid->line_count; line++)
        for (size_t i = 1; line->values && line->join == JOIN_COVER && i < grid->points; i++)
            line->values[i] += line->values[i - 1];
    return !grid->is_out_of_memory;
}

struct grid *grid_coarsen(const struct grid *grid, size_t first, size_t factor, size_t points)
{
    AUTO(grid) coarse =
        grid_new(grid_slice_start_ns(grid, first),
                 grid_slice_start_ns(grid, first + factor * points), points, grid->line_count);

    for (size_t index = 0; coarse && index < grid->line_count; index++) {
        const struct grid_line *fine = &grid->lines[index];
        double *values = fine->values ? values_of(coarse, index, fine->join) : NULL;
        double weight = fine->join == JOIN_COVER ? 1 / (double)factor : 1;

        for (size_t i = 0; values && i < factor * points; i++)
            values[i / factor] =
                joined(fine->join, values[i / factor], weight * fine->values[first + i]);
    }
    return coarse && !coarse->is_out_of_memory ? TAKE(coarse) : NULL;
}

/* Each line is a byte, which is 0 if it has no values, and then those. */
void grid_write(const struct grid *grid, FILE *out)
{
    for (const struct grid_line *line = grid->lines; line < grid->lines + grid->line_count;
         line++) {
        putc(line->values ? 1 + (int)line->join : 0, out);
        if (line->values)
            fwrite(line->values, sizeof(double), grid->points, out);
    }
}

bool grid_read(struct grid *grid, FILE *in)
{
    for (size_t line = 0; line < grid->line_count; line++) {
        int mark = getc(in);
        double *values = mark > 0 ? values_of(grid, line, mark - 1) : NULL;

        if (mark != 0 &&
            (!values || fread(values, sizeof(double), grid->points, in) < grid->points))
            return false;
    }
    return true;
}
