#include "operators/sightings.h"

#include "operators/kernels.h"

void sightings_add(struct loader *loader, const struct sighting *sighting)
{
    writer_put(loader->writer, "INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?)",
               INTEGER(sighting->role), INTEGER(sighting->device), INTEGER(sighting->track),
               INTEGER(sighting->label), INTEGER(sighting->start_ns),
               INTEGER(sighting->duration_ns));
    if (sighting->role != ROLE_HOST_OPERATOR)
        writer_put(loader->writer,
                   "INSERT OR IGNORE INTO origins (start_ns, track, stream) VALUES (?, ?, ?)",
                   INTEGER(sighting->start_ns), INTEGER(sighting->track),
                   INTEGER(sighting->stream));
    loader_cover(loader, sighting->start_ns, sighting->start_ns + sighting->duration_ns);
}

void sightings_join_flows(struct loader *loader)
{
    writer_execute(loader->writer,
                   "CREATE INDEX IF NOT EXISTS temp.flow_ids ON flow_starts (id);"
                   "UPDATE origins SET (launch_track, launch_ns) = (s.track, s.time_ns) "
                   "FROM flow_ends e JOIN flow_starts s USING (id) "
                   "WHERE NOT is_call AND start_ns = e.time_ns;"
                   "UPDATE origins SET (call_track, call_ns) = (s.track, s.time_ns) "
                   "FROM flow_ends e JOIN flow_starts s USING (id) "
                   "WHERE is_call AND start_ns = e.time_ns; DROP INDEX flow_ids");
}

static bool has_sighting(struct loader *loader, const char *sql)
{
    return writer_next(loader->writer, writer_query(loader->writer, sql, NULL, 0));
}

/* Older traces call vector kernels AI_CORE too. The word counts only beside one that tells apart.
 */
static struct phrase core_of(struct phrase word, bool tells_cores_apart)
{
    static const char *const synonyms[][2] = {
        { "KERNEL_AICORE", "AI_CORE" },  { "KERNEL_AIVEC", "AI_VECTOR_CORE" },
        { "KERNEL_AICPU", "AI_CPU" },    { "KERNEL_MIX_AIC", "MIX_AIC" },
        { "KERNEL_MIX_AIV", "MIX_AIV" },
    };

    for (size_t i = 0; i < LENGTH(synonyms); i++)
        if (phrase_is(word, synonyms[i][0]))
            return phrase_of(synonyms[i][1]);
    return phrase_is(word, "AI_CORE") && !tells_cores_apart ? phrase_of(NULL) : word;
}

static void read_sighting(sqlite3_stmt *row, bool tells_cores_apart, struct kernel *kernel)
{
    struct phrase detail = phrase_of((const char *)sqlite3_column_text(row, 1));

    kernel_reset(kernel);
    kernel->texts[KERNEL_NAME] = phrase_of((const char *)sqlite3_column_text(row, 0));
    kernel->start_ns = sqlite3_column_int64(row, 2);
    kernel->duration_ns = sqlite3_column_int64(row, 3);
    kernel->track = sqlite3_column_int64(row, 4);
    kernel->device = sqlite3_column_int64(row, 5);
    if (sqlite3_column_int(row, 6) == ROLE_HOST_OPERATOR) {
        kernel->texts[KERNEL_TYPE] = kernel->texts[KERNEL_NAME];
        kernel->texts[KERNEL_CORE] = phrase_of("CPU");
        kernel->texts[KERNEL_INPUT_SHAPES] = detail;
    } else {
        kernel->texts[KERNEL_CORE] = core_of(detail, tells_cores_apart);
    }
}

/* On a CPU, operators nest. Only a thread's outermost ones count, so that their times add up. */
void sightings_add_as_kernels(struct loader *loader)
{
    bool is_on_host = !has_sighting(loader, "SELECT 1 FROM origins");
    bool tells_cores_apart = has_sighting(loader, "SELECT 1 FROM sightings JOIN slice_labels "
                                                  "ON id = label WHERE detail = 'AI_VECTOR_CORE'");
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT name, detail, start_ns, duration_ns, track, coalesce(device, -1), role "
        "FROM sightings CROSS JOIN slice_labels ON id = label WHERE (role = ?2) = ?1 "
        "ORDER BY iif(?1, track, 0), start_ns, duration_ns DESC",
        INTEGER(is_on_host), INTEGER(ROLE_HOST_OPERATOR));
    int64_t track = UNKNOWN, busy_until_ns = 0;
    struct kernel kernel;

    while (writer_next(loader->writer, row)) {
        read_sighting(row, tells_cores_apart, &kernel);
        if (!is_time(kernel.start_ns) ||
            (is_on_host && kernel.track == track && kernel.start_ns < busy_until_ns))
            continue;
        track = kernel.track;
        busy_until_ns = kernel.start_ns + kernel.duration_ns;
        kernels_add(loader, &kernel);
    }
}
