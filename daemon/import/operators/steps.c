#include "import/operators/steps.h"

#include <sys/param.h>

#include "import/operators/periods.h"

/* Goes through a profile's operators, one step or batch after another. */
struct sweep {
    struct loader *loader;
    const struct profile *profile;
    bool is_batch;
    int64_t id;
    struct stretch stretch;
};

void steps_note_vendors(struct loader *loader, int64_t device, int64_t step,
                        const struct strview figures[static STEP_FIGURE_COUNT])
{
    struct value row[2 + STEP_FIGURE_COUNT] = { INTEGER(loader_profile(loader, device)->id),
                                                INTEGER(step) };

    for (enum step_figure i = 0; i < STEP_FIGURE_COUNT; i++) {
        int64_t time_ns = strview_fixed(figures[i], 3);

        if (!is_duration(time_ns) && i <= STEP_FREE)
            return;
        row[2 + i] = INTEGER(is_duration(time_ns) ? time_ns : UNKNOWN);
    }
    writer_run(loader->writer, "INSERT INTO vendor_steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row,
               LENGTH(row));
}

/*
 * The vendor's traces have an overlap analysis, which goes beyond the operators: newer ones span
 * copies and events too. Idle time there is a step's if it begins while the host is in that step.
 * Without the host's steps, a gap goes to the step before it: an idle device has caught up with its
 * host, which is then still in that step.
 */
static int64_t idle_around(const struct sweep *sweep, const struct period *period, int64_t end_ns,
                           int64_t next_ns)
{
    const struct profile *profile = sweep->profile;
    int64_t after_ns = MAX(MIN(next_ns, profile->span_to_ns), end_ns) - end_ns;

    if (!period && !sweep->is_batch && sweep->id != UNKNOWN)
        return next_ns == INT64_MAX ? after_ns : MAX(next_ns - end_ns, 0);
    if (profile->span_to_ns == UNKNOWN || sweep->is_batch)
        return 0;
    if (period)
        return end_ns < period->end_ns ? after_ns : 0;
    if (sweep->loader->now.steps.count > 0)
        return 0;
    return MAX(sweep->stretch.times.start_ns - profile->span_from_ns, 0) + after_ns;
}

/* `next_ns` is when the following operator starts. */
static void end_stretch(struct sweep *sweep, int64_t next_ns)
{
    if (stretch_is_empty(&sweep->stretch))
        return;

    const struct output_state *now = &sweep->loader->now;
    const struct period *period =
        periods_find(sweep->is_batch ? &now->batches : &now->steps, sweep->id);
    struct stretch_times times = stretch_measure(&sweep->stretch);
    int64_t host_ns = period                                      ? period->start_ns
                      : sweep->id == UNKNOWN && !now->steps.count ? now->first_host_ns
                                                                  : INT64_MAX;

    writer_put(sweep->loader->writer, "INSERT INTO stretches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
               INTEGER(sweep->profile->id), INTEGER(sweep->is_batch ? UNKNOWN : sweep->id),
               INTEGER(sweep->is_batch ? sweep->id : UNKNOWN), INTEGER(times.start_ns),
               INTEGER(times.computing_ns), INTEGER(times.communication_ns),
               INTEGER(times.overlapped_ns),
               INTEGER(times.free_ns + idle_around(sweep, period, times.end_ns, next_ns)),
               INTEGER(times.bubble_ns),
               INTEGER(host_ns <= times.start_ns ? times.start_ns - host_ns : UNKNOWN));
    sweep->stretch = (struct stretch){ 0 };
}

/* The last column is an enum operator_role. */
#define OPERATORS_OF_PROFILE                                                                  \
    "start_ns, duration_ns, iif(activity = 'computing', 0, 1 + (name GLOB 'hcom_receive*')) " \
    "FROM unix_operators o CROSS JOIN operator_kinds k ON k.id = kind WHERE o.id >= ?1 AND "  \
    "profile = ?2 AND activity IS NOT NULL "

