/* The CSV files of torch_npu and msprof, whose columns differ in little but their names. */
#include <inttypes.h>
#include <math.h>

#include "base/parse/csv_reader.h"
#include "base/parse/input.h"
#include "import/operators/kernels.h"
#include "import/operators/readers.h"
#include "import/operators/steps.h"

/* A spreadsheet keeps 15 digits, which is 10 us. So many such times in a row are no accident. */
#define SPREADSHEET_STEP_NS 10000
#define SPREADSHEET_PROOF 4
#define SIXTEEN_DIGITS_NS INT64_C(1000000000000000000)

enum {
    START = KERNEL_TEXT_COUNT,
    DURATION,
    DEVICE,
    STREAM,
    STEP,
    MODEL,
    BLOCK_DIM,
    CUBE_TIME,
    VECTOR_TIME
};

static const struct csv_field kernel_fields[] = {
    [KERNEL_NAME] = { "Name|Op Name", .is_required = true },
    [KERNEL_TYPE] = { "Type|OP Type" },
    [KERNEL_CORE] = { "Accelerator Core|Task Type" },
    [KERNEL_INPUT_SHAPES] = { "Input Shapes" },
    [KERNEL_INPUT_TYPES] = { "Input Data Types" },
    [KERNEL_INPUT_FORMATS] = { "Input Formats" },
    [KERNEL_OUTPUT_SHAPES] = { "Output Shapes" },
    [KERNEL_OUTPUT_TYPES] = { "Output Data Types" },
    [KERNEL_OUTPUT_FORMATS] = { "Output Formats" },
    [START] = { "Start Time(us)|Task Start Time(us)", .is_required = true, .is_number = true },
    [DURATION] = { "Duration(us)|Task Duration(us)", .is_required = true, .is_number = true },
    [DEVICE] = { "Device_id" },
    [STREAM] = { "Stream ID" },
    [STEP] = { "Step Id|Infer ID|Iteration ID" },
    [MODEL] = { "Model ID" },
    [BLOCK_DIM] = { "Block Dim|Block Num" },
    [CUBE_TIME] = { "aicore_time(us)" },
    [VECTOR_TIME] = { "aiv_time(us)" },
    { 0 },
};

struct kernel_table {
    struct loader *loader;
    int16_t metrics[CSV_COLUMNS_MAX];
    int64_t rows, rounded_rows, timeless_rows, bad_counters;
};

/* One time in the form 1.73641E+15 is proof enough. */
static bool is_rounded(struct kernel_table *table, struct strview text, int64_t start_ns)
{
    if (start_ns < SIXTEEN_DIGITS_NS || start_ns % SPREADSHEET_STEP_NS != 0 ||
        strview_ends(text, ".000"))
        return false;
    return strview_holds(text, "E") || strview_holds(text, "e") ||
           (++table->rounded_rows == table->rows && table->rows >= SPREADSHEET_PROOF);
}

static int check_times(struct kernel_table *table, const struct csv_row *row,
                       const struct kernel *kernel, struct error *error)
{
    if (!is_time(kernel->start_ns))
        return csv_refuse(row, kernel_fields, START, "a time in microseconds", error);
    if (!is_duration(kernel->duration_ns))
        return csv_refuse(row, kernel_fields, DURATION, "a duration in microseconds", error);
    if (is_rounded(table, row->fields[START], kernel->start_ns))
        return csv_refuse(row, kernel_fields, START,
                          "exact: a spreadsheet has rounded the times; import the profiler's "
                          "own file",
                          error);
    return 0;
}

static void take_metrics(struct kernel_table *table, const struct csv_row *row,
                         struct kernel *kernel)
{
    for (size_t i = 0; i < row->column_count; i++) {
        if (table->metrics[i] < 0 || !row->cells[i].size)
            continue;

        double value = strview_real(row->cells[i]);
        if (isnan(value) && table->bad_counters++ == 0)
            writer_warn(table->loader->writer, "rows_left_out",
                        "%s, row %" PRId64
                        ": %.*s is '%.*s'; counters that are no plain number were left out",
                        row->path, row->number, STRVIEW_SHOWN(row->headings[i]),
                        STRVIEW_SHOWN(row->cells[i]));
        kernel_set_metric(kernel, table->metrics[i], value);
    }
}

static int take_kernel(void *context, const struct csv_row *row, struct error *error)
{
    struct kernel_table *table = context;
    const struct strview *fields = row->fields;
    struct kernel kernel;

    if (!fields[START].size || !fields[DURATION].size) {
        table->timeless_rows++;
        return 0;
    }
    for (size_t i = 0; table->rows == 0 && i < row->column_count; i++)
        table->metrics[i] = (int16_t)kernels_metric(table->loader, row->headings[i]);
    table->rows++;

    kernel_reset(&kernel);
    memcpy(kernel.texts, fields, sizeof(kernel.texts));
    kernel.start_ns = strview_fixed(fields[START], 3);
    kernel.duration_ns = strview_fixed(fields[DURATION], 3);
    kernel.device = strview_index(fields[DEVICE]);
    kernel.stream = strview_index(fields[STREAM]);
    kernel.step = strview_index(fields[STEP]);
    kernel.tells_step = row->has_field[STEP];
    kernel.model = strview_index(fields[MODEL]);
    kernel.block_dim = strview_index(fields[BLOCK_DIM]) ?: UNKNOWN;
    kernel.counted_ns =
        1e3 * fmax(strview_real(fields[CUBE_TIME]), strview_real(fields[VECTOR_TIME]));
    take_metrics(table, row, &kernel);

    int r = check_times(table, row, &kernel, error);
    if (r >= 0)
        kernels_add(table->loader, &kernel);
    return r;
}

