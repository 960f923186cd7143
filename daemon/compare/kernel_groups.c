#include "compare/kernel_groups.h"

#include <string.h>

#include "analysis/rows.h"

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

int kernel_times_read(struct kernel_times *times, struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    AUTO_STATEMENT steps = NULL;
    int r = session_prepare(session, &row,
                            "SELECT coalesce(type, name) || ' ' || coalesce(unit, ''), total_ns "
                            "FROM operator_kinds WHERE activity IS NOT NULL",
                            error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        add(times, group_of(row_text(row, 0) ?: ""), row_real(row, 1));
    r = r
            ?: session_prepare(
                   session, &steps,
                   "SELECT total(free_ns), count(step) FROM step_rows WHERE batch IS NULL", error);
    r = r ?: session_step(session, steps, error);
    if (r < 0)
        return r;
    add(times, KERNELS_FREE, row_real(steps, 0));
    times->steps = sqlite3_column_int64(steps, 1);
    return 0;
}