static void sweep_profile(struct loader *loader, const struct profile *profile, bool is_batch)
{
    struct sweep sweep = { loader, profile, is_batch };
    sqlite3_stmt *row = writer_select(
        loader->writer,
        is_batch ? "SELECT batch, " OPERATORS_OF_PROFILE "AND batch IS NOT NULL ORDER BY 1, 2"
        : loader->now.is_out_of_order ? "SELECT step, " OPERATORS_OF_PROFILE "ORDER BY 2"
                                      : "SELECT step, " OPERATORS_OF_PROFILE "ORDER BY o.id",
        INTEGER(loader->now.first_operator), INTEGER(profile->id));

    while (writer_next(loader->writer, row)) {
        int64_t id =
            sqlite3_column_type(row, 0) == SQLITE_NULL ? UNKNOWN : sqlite3_column_int64(row, 0);
        int64_t start_ns = sqlite3_column_int64(row, 1), duration_ns = sqlite3_column_int64(row, 2);

        if (id != sweep.id)
            end_stretch(&sweep, start_ns);
        sweep.id = id;
        stretch_add(&sweep.stretch, sqlite3_column_int(row, 3), start_ns, start_ns + duration_ns);
    }
    end_stretch(&sweep, INT64_MAX);
}

/* A table of kernels that is cut at the end of a line gives no other sign of it. */
static void compare_with_vendors(struct loader *loader, const struct profile *profile)
{
    static const char *const names[] = { "computing", "communication", "free" };
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT * FROM (SELECT total(computing_ns), total(communication_ns), total(free_ns) "
        "  FROM step_rows WHERE profile = ?1 AND batch IS NULL), "
        "(SELECT total(computing_ns), total(communication_ns), total(free_ns) "
        "  FROM vendor_steps WHERE profile = ?1 GROUP BY profile)",
        INTEGER(profile->id));

    if (!writer_next(loader->writer, row))
        return;
    for (int i = 0; i < 3; i++) {
        double ours_us = sqlite3_column_double(row, i) / 1e3;
        double theirs_us = sqlite3_column_double(row, 3 + i) / 1e3;

        if (theirs_us > 0 && MAX(ours_us - theirs_us, theirs_us - ours_us) > 1 + theirs_us / 100)
            writer_warn(loader->writer, "vendor_differs",
                        "%s: the operators give %.0f us of %s time, and the vendor's own table "
                        "%.0f us; operators may be missing, or its version counts differently",
                        loader->now.output->path, ours_us, names[i], theirs_us);
    }
}

void steps_compute(struct loader *loader)
{
    const struct output_state *now = &loader->now;

    for (size_t i = 0; i < now->profile_count; i++) {
        sweep_profile(loader, &now->profiles[i], false);
        if (now->batches.count > 0)
            sweep_profile(loader, &now->profiles[i], true);
    }
    writer_execute(loader->writer,
                   "INSERT INTO step_rows SELECT profile, step, batch, min(start_ns), "
                   "sum(computing_ns), sum(communication_ns), sum(overlapped_ns), sum(free_ns), "
                   "total(bubble_ns), preparing_ns FROM stretches GROUP BY profile, step, batch;"
                   "INSERT INTO step_rows SELECT profile, step, NULL, NULL, computing_ns, "
                   "communication_ns, overlapped_ns, free_ns, bubble_ns, preparing_ns "
                   "FROM vendor_steps WHERE profile NOT IN (SELECT profile FROM stretches);"
                   /* Only the timeline says when the host began a step. */
                   "UPDATE step_rows AS s SET preparing_ns = v.preparing_ns FROM vendor_steps v "
                   "WHERE s.preparing_ns IS NULL AND batch IS NULL AND v.profile = s.profile "
                   "AND v.step IS s.step");
    for (size_t i = 0; i < now->profile_count; i++)
        compare_with_vendors(loader, &now->profiles[i]);
}
