#include "analysis/compare/kernel_groups.h"

#include <string.h>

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

/* A superkernel's name has its operators. One whose parts are listed too must not count again. */
#define DESCRIPTION \
    "coalesce(nullif(type, '" SUPERKERNEL_TYPE "'), name) || ' ' || coalesce(unit, '')"
#define IS_COUNTED "activity IS NOT NULL AND unit IS NOT 'enclosing'"
#define PHASE "iif(b.prefill_size > 0, 1, 2)"

/* Each row has a phase first, as enum kernel_phase numbers it. */
static const char kernels_sql[] =
    "SELECT 0, " DESCRIPTION ", total_ns FROM operator_kinds WHERE " IS_COUNTED " "
    "UNION ALL SELECT phase, " DESCRIPTION ", ns FROM ("
    "  SELECT " PHASE " AS phase, kind, total(duration_ns) AS ns "
    "  FROM operator_rows o JOIN batch_rows b ON b.id = o.batch GROUP BY 1, 2"
    ") JOIN operator_kinds k ON k.id = kind WHERE " IS_COUNTED;

/* A rank with only the vendor's totals would add steps and free time, but none of its kernels. */
static const char steps_sql[] =
    "SELECT 0, total(free_ns), count(step), 0 FROM step_rows "
    "WHERE batch IS NULL AND profile IN (SELECT profile FROM operator_kinds) "
    "UNION ALL SELECT " PHASE ", total(free_ns), count(*), total(prefill_tokens + decode_tokens) "
    "FROM step_rows s JOIN batch_rows b ON b.id = s.batch GROUP BY 1";

int kernel_times_read(struct kernel_times times[static KERNEL_PHASE_COUNT], struct session *session,
                      struct error *error)
{
    AUTO_STATEMENT kernels = NULL;
    AUTO_STATEMENT steps = NULL;
    int r = session_prepare(session, &kernels, kernels_sql, error);

    while (r >= 0 && (r = session_step(session, kernels, error)) > 0)
        add(&times[sqlite3_column_int(kernels, 0)], group_of(row_text(kernels, 1) ?: ""),
            row_real(kernels, 2));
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
