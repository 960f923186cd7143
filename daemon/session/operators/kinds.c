#include "session/operators/kinds.h"

#include <inttypes.h>

#include "base/superkernel.h"
#include "base/text.h"

static const struct {
    const char *core, *unit;
} units[] = {
    { "AI_CORE", "ai_core" },
    { "MIX_AIC", "ai_core" },
    { "AI_VECTOR_CORE", "vector" },
    { "MIX_AIV", "vector" },
    { "AI_CPU", "ai_cpu" },
    { "HCCL", "communication" },
    { "COMMUNICATION", "communication" },
    { "CPU", "cpu" },
};

/* In the types of kernels that exchange data with other ranks themselves, and so wait for them. */
static const char *const fused_communication[] = {
    "MoeDistribute",  "DistributeBarrier",  "MoeDispatchNormal",  "MoeCombineNormal",
    "NotifyDispatch", "DispatchFFNCombine", "DispatchGmmCombine", "AttentionToFFN",
    "FFNToAttention", "AllReduce",          "AllGather",          "ReduceScatter",
    "AlltoAll",
};

/* By the profiler's names for HCCL's kernels, or by their own, which MSPTI gives. */
static bool serves_collective(struct strview name)
{
    return strview_ends(name, "AicpuKernel") || strview_ends(name, "AivKernel") ||
           strview_starts(name, "RunAicpuRpcSrv") || strview_starts(name, "aiv_");
}

/* Level0 has no types, and a superkernel's says nothing; their names hold the types. */
static bool is_fused_communication(const struct strview *texts)
{
    struct strview name = texts[KERNEL_NAME], type = texts[KERNEL_TYPE];

    if (serves_collective(name) || strview_is(texts[KERNEL_CORE], "CPU"))
        return false;
    for (size_t i = 0; i < LENGTH(fused_communication); i++)
        if (strview_holds(type.size && !strview_is(type, SUPERKERNEL_TYPE) ? type : name,
                          fused_communication[i]))
            return true;
    return false;
}

static const char *listed_unit(const struct strview *texts)
{
    struct strview name = texts[KERNEL_NAME], core = texts[KERNEL_CORE];

    if (strview_starts(name, "c10d::") || strview_starts(name, "nccl") ||
        (!core.size && strview_starts(name, "hcom_") && !strview_ends(name, "Kernel")))
        return "communication";
    for (size_t i = 0; i < LENGTH(units); i++)
        if (strview_is(core, units[i].core))
            return units[i].unit;
    return core.size ? "other" : NULL;
}

const char *kind_unit(const struct strview texts[static KERNEL_TEXT_COUNT])
{
    const char *unit = listed_unit(texts);

    if (unit && text_equal(unit, "communication"))
        return unit;
    return is_fused_communication(texts) ? "fused_communication" : unit;
}

/* The kernels that carry out a collective would otherwise hide all of it behind "computing". */
static enum operator_role role_of(struct strview name, const char *unit)
{
    if (unit && text_equal(unit, "communication"))
        return strview_starts(name, "hcom_receive") ? ROLE_BUBBLE : ROLE_COMMUNICATION;
    return serves_collective(name) ? ROLE_SERVING : ROLE_COMPUTING;
}

struct operator_kind kind_insert(struct writer *writer, int64_t id, int64_t profile,
                                 const struct strview texts[static KERNEL_TEXT_COUNT],
                                 int64_t model, int64_t block_dim)
{
    static const char *const activities[] = {
        [ROLE_COMPUTING] = "computing",
        [ROLE_COMMUNICATION] = "communication",
        [ROLE_BUBBLE] = "communication",
        [ROLE_SERVING] = NULL,
    };
    const char *unit = kind_unit(texts);
    enum operator_role role = role_of(texts[KERNEL_NAME], unit);

    writer_put(writer,
               "INSERT INTO operator_kinds "
               "VALUES (?, ?, coalesce(?, ''), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0, 0, 0)",
               INTEGER(id), INTEGER(profile), STORED(texts[0]), STORED(texts[1]), STORED(texts[2]),
               STORED(texts[3]), STORED(texts[4]), STORED(texts[5]), STORED(texts[6]),
               STORED(texts[7]), STORED(texts[8]), TEXT(unit), TEXT(activities[role]),
               INTEGER(model), INTEGER(block_dim));
    return (struct operator_kind){ id, role,
                                   .is_on_ai_cpu =
                                       role == ROLE_COMPUTING && unit && text_equal(unit, "ai_cpu"),
                                   .min_ns = INT64_MAX };
}

void kind_count(struct operator_kind *kind, int64_t duration_ns)
{
    kind->count++;
    add_capped(&kind->total_ns, duration_ns);
    kind->min_ns = MIN(kind->min_ns, duration_ns);
    kind->max_ns = MAX(kind->max_ns, duration_ns);
    kind->squares += (double)duration_ns * (double)duration_ns;
}

void kind_store_statistics(struct writer *writer, const struct operator_kind *kind)
{
    writer_put(writer,
               "UPDATE operator_kinds SET (count, total_ns, min_ns, max_ns, squares) = "
               "(?, ?, ?, ?, ?) WHERE id = ?",
               INTEGER(kind->count), INTEGER(kind->total_ns), INTEGER(kind->min_ns),
               INTEGER(kind->max_ns), REAL(kind->squares), INTEGER(kind->id));
}

struct strview collective_type(struct strview name)
{
    static const char *const aiv_types[][2] = {
        { "aiv_all_reduce", "allReduce" },         { "aiv_all_gather", "allGather" },
        { "aiv_reduce_scatter", "reduceScatter" }, { "aiv_all_to_all", "alltoall" },
        { "aiv_broadcast", "broadcast" },
    };
    struct strview rest = strview_after(name, "hcom_");

    for (size_t i = 0; !rest.size && i < LENGTH(aiv_types); i++)
        if (strview_starts(name, aiv_types[i][0]))
            return strview_of(aiv_types[i][1]);
    return rest.size ? strview_split(&rest, '_') : name;
}

/* HCCL's own hash, which its analysis files go by. */
const char *collective_group_id(struct strview name, char id[static GROUP_ID_SIZE])
{
    uint32_t high = 0, low = 0;
    bool is_id = name.size < GROUP_ID_SIZE;

    for (size_t i = 0; i < name.size; i++) {
        is_id &= name.bytes[i] >= '0' && name.bytes[i] <= '9';
        high = high * 29 + (unsigned char)name.bytes[i];
        low = low * 131 + (unsigned char)name.bytes[i];
    }
    if (is_id)
        return strview_copy(name, id, GROUP_ID_SIZE);
    snprintf(id, GROUP_ID_SIZE, "%" PRIu64, (uint64_t)high << 32 | low);
    return id;
}
