/* A profile's time as the four tracks of the vendor's overlap analysis, from its operators. */
#include "base/overlap.h"
#include "output/tracer.h"

#define WHEN(occupation) (1u << OCCUPIED_BY_##occupation)

static const struct {
    const char *name;
    unsigned occupations;
} bands[] = {
    { "Computing", WHEN(COMPUTING) | WHEN(BOTH) },
    { "Communication", WHEN(COMMUNICATION) | WHEN(BOTH) },
    { "Communication(Not Overlapped)", WHEN(COMMUNICATION) },
    { "Free", WHEN(NOTHING) },
};

struct painter {
    struct tracer *tracer;
    struct track tracks[LENGTH(bands)];
    struct range slices[LENGTH(bands)]; /* that may yet grow */
};

static void end_slice(struct painter *painter, size_t band)
{
    struct range *slice = &painter->slices[band];

    if (slice->to_ns > slice->from_ns && tracer_cut(painter->tracer, slice)) {
        tracer_slice(painter->tracer, painter->tracks[band], "overlap", bands[band].name, *slice);
        tracer_end(painter->tracer);
    }
    *slice = (struct range){ 0 };
}

static void paint(void *context, enum occupation occupation, int64_t from_ns, int64_t to_ns)
{
    struct painter *painter = context;

    for (size_t band = 0; band < LENGTH(bands); band++) {
        struct range *slice = &painter->slices[band];

        if (!(bands[band].occupations & 1u << occupation))
            end_slice(painter, band);
        else
            *slice =
                (struct range){ slice->to_ns > slice->from_ns ? slice->from_ns : from_ns, to_ns };
    }
}

int trace_overlap(struct tracer *tracer, int64_t profile, int pid, struct error *error)
{
    struct painter painter = { tracer };
    struct overlap overlap = { paint, &painter };
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(tracer->session, &row,
                            "SELECT start_ns, duration_ns, activity = 'communication' "
                            "FROM operator_rows CROSS JOIN operator_kinds k ON k.id = kind "
                            "WHERE profile = ?1 AND activity IS NOT NULL ORDER BY 1",
                            error);

    if (r < 0)
        return r;
    sqlite3_bind_int64(row, 1, profile);
    for (size_t band = 0; band < LENGTH(bands); band++)
        painter.tracks[band] = tracer_add_thread(tracer, pid, 0, "%s", bands[band].name);
    while ((r = tracer_step(tracer, row, error)) > 0) {
        int64_t start_ns = time_or(row_time(row, 0), 0);

        overlap_add(&overlap, sqlite3_column_int(row, 2), start_ns,
                    start_ns + time_or(row_time(row, 1), 0));
    }
    overlap_finish(&overlap);
    for (size_t band = 0; band < LENGTH(bands); band++)
        end_slice(&painter, band);
    return r;
}
