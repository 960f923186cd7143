#include "analysis/pacer.h"

#include <sys/param.h>

#include "analysis/rank_step.h"
#include "base/spool.h"

struct timed_batch {
    int64_t id;
    struct device_step devices;
};

/* A request's first step. */
struct admission {
    int32_t scheduler, step;
};

struct pacer {
    SPOOL(struct timed_batch) timed;    /* by id, with one item for each rank */
    SPOOL(struct admission) admissions; /* by scheduler and step; only if any batch was timed */
    int64_t process, free_ns;           /* of the last rank's step that was read, and its end */
    struct spool_cursor next_timed, next_admission;
    bool has_named_members; /* of the scheduler at hand */
    struct batch before;
    struct device_step devices_before;
};

void pacer_free(struct pacer *pacer)
{
    if (!pacer)
        return;
    spool_clear(&pacer->timed);
    spool_clear(&pacer->admissions);
    free(pacer);
}

static bool add_timed(void *context, int64_t process, int32_t batch, const struct rank_step *step)
{
    struct pacer *pacer = context;
    struct device_step rank =
        device_step_of(step, process == pacer->process ? pacer->free_ns : TIME_UNKNOWN);

    pacer->process = process;
    pacer->free_ns = step->device_end_ns;
    return !batch || !rank.ranks || spool_push(&pacer->timed, (struct timed_batch){ batch, rank });
}

static const char admissions_sql[] =
    "SELECT scan(?, scheduler, step) FROM "
    "(SELECT scheduler, min(first_step) AS step FROM batch_runs GROUP BY request, scheduler)";

static bool add_admission(void *context, sqlite3_value **columns)
{
    struct pacer *pacer = context;

    return spool_push(&pacer->admissions, (struct admission){ sqlite3_value_int(columns[0]),
                                                              sqlite3_value_int(columns[1]) });
}

static int compare_admissions(const void *a, const void *b)
{
    const struct admission *left = a, *right = b;

    return ORDER(left->scheduler, right->scheduler) ?: ORDER(left->step, right->step);
}

static int compare_ids(const void *a, const void *b)
{
    return ORDER(((const struct timed_batch *)a)->id, ((const struct timed_batch *)b)->id);
}

int pacer_new(struct pacer **ret, struct session *session, struct error *error)
{
    AUTO(pacer) pacer = calloc(1, sizeof(*pacer));

    if (!pacer)
        return error_no_memory(error);

    int r = rank_steps_visit(session, "device_end_ns NOT NULL", add_timed, pacer, error);
    if (r >= 0 && pacer->timed.count > 0)
        r = rows_scan(session, admissions_sql, add_admission, pacer, error);
    if (r < 0)
        return r;
    if (!spool_sort(&pacer->timed, compare_ids) ||
        !spool_sort(&pacer->admissions, compare_admissions))
        return error_no_memory(error);
    pacer->next_timed = spool_open(&pacer->timed);
    pacer->next_admission = spool_open(&pacer->admissions);
    pacer->before.scheduler = COUNT_UNKNOWN;
    *ret = TAKE(pacer);
    return 0;
}

static void begin_scheduler(struct pacer *pacer, const struct batch *first)
{
    pacer->next_timed.index = spool_count_before(&pacer->timed, timed, timed->id < first->id);
    pacer->next_admission.index =
        spool_count_before(&pacer->admissions, admission, admission->scheduler < first->scheduler);

    const struct admission *admission = spool_peek(&pacer->next_admission);
    pacer->has_named_members = admission && admission->scheduler == first->scheduler;
    pacer->before = (struct batch){ .done_ns = TIME_UNKNOWN };
    pacer->devices_before = (struct device_step){ 0 };
}

static struct device_step take_devices(struct pacer *pacer, const struct batch *batch)
{
    struct spool_cursor *next = &pacer->next_timed;
    struct device_step devices = { 0 };

    for (const struct timed_batch *timed; (timed = spool_peek(next)) && timed->id <= batch->id;
         next->index++)
        if (timed->id == batch->id)
            device_step_merge(&devices, &timed->devices);
    return devices;
}

/* Where members have no ids, one that decodes is taken to have been there before. */
static bool has_earlier_member(struct pacer *pacer, const struct batch *batch)
{
    struct spool_cursor *next = &pacer->next_admission;
    int64_t admitted = 0;

    for (const struct admission *admission;
         (admission = spool_peek(next)) && admission->scheduler == batch->scheduler &&
         admission->step <= batch->step;
         next->index++)
        admitted += admission->step == batch->step;
    return pacer->has_named_members ? batch_size(batch) > admitted : batch->decode_size > 0;
}

void pacer_add(struct pacer *pacer, struct batch *batch)
{
    if (batch->scheduler != pacer->before.scheduler)
        begin_scheduler(pacer, batch);

    struct device_step devices = take_devices(pacer, batch);
    bool is_awaited = pace_is_awaited(has_earlier_member(pacer, batch), batch_size(batch),
                                      batch->running, pacer->before.waiting);

    batch_follow(batch, pacer->before.done_ns);
    batch->pace = pace_judge(&devices, &pacer->devices_before, batch->start_ns, is_awaited);
    pacer->before = *batch;
    pacer->devices_before = devices;
}
