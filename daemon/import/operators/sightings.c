#include "import/operators/sightings.h"

#include "import/operators/kernels.h"

void sightings_add(struct loader *loader, const struct sighting *sighting)
{
    writer_add(loader->writer, BULK_SIGHTINGS, INTEGER(sighting->role), INTEGER(sighting->device),
               INTEGER(sighting->track), INTEGER(sighting->stream), INTEGER(sighting->label),
               INTEGER(sighting->start_ns), INTEGER(sighting->duration_ns));
    loader->now.has_device_sightings |= sighting->role != ROLE_HOST_OPERATOR;
    loader_cover(loader, sighting->start_ns, sighting->start_ns + sighting->duration_ns);
}

#define NOTE_ARROWS(what)                                                   \
    "INSERT INTO origins (start_ns, " what "_track, " what "_ns) "          \
    "SELECT e.time_ns, s.track, s.time_ns FROM " what "_ends e "            \
    "CROSS JOIN flow_starts s USING (id) WHERE true ON CONFLICT DO UPDATE " \
    "SET " what "_track = excluded." what "_track, " what "_ns = excluded." what "_ns"

void sightings_find_origins(struct loader *loader)
{
    struct writer *writer = loader->writer;

    writer_flush(writer);
    if (output_has(loader->now.output, FILE_KERNELS))
        writer_put(writer,
                   "INSERT OR IGNORE INTO origins (start_ns, track, stream) "
                   "SELECT start_ns, track, stream FROM sightings WHERE role != ?",
                   INTEGER(ROLE_HOST_OPERATOR));
    writer_execute(writer, NOTE_ARROWS("launch"));
    writer_execute(writer, NOTE_ARROWS("call"));
    loader->now.has_origins =
        writer_next(writer, writer_query(writer, "SELECT 1 FROM origins", NULL, 0));
}

/* Older traces call vector kernels AI_CORE too, so the word counts only beside AI_VECTOR_CORE. */
static struct strview core_of(struct strview word, bool tells_cores_apart)
{
    static const char *const synonyms[][2] = {
        { "KERNEL_AICORE", "AI_CORE" },  { "KERNEL_AIVEC", "AI_VECTOR_CORE" },
        { "KERNEL_AICPU", "AI_CPU" },    { "KERNEL_MIX_AIC", "MIX_AIC" },
        { "KERNEL_MIX_AIV", "MIX_AIV" },
    };

    for (size_t i = 0; i < LENGTH(synonyms); i++)
        if (strview_is(word, synonyms[i][0]))
            return strview_of(synonyms[i][1]);
    return strview_is(word, "AI_CORE") && !tells_cores_apart ? strview_of(NULL) : word;
}

static int64_t integer_at(sqlite3_stmt *row, int column)
{
    sqlite3_value *value = sqlite3_column_value(row, column);

    return sqlite3_value_type(value) == SQLITE_NULL ? UNKNOWN : sqlite3_value_int64(value);
}

static void read_sighting(const struct output_state *now, sqlite3_stmt *row, struct kernel *kernel)
{
    struct strview detail = strview_of((const char *)sqlite3_column_text(row, 1));

    kernel_reset(kernel);
    kernel->texts[KERNEL_NAME] = strview_of((const char *)sqlite3_column_text(row, 0));
    kernel->start_ns = sqlite3_column_int64(row, 2);
    kernel->duration_ns = sqlite3_column_int64(row, 3);
    kernel->track = sqlite3_column_int64(row, 4);
    kernel->device = sqlite3_column_int64(row, 5);
    kernel->stream = integer_at(row, 6);
    if (!now->has_device_sightings) {
        kernel->texts[KERNEL_TYPE] = kernel->texts[KERNEL_NAME];
        kernel->texts[KERNEL_CORE] = strview_of("CPU");
        kernel->texts[KERNEL_INPUT_SHAPES] = detail;
    } else {
        kernel->texts[KERNEL_CORE] = core_of(detail, now->tells_cores_apart);
        kernel->launch.track = integer_at(row, 7);
        kernel->launch.time_ns = integer_at(row, 8);
        kernel->call.track = integer_at(row, 9);
        kernel->call.time_ns = integer_at(row, 10);
    }
}

#define SIGHTINGS                                                                             \
    "SELECT name, detail, s.start_ns, duration_ns, s.track, coalesce(device, -1), s.stream, " \
    "launch_track, launch_ns, call_track, call_ns FROM sightings s "                          \
    "CROSS JOIN slice_labels ON id = label LEFT JOIN origins o ON o.start_ns = s.start_ns "

/* On a CPU, operators nest. Only a thread's outermost ones count, so that their times add up. */
void sightings_add_as_kernels(struct loader *loader)
{
    bool is_on_host = !loader->now.has_device_sightings;
    sqlite3_stmt *row = writer_select(loader->writer,
                                      is_on_host ? SIGHTINGS "WHERE role = ? ORDER BY 5, 3, 4 DESC"
                                                 : SIGHTINGS "WHERE role != ? ORDER BY 3",
                                      INTEGER(ROLE_HOST_OPERATOR));
    int64_t track = UNKNOWN, busy_until_ns = 0;
    struct kernel kernel;

    while (writer_next(loader->writer, row)) {
        read_sighting(&loader->now, row, &kernel);
        if (!is_time(kernel.start_ns) ||
            (is_on_host && kernel.track == track && kernel.start_ns < busy_until_ns))
            continue;
        track = kernel.track;
        busy_until_ns = kernel.start_ns + kernel.duration_ns;
        kernels_add(loader, &kernel);
    }
}