int read_kernels(struct loader *loader, const char *path, struct error *error)
{
    struct kernel_table table = { loader };
    int r = csv_read(&loader->observer, path, kernel_fields, take_kernel, &table, error);

    if (table.timeless_rows > 0)
        writer_warn(loader->writer, "rows_left_out",
                    "%s: %" PRId64 " rows lack a start or a duration, and were left out", path,
                    table.timeless_rows);
    return r;
}

/* A table that only adds to the operators. Its sound rows count, and the first bad one is named. */
struct side_table {
    struct loader *loader;
    const struct csv_field *fields;
    void (*take)(struct loader *loader, const struct csv_row *row);
    int failure;
};

static int take_if_sound(void *context, const struct csv_row *row, struct error *error)
{
    struct side_table *table = context;

    for (size_t i = 0; table->fields[i].names; i++) {
        bool is_needed = table->fields[i].is_required || row->fields[i].size;

        if (table->fields[i].is_number && is_needed && !isfinite(strview_real(row->fields[i]))) {
            if (!table->failure)
                table->failure = csv_refuse(row, table->fields, i, "a plain number", error);
            return 0;
        }
    }
    table->take(table->loader, row);
    return 0;
}

static int read_side_table(struct side_table table, const char *path, struct error *error)
{
    int r = csv_read(&table.loader->observer, path, table.fields, take_if_sound, &table, error);

    return r ?: table.failure;
}

enum {
    MEMORY_OWNER,
    MEMORY_TIME,
    MEMORY_DEVICE,
    MEMORY_FIRST_AMOUNT
};

static const struct csv_field memory_fields[] = {
    [MEMORY_OWNER] = { "Component|event", .is_required = true },
    [MEMORY_TIME] = { "Timestamp(us)", .is_required = true, .is_number = true },
    [MEMORY_DEVICE] = { "Device_id" },
    { "Total Allocated(MB)", .is_number = true },
    { "Total Reserved(MB)", .is_number = true },
    { "Total Reserved(KB)", .is_number = true },
    { "hbm(KB)", .is_number = true },
    { "ddr(KB)", .is_number = true },
    { 0 },
};

static void take_memory(struct loader *loader, const struct csv_row *row)
{
    static const struct {
        const char *what;
        double per_mib;
    } amounts[] = {
        { "allocated", 1 }, { "reserved", 1 }, { "reserved", 1024 },
        { "HBM", 1024 },    { "DDR", 1024 },
    };
    const struct strview *fields = row->fields;
    const struct profile *profile = loader_profile(loader, strview_index(fields[MEMORY_DEVICE]));

    /* The framework's file repeats the process's HBM; in CANN's, APP is one module among many. */
    bool is_process =
        row->has_field[MEMORY_FIRST_AMOUNT] && strview_is(fields[MEMORY_OWNER], "APP");

    for (size_t i = 0; i < LENGTH(amounts); i++)
        loader_add_memory(loader, profile, fields[MEMORY_OWNER],
                          is_process ? "HBM" : amounts[i].what,
                          strview_fixed(fields[MEMORY_TIME], 3),
                          strview_real(fields[MEMORY_FIRST_AMOUNT + i]) / amounts[i].per_mib);
}

int read_memory(struct loader *loader, const char *path, struct error *error)
{
    return read_side_table((struct side_table){ loader, memory_fields, take_memory }, path, error);
}

static const struct csv_field step_fields[] = {
    [STEP_COMPUTING] = { "Computing", .is_required = true, .is_number = true },
    [STEP_COMMUNICATION] = { "Communication", .is_required = true, .is_number = true },
    [STEP_OVERLAPPED] = { "Overlapped", .is_required = true, .is_number = true },
    [STEP_FREE] = { "Free", .is_required = true, .is_number = true },
    [STEP_BUBBLE] = { "Bubble", .is_number = true },
    [STEP_PREPARING] = { "Preparing", .is_number = true },
    [STEP_FIGURE_COUNT] = { "Device_id" },
    { "Step" },
    { 0 },
};

static void take_step(struct loader *loader, const struct csv_row *row)
{
    steps_note_vendors(loader, strview_index(row->fields[STEP_FIGURE_COUNT]),
                       strview_index(row->fields[STEP_FIGURE_COUNT + 1]), row->fields);
}

int read_steps(struct loader *loader, const char *path, struct error *error)
{
    return read_side_table((struct side_table){ loader, step_fields, take_step }, path, error);
}
