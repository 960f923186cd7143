#include "session/record/kernel_kinds.h"

#include <inttypes.h>

#include "base/superkernel.h"
#include "base/text.h"

#define FOOTPRINT_MAX (8 << 20)

static const char *const cores[][2] = {
    { "KERNEL_AICORE", "AI_CORE" },  { "KERNEL_AIVEC", "AI_VECTOR_CORE" },
    { "KERNEL_AICPU", "AI_CPU" },    { "KERNEL_MIX_AIC", "MIX_AIC" },
    { "KERNEL_MIX_AIV", "MIX_AIV" },
};

/* By msptiCommunicationDataType. */
static const char *const data_types[] = {
    "INT8",   "INT16", "INT32", "FP16",   "FP32", "INT64", "UINT64",  "UINT8",   "UINT16",
    "UINT32", "FP64",  "BFP16", "INT128", NULL,   "HIF8",  "FP8E4M3", "FP8E5M2", "FP8E8M0",
};

static const char *core_of(const char *task_type)
{
    for (size_t i = 0; i < LENGTH(cores); i++)
        if (text_equal(task_type, cores[i][0]))
            return cores[i][1];
    return text_after(task_type, "KERNEL_");
}

/* MSPTI gives no operator's type, but the kernel's name has it. */
static struct strview type_of(const char *name)
{
    char parts[SUPERKERNEL_PARTS_SIZE];

    if (superkernel_parts(name, parts))
        return strview_of(SUPERKERNEL_TYPE);
    if (text_after(name, "aclnn") && strchr(name, '_')) /* aclnnAdd_AddAiCore_Add */
        return strview_of(strrchr(name, '_') + 1);
    return compiled_kernel_type(name, strchr(name, '\0'));
}

static struct operator_kind insert(struct kernel_kinds *kinds, int64_t profile,
                                   const struct source *source, struct kernel_identity identity)
{
    const char *name = source->names.items[identity.name].text;
    struct strview texts[KERNEL_TEXT_COUNT] = { [KERNEL_NAME] = strview_of(name) };
    char count[24];

    if (identity.is_collective) {
        texts[KERNEL_TYPE] = texts[KERNEL_NAME];
        texts[KERNEL_CORE] = strview_of("COMMUNICATION");
    } else {
        texts[KERNEL_TYPE] = type_of(name);
        texts[KERNEL_CORE] = strview_of(core_of(source->names.items[identity.type].text));
    }
    if (identity.is_collective && !identity.is_bare) {
        snprintf(count, sizeof(count), "%" PRIu64, identity.count);
        texts[KERNEL_INPUT_SHAPES] = strview_of(count);
        texts[KERNEL_INPUT_TYPES] =
            strview_of(identity.type < LENGTH(data_types) ? data_types[identity.type] : NULL);
    }
    return kind_insert(kinds->writer, kinds->forgotten + (int64_t)kinds->all.entries.count, profile,
                       texts, UNKNOWN, UNKNOWN);
}

const struct operator_kind *kernel_kinds_count(struct kernel_kinds *kinds, int64_t profile,
                                               const struct source *source,
                                               struct kernel_identity identity, int64_t duration_ns)
{
    if (kinds->all.footprint > FOOTPRINT_MAX) { /* two rows may describe one kind */
        kernel_kinds_flush(kinds);
        kinds->forgotten += (int64_t)kinds->all.entries.count;
        dictionary_clear(&kinds->all);
    }
    kinds->all.item_size = sizeof(struct live_kind);

    struct live_kind *kind = dictionary_get(&kinds->all, KEY_OF(profile), KEY_OF(identity));
    if (!kind) {
        writer_fail_for_memory(kinds->writer);
        return NULL;
    }
    if (!kind->row.id)
        kind->row = insert(kinds, profile, source, identity);
    kind_count(&kind->row, duration_ns);
    kind->is_dirty = true;
    return &kind->row;
}

void kernel_kinds_add_alone(void *context, int64_t id, int64_t alone_ns)
{
    struct kernel_kinds *kinds = context;

    if (id <= kinds->forgotten)
        return;

    struct live_kind *kind = dictionary_item(&kinds->all, id - kinds->forgotten - 1);
    add_capped(&kind->alone_ns, alone_ns);
    kind->is_dirty = true;
}

void kernel_kinds_flush(struct kernel_kinds *kinds)
{
    for (size_t i = 0; i < kinds->all.entries.count; i++) {
        struct live_kind *kind = dictionary_item(&kinds->all, i);

        if (!kind->is_dirty)
            continue;
        kind->is_dirty = false;
        kind_store_statistics(kinds->writer, &kind->row);
        if (kind->row.is_on_ai_cpu && kind->row.total_ns > 0)
            writer_put(kinds->writer, "REPLACE INTO operator_metrics VALUES (?, 'hidden_ratio', ?)",
                       INTEGER(kind->row.id),
                       REAL(1 - (double)kind->alone_ns / (double)kind->row.total_ns));
    }
}

void kernel_kinds_clear(struct kernel_kinds *kinds)
{
    dictionary_clear(&kinds->all);
}
