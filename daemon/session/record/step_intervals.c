#include "session/record/step_intervals.h"

#include <sys/param.h>

#include "session/batch_finder.h"
#include "session/rows.h"

/* For how long a step's device times may be on their way. */
#define PATIENCE_NS (2 * NS_PER_S)
/* Events and kernels are put on the host's clock apart, so they disagree by up to about this. */
#define CLOCK_SLACK_NS (200 * NS_PER_US)

enum column {
    BATCH,
    HOST_START,
    HOST_END,
    DEVICE_START,
    DEVICE_END,
    IS_GRAPH,
    BATCH_END
};

// clang-format off
/* No index has the batches' ids, but the one that is looked for is among its scheduler's last. */
static const char steps_sql[] =
    "SELECT batch, host_start_ns, host_end_ns, device_start_ns, device_end_ns, is_graph, "
    "  iif(device_end_ns IS NULL AND batch NOT NULL, (SELECT end_ns FROM batch_rows "
    "    WHERE scheduler IN (SELECT s.id " SCHEDULERS_OF_PROCESS ") AND id = batch "
    "    ORDER BY scheduler DESC, step DESC), NULL) "
    "FROM rank_step_rows WHERE process = ?1 AND host_start_ns >= ?2 ORDER BY 2";

static const char batches_sql[] =
    "SELECT id, start_ns, end_ns, NULL, NULL, is_graph, end_ns FROM batch_rows "
    "WHERE scheduler = (SELECT min(s.id) " SCHEDULERS_OF_PROCESS ") AND start_ns >= ?2 "
    "ORDER BY step";
// clang-format on

void step_intervals_read(struct step_intervals *steps, struct writer *writer,
                         const struct source *source, int64_t now_ns)
{
    struct step_interval current = { .number = 1,
                                     .host_start_ns = -TIME_MAX,
                                     .start_ns = -TIME_MAX };

    if (steps->begun)
        current = steps->known.items[steps->begun - 1];
    steps->begun = MIN(steps->begun, 1);
    steps->known.count = 0;
    steps->settled_ns = -TIME_MAX;

    int64_t free_ns = current.start_ns; /* the device runs one step after another */
    sqlite3_stmt *row = writer_select(writer, source->has_steps ? steps_sql : batches_sql,
                                      INTEGER(source->row), INTEGER(current.host_start_ns));
    while (writer_next(writer, row)) {
        int64_t host_end_ns = row_time(row, HOST_END), device_end_ns = row_time(row, DEVICE_END);
        int64_t batch_end_ns = row_time(row, BATCH_END);
        struct step_interval step = {
            current.number + (int64_t)steps->known.count,
            row_time(row, BATCH),
            row_time(row, HOST_START),
            time_or(row_time(row, DEVICE_START), MAX(row_time(row, HOST_START), free_ns)),
            time_or(device_end_ns, MAX(time_or(batch_end_ns, TIME_MAX), host_end_ns)),
            sqlite3_column_int(row, IS_GRAPH),
        };

        if (!vector_push(&steps->known, step))
            writer_fail_for_memory(writer);
        free_ns = time_or(device_end_ns, step.start_ns);
        if (device_end_ns != TIME_UNKNOWN || time_or(host_end_ns, TIME_MAX) < now_ns - PATIENCE_NS)
            steps->settled_ns = free_ns - CLOCK_SLACK_NS;
    }
    steps->begun = MIN(steps->begun, steps->known.count);
    if (!steps->known.count)
        steps->settled_ns = now_ns - PATIENCE_NS;
}

const struct step_interval *step_intervals_find(struct step_intervals *steps, int64_t start_ns,
                                                int64_t end_ns, int64_t closed_ns)
{
    int64_t time_ns = start_ns + MIN((end_ns - start_ns) / 2, CLOCK_SLACK_NS);
    int64_t slack_ns = closed_ns != UNKNOWN && start_ns >= closed_ns ? 0 : CLOCK_SLACK_NS;

    for (; steps->begun < steps->known.count; steps->begun++) {
        const struct step_interval *next = &steps->known.items[steps->begun];
        int64_t free_ns = steps->begun ? MIN(next[-1].end_ns, next->start_ns) : -TIME_MAX;

        /* In a gap, a kernel that is close to both steps goes to the nearer. */
        if (time_ns < next->start_ns - MIN((next->start_ns - free_ns) / 2, CLOCK_SLACK_NS))
            break;
    }

    const struct step_interval *step = steps->begun ? &steps->known.items[steps->begun - 1] : NULL;
    return step && time_ns <= step->end_ns + slack_ns ? step : NULL;
}
