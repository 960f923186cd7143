#include "import/operators/steps.h"

#include <sys/param.h>

#include "base/overlap.h"
#include "import/operators/periods.h"

/* Adjoining operators of one step or batch. */
struct stretch {
    struct loader *loader;
    const struct profile *profile;
    bool is_batch;
    int64_t id, start_ns, bubble_ns;
    int64_t times_ns[OCCUPIED_BY_BOTH + 1];
    struct overlap overlap;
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

static void add_time(void *context, enum occupation occupation, int64_t from_ns, int64_t to_ns)
{
    ((struct stretch *)context)->times_ns[occupation] += to_ns - from_ns;
}

/*
 * The vendor's traces have an overlap analysis, which goes beyond the operators: newer ones span
 * copies and events too. Idle time there is a step's if it begins while the host is in that step.
 * Without the host's steps, a gap goes to the step before it: an idle device has caught up with its
 * host, which is then still in that step.
 */
static int64_t idle_around(const struct stretch *stretch, const struct period *period,
                           int64_t end_ns, int64_t next_ns)
{
    const struct profile *profile = stretch->profile;
    int64_t after_ns = MAX(MIN(next_ns, profile->span_to_ns), end_ns) - end_ns;

    if (!period && !stretch->is_batch && stretch->id != UNKNOWN)
        return next_ns == INT64_MAX ? after_ns : MAX(next_ns - end_ns, 0);
    if (profile->span_to_ns == UNKNOWN || stretch->is_batch)
        return 0;
    if (period)
        return end_ns < period->end_ns ? after_ns : 0;
    if (stretch->loader->now.steps.count > 0)
        return 0;
    return MAX(stretch->start_ns - profile->span_from_ns, 0) + after_ns;
}

/* `next_ns` is when the following operator starts. */
static void end_stretch(struct stretch *stretch, int64_t next_ns)
{
    if (!stretch->overlap.has_begun)
        return;

    const struct output_state *now = &stretch->loader->now;
    const struct period *period =
        periods_find(stretch->is_batch ? &now->batches : &now->steps, stretch->id);
    int64_t end_ns = overlap_finish(&stretch->overlap), *times_ns = stretch->times_ns;
    int64_t host_ns = period                                        ? period->start_ns
                      : stretch->id == UNKNOWN && !now->steps.count ? now->first_host_ns
                                                                    : INT64_MAX;

    writer_put(
        stretch->loader->writer, "INSERT INTO stretches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        INTEGER(stretch->profile->id), INTEGER(stretch->is_batch ? UNKNOWN : stretch->id),
        INTEGER(stretch->is_batch ? stretch->id : UNKNOWN), INTEGER(stretch->start_ns),
        INTEGER(times_ns[OCCUPIED_BY_COMPUTING] + times_ns[OCCUPIED_BY_BOTH]),
        INTEGER(times_ns[OCCUPIED_BY_COMMUNICATION] + times_ns[OCCUPIED_BY_BOTH]),
        INTEGER(times_ns[OCCUPIED_BY_BOTH]),
        INTEGER(times_ns[OCCUPIED_BY_NOTHING] + idle_around(stretch, period, end_ns, next_ns)),
        INTEGER(stretch->bubble_ns),
        INTEGER(host_ns <= stretch->start_ns ? stretch->start_ns - host_ns : UNKNOWN));
}

/* The last column is 0 for computing, 1 for communication, and 2 if that is a bubble. */
#define OPERATORS_OF_PROFILE                                                                  \
    "start_ns, duration_ns, iif(activity = 'computing', 0, 1 + (name GLOB 'hcom_receive*')) " \
    "FROM operator_rows o CROSS JOIN operator_kinds k ON k.id = kind WHERE o.id >= ?1 AND "   \
    "profile = ?2 AND activity IS NOT NULL "

static void sweep(struct loader *loader, const struct profile *profile, bool is_batch)
{
    struct stretch stretch = { 0 };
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

        if (!stretch.overlap.has_begun || id != stretch.id) {
            end_stretch(&stretch, start_ns);
            stretch = (struct stretch){ loader, profile,  is_batch,
                                        id,     start_ns, .overlap = { add_time, &stretch } };
        }
        overlap_add(&stretch.overlap, sqlite3_column_int(row, 3), start_ns, start_ns + duration_ns);
        if (sqlite3_column_int(row, 3) == 2)
            stretch.bubble_ns = MIN(stretch.bubble_ns + duration_ns, INT64_MAX / 2);
    }
    end_stretch(&stretch, INT64_MAX);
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
        sweep(loader, &now->profiles[i], false);
        if (now->batches.count > 0)
            sweep(loader, &now->profiles[i], true);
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
