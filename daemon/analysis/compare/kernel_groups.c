#include "analysis/compare/kernel_groups.h"

#include <string.h>

#include "analysis/operators.h"
#include "base/superkernel.h"
#include "session/rows.h"

/* The first group with a word that is in the operator's type or unit. */
static const struct {
    const char *name, *words[12];
} groups[KERNEL_GROUP_COUNT] = {
    { "communication",
      { "hcom", "hccl", "lccl", "communication", "allreduce", "allgather", "alltoall",
        "reducescatter", "gloo", "c10d" } },
    { "attention", { "attention", "flashattn", "reshapeandcache", "rope", "rotary", "mlapo" } },
    { "moe", { "moe", "groupedmatmul" } },
    { "matmul", { "matmul", "gemm", "linear", "addmm", "::mm", "::bmm" } },
    { "norm", { "norm" } },
    { "copy",
      { "copy", "memcpy", "cast", "transdata", "transpose", "tensormove", "concat", "slice",
        "::cat" } },
    { "other" },
    { "free" },
};

const char *kernel_group_name(enum kernel_group group)
{
    return groups[group].name;
}

static enum kernel_group group_of(const char *description)
{
    for (enum kernel_group group = 0; group < KERNELS_OTHER; group++)
        for (const char *const *word = groups[group].words; *word; word++)
            if (strcasestr(description, *word))
                return group;
    return KERNELS_OTHER;
}

static void add(struct kernel_times *times, enum kernel_group group, double ns)
{
    if (ns > 0) {
        times->ms[group] += ns / NS_PER_MS;
        times->total_ms += ns / NS_PER_MS;
    }
}

/* A superkernel's name has its operators. */
static const char kernels_sql[] =
    OPERATOR_WITH_KINDS "SELECT coalesce(nullif(type, '" SUPERKERNEL_TYPE "'), name) || ' ' || "
                        "coalesce(unit, ''), total_ns FROM kinds WHERE activity IS NOT NULL";

#define PHASE "iif(b.prefill_size > 0, 1, 2)" /* as enum kernel_phase numbers it */

/* A rank with only the vendor's totals would add steps and free time, but none of its kernels. */
static const char steps_sql[] =
    "SELECT 0, total(free_ns), count(step), 0 FROM step_rows "
    "WHERE batch IS NULL AND profile IN (SELECT profile FROM operator_kinds) "
    "UNION ALL SELECT " PHASE ", total(free_ns), count(*), total(prefill_tokens + decode_tokens) "
    "FROM step_rows s JOIN batch_rows b ON b.id = s.batch GROUP BY 1";

const char *kernel_phase_name(enum kernel_phase phase)
{
    return phase == KERNELS_OF_ALL ? NULL : operator_phases[phase - KERNELS_OF_PREFILL];
}

int kernel_phases_read(struct session *session, const char *sql, int top,
                       bool (*take)(void *context, enum kernel_phase phase, sqlite3_stmt *row),
                       void *context, struct error *error)
{
    int64_t has_phases;
    int r = operators_have_phases(session, &has_phases, error);

    for (enum kernel_phase phase = 0; r >= 0 && phase < (has_phases ? KERNEL_PHASE_COUNT : 1);
         phase++) {
        json_auto_t *params = json_pack("{s:s*}", "phase", kernel_phase_name(phase));
        AUTO_STATEMENT row = NULL;

        r = operators_prepare(session, sql, params, top, &row, error);
        while (r >= 0 && (r = session_step(session, row, error)) > 0)
            if (!take(context, phase, row))
                return error_no_memory(error);
    }
    return r;
}

static bool add_kind(void *times, enum kernel_phase phase, sqlite3_stmt *row)
{
    add((struct kernel_times *)times + phase, group_of(row_text(row, 0) ?: ""), row_real(row, 1));
    return true;
}

int kernel_times_read(struct kernel_times times[static KERNEL_PHASE_COUNT], struct session *session,
                      struct error *error)
{
    AUTO_STATEMENT steps = NULL;
    int r = kernel_phases_read(session, kernels_sql, 0, add_kind, times, error);

    r = r
            ?: rows_integer(session, "SELECT count(DISTINCT profile) FROM operator_kinds",
                            &times[KERNELS_OF_ALL].ranks, error);
    r = r ?: session_prepare(session, &steps, steps_sql, error);
    while (r >= 0 && (r = session_step(session, steps, error)) > 0) {
        struct kernel_times *phase = &times[sqlite3_column_int(steps, 0)];

        add(phase, KERNELS_FREE, row_real(steps, 1));
        phase->steps = sqlite3_column_int64(steps, 2);
        phase->tokens = sqlite3_column_int64(steps, 3);
    }
    return r;
}
