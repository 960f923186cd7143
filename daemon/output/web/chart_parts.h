/*
 * What a chart's files share. chart_scan.c reads the tables, and hands each row to the series, the
 * lanes and the lists of rows. chart_overview.c spares it most of a long session.
 */
#pragma once

#include "analysis/batch.h"
#include "analysis/filter.h"
#include "analysis/request.h"
#include "base/spool.h"
#include "output/web/grid.h"

/* The grid has the series' lines, then those of each lane, and then each table's. */
#define SERIES_LINES 18
enum {
    LANE_BUSY,
    LANE_PREFILL,
    LANE_LINES
};
enum {
    INDEX_FIRST_KEY,
    INDEX_LAST_KEY,
    INDEX_LONGEST,
    INDEX_COUNT,
    INDEX_LINES
};

enum lane_kind {
    LANE_STEPS,
    LANE_HOST,
    LANE_DEVICE,
    LANE_KERNELS,
    LANE_COMMUNICATION,
    LANE_NPU
};

/* A block's name: a batch's kind, one of these, or BLOCK_KERNEL + an index in `kernel_kinds`. */
enum {
    BLOCK_STEP = BATCH_KIND_COUNT,
    BLOCK_WAIT,
    BLOCK_UNFINISHED,
    BLOCK_KERNEL
};

struct block {
    int64_t start_ns, end_ns;
    int32_t name, batch; /* the latter is 0 if it is unknown */
};

struct chart_lane {
    enum lane_kind kind;
    int64_t owner;  /* the id of its scheduler, process, profile or device */
    int64_t end_ns; /* when its process left, or the window closed */
    size_t line;
    json_t *names;
    bool is_listed; /* `blocks` has all that it has in the range */
    VECTOR(struct block) blocks;
};

struct kernel_kind {
    int64_t id;
    struct chart_lane *lane; /* may be NULL */
};

struct sampled_series {
    int64_t id;
    uint32_t lines;          /* a bit for each of the series' lines that it is in */
    struct chart_lane *lane; /* may be NULL */
};

enum table_kind {
    TABLE_REQUESTS,
    TABLE_RANK_STEPS,
    TABLE_SAMPLES,
    TABLE_KERNELS,
    TABLE_BATCHES
};

/* Rows that can be read by a key, which roughly grows with their time. */
struct chart_table {
    enum table_kind kind;
    int64_t scheduler; /* each has its own table of batches */
    size_t line;
};

/* Some of a table's rows: those with such a key that also start then. */
struct table_part {
    int64_t first_key, last_key;
    struct range starts;
};

#define TABLE_WHOLE ((struct table_part){ -2 * TIME_MAX, 2 * TIME_MAX, RANGE_ALL })

struct listed_request {
    int64_t id, start_ns, length_ns;
};

struct chart {
    struct session *session;
    int64_t duration_ns, from_ns, to_ns; /* the last two are never the same */
    size_t points, rows, blocks;         /* as asked for */

    VECTOR(struct chart_lane) lanes;
    bool has_more_lanes;
    VECTOR(struct kernel_kind) kernel_kinds;
    VECTOR(struct sampled_series) sampled;
    VECTOR(struct chart_table) tables; /* the first ones are in the order of their kinds */
    size_t line_count;

    struct grid *grid;
    bool is_drawn;    /* the grid is finished, and rows are read only to list them */
    bool is_overview; /* the grid also indexes the tables */
    size_t block_count, request_total, batch_total;
    SPOOL(struct listed_request) requests;
    VECTOR(struct batch) longest;
};

/* Functions that return a bool or JSON fail only without memory. */

int chart_load_series(struct chart *chart, struct error *error);
void chart_plot_request(struct grid *grid, const struct request *request);
void chart_plot_batch(struct grid *grid, const struct batch *batch);
void chart_plot_sample(struct grid *grid, const struct sampled_series *series, int64_t time_ns,
                       double value);
int chart_describe_series(const struct chart *chart, json_t *answer, struct error *error);

int chart_load_lanes(struct chart *chart, struct error *error);
void chart_clear_lanes(struct chart *chart);
/* NULL if there is none. */
struct chart_lane *chart_find_lane(const struct chart *chart, enum lane_kind kind, int64_t owner);
/* Says that all of a table's rows in the range are about to be read. */
void chart_list_lanes(struct chart *chart, const struct chart_table *table);
/* `lane` may be NULL. */
bool chart_add_block(struct chart *chart, struct chart_lane *lane, struct block block);
int chart_describe_lanes(const struct chart *chart, json_t *answer, struct error *error);

bool chart_list_request(struct chart *chart, struct listed_request request);
bool chart_list_batch(struct chart *chart, const struct batch *batch);
int chart_describe_rows(struct chart *chart, json_t *answer, struct error *error);

int chart_load_tables(struct chart *chart, struct error *error);
int chart_scan(struct chart *chart, const struct chart_table *table, struct table_part part,
               struct error *error);
/* Makes the grid and the lists from every row. */
int chart_scan_all(struct chart *chart, struct error *error);

/* The same from far fewer, but it may widen the range a little, and take half as many slices. */
int chart_scan_with_overview(struct chart *chart, struct error *error);
