#include "analysis/roster.h"

#include <string.h>

#include "base/vector.h"

/* More schedulers than this share sweeps, which is slow and still right. */
#define SWEEPS 1024

#define RUNS(name)                                                                       \
    "SELECT first_step, steps, stride, tokens, first_length, is_prefill, request, " name \
    ", scheduler FROM batch_runs run "

static const char one_schedulers_sql[] =
    RUNS("name") "CROSS JOIN request_rows r ON r.id = request WHERE scheduler = ?1 "
                 "AND first_step + (steps - 1) * stride >= ?2 ORDER BY run.id";
static const char all_sql[] = RUNS("NULL") "WHERE is_prefill >= ?1 ORDER BY scheduler, id";
/* With one scheduler, this is the same order, and takes no sort. */
static const char all_by_id_sql[] = RUNS("NULL") "WHERE is_prefill >= ?1 ORDER BY id";

struct run {
    int64_t request, first_step, last_step;
    char *name;
    int32_t stride, tokens, first_length;
    bool is_prefill;
};

struct sweep {
    int32_t scheduler, step;
    sqlite3_stmt *next; /* at the first run that has not begun */
    bool has_next;
    VECTOR(struct run) under_way;
};

struct roster {
    struct session *session;
    bool is_one_pass; /* with the first sweep alone */
    struct sweep sweeps[SWEEPS];
    VECTOR(struct batch_member) members;
};

static void forget_runs(struct sweep *sweep)
{
    VECTOR_FOREACH (run, &sweep->under_way)
        free(run->name);
    vector_clear(&sweep->under_way);
}

static void sweep_clear(struct sweep *sweep)
{
    sqlite3_finalize(TAKE(sweep->next));
    forget_runs(sweep);
}

void roster_free(struct roster *roster)
{
    if (!roster)
        return;
    for (size_t i = 0; i < SWEEPS; i++)
        sweep_clear(&roster->sweeps[i]);
    free(roster->members.items);
    free(roster);
}

int roster_new(struct roster **ret, struct session *session, struct error *error)
{
    *ret = calloc(1, sizeof(**ret));
    if (!*ret)
        return error_no_memory(error);
    (*ret)->session = session;
    return 0;
}

static int sweep_advance(struct sweep *sweep, struct session *session, struct error *error)
{
    int r = session_step(session, sweep->next, error);

    sweep->has_next = r > 0;
    return r;
}

static int sweep_start(struct sweep *sweep, struct session *session, const struct batch *batch,
                       struct error *error)
{
    sweep_clear(sweep);

    int r = session_prepare(session, &sweep->next, one_schedulers_sql, error);
    if (r < 0)
        return r;

    sweep->scheduler = batch->scheduler;
    sqlite3_bind_int(sweep->next, 1, batch->scheduler);
    sqlite3_bind_int(sweep->next, 2, batch->step);
    return sweep_advance(sweep, session, error);
}

int roster_new_one_pass(struct roster **ret, struct session *session, bool has_only_prefills,
                        struct error *error)
{
    int64_t schedulers;
    int r = roster_new(ret, session, error)
                ?: rows_integer(session, "SELECT count(*) FROM schedulers", &schedulers, error)
                ?: session_prepare(session, &(*ret)->sweeps->next, schedulers > 1 ? all_sql : all_by_id_sql, error);
    if (r < 0)
        return r;

    (*ret)->is_one_pass = true;
    sqlite3_bind_int((*ret)->sweeps->next, 1, has_only_prefills);
    return sweep_advance((*ret)->sweeps, session, error);
}

static int sweep_skip_to(struct sweep *sweep, struct session *session, int32_t scheduler,
                         struct error *error)
{
    int r = 0;

    forget_runs(sweep);
    sweep->scheduler = scheduler;
    while (r >= 0 && sweep->has_next && row_count(sweep->next, 8) < scheduler)
        r = sweep_advance(sweep, session, error);
    return r;
}

static bool is_next_due(const struct sweep *sweep)
{
    return sweep->has_next && row_count(sweep->next, 0) <= sweep->step &&
           row_count(sweep->next, 8) == sweep->scheduler;
}

static bool begin_run(struct sweep *sweep)
{
    sqlite3_stmt *row = sweep->next;
    AUTO_FREE char *name = strdup(row_text(row, 7) ?: "");
    struct run run = { .request = sqlite3_column_int64(row, 6),
                       .first_step = row_count(row, 0),
                       .stride = (int32_t)clamp(row_count(row, 2), 1, INT32_MAX),
                       .tokens = (int32_t)clamp(row_count(row, 3), 0, INT32_MAX),
                       .first_length = row_count(row, 4),
                       .is_prefill = sqlite3_column_int(row, 5) };

    if (!name || !vector_reserve(&sweep->under_way, 1))
        return false;
    run.last_step = run.first_step + ((int64_t)row_count(row, 1) - 1) * run.stride;
    run.name = TAKE(name);
    sweep->under_way.items[sweep->under_way.count++] = run;
    return true;
}

/* Lists the runs that take part in the sweep's step, and forgets those that are over. */
static size_t list_members(struct sweep *sweep, struct batch_member *members)
{
    size_t kept = 0, count = 0;

    VECTOR_FOREACH (run, &sweep->under_way) {
        if (run->last_step < sweep->step) {
            free(run->name);
            continue;
        }

        uint32_t distance = (uint32_t)(sweep->step - run->first_step), stride = run->stride;
        int64_t length = run->first_length + (int64_t)(distance / stride) * run->tokens;

        if (distance % stride == 0)
            members[count++] =
                (struct batch_member){ run->request, run->name, run->tokens,
                                       run->first_length < 0 ? COUNT_UNKNOWN : length,
                                       run->is_prefill };
        sweep->under_way.items[kept++] = *run;
    }
    sweep->under_way.count = kept;
    return count;
}

int roster_members(struct roster *roster, const struct batch *batch, struct batch_members *ret,
                   struct error *error)
{
    struct sweep *sweep = &roster->sweeps[roster->is_one_pass ? 0 : batch->scheduler % SWEEPS];
    int r = 0;

    if (roster->is_one_pass && sweep->scheduler != batch->scheduler)
        r = sweep_skip_to(sweep, roster->session, batch->scheduler, error);
    else if (!sweep->next || sweep->scheduler != batch->scheduler || sweep->step > batch->step)
        r = sweep_start(sweep, roster->session, batch, error);
    sweep->step = batch->step;
    while (r >= 0 && is_next_due(sweep))
        r = begin_run(sweep) ? sweep_advance(sweep, roster->session, error)
                             : error_no_memory(error);
    if (r < 0)
        return r;
    if (!vector_reserve(&roster->members, sweep->under_way.count))
        return error_no_memory(error);

    *ret =
        (struct batch_members){ roster->members.items, list_members(sweep, roster->members.items) };
    return 0;
}
