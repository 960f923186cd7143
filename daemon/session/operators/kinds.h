/* The rows of operator_kinds: what an operator counts as, whichever profiler saw it. */
#pragma once

#include <sys/param.h>

#include "base/dictionary.h"
#include "session/operators/stretch.h"
#include "session/writer.h"

/* A repaired copy, to store. It lasts to the end of the enclosing block. Unknown is NULL. */
#define STORED(view) TEXT(strview_copy(view, (char[STRVIEW_MAX + 1]){ 0 }, STRVIEW_MAX + 1))

#define GROUP_ID_SIZE 24

/* In the order of their columns. */
enum kernel_text {
    KERNEL_NAME,
    KERNEL_TYPE,
    KERNEL_CORE,
    KERNEL_INPUT_SHAPES,
    KERNEL_INPUT_TYPES,
    KERNEL_INPUT_FORMATS,
    KERNEL_OUTPUT_SHAPES,
    KERNEL_OUTPUT_TYPES,
    KERNEL_OUTPUT_FORMATS,
    KERNEL_TEXT_COUNT
};

struct operator_kind {
    int64_t id;
    enum operator_role role;
    bool is_on_ai_cpu;
    int64_t count, total_ns, min_ns, max_ns;
    double squares;
};

/* As in the column `unit`; NULL if nothing tells. */
const char *kind_unit(const struct strview texts[static KERNEL_TEXT_COUNT]);

/* Writes its row, with no operator counted yet. The last two may be UNKNOWN. */
struct operator_kind kind_insert(struct writer *writer, int64_t id, int64_t profile,
                                 const struct strview texts[static KERNEL_TEXT_COUNT],
                                 int64_t model, int64_t block_dim);

static inline void add_capped(int64_t *sum, int64_t duration_ns)
{
    *sum = MIN(*sum + duration_ns, INT64_MAX / 2);
}

void kind_count(struct operator_kind *kind, int64_t duration_ns);
void kind_store_statistics(struct writer *writer, const struct operator_kind *kind);

/* allReduce, of hcom_allReduce__12_0_1 or of the kernel aiv_all_reduce_half. */
struct strview collective_type(struct strview name);

/* A group's id, from its name or its id. The name may hold addresses; the id does not. */
const char *collective_group_id(struct strview name, char id[static GROUP_ID_SIZE]);
