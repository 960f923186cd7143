/* The operator analysis: a few tables, each one query, which JSON and CSV both come from. */
#pragma once

#include "base/params.h"
#include "session/session.h"

/* rank, phase, step, batch, model and top. A table that one of them cannot cut is then empty. */
extern const struct param operator_params[];

/* A mixed batch counts as prefill. */
extern const char *const operator_phases[];
#define OPERATOR_PHASE_PARAM                                                              \
    {                                                                                     \
        "phase", PARAM_CHOICE, .choices = operator_phases,                                \
                               .help = "only the operators of prefill or of decode steps" \
    }

enum operator_table {
    OPERATOR_PROFILES,
    OPERATOR_RANKS,
    OPERATOR_STEPS,
    OPERATOR_MODELS,
    OPERATOR_UNITS,
    OPERATOR_TYPES,
    OPERATOR_NAMES,
    OPERATOR_SHAPES,
    OPERATOR_PIPES,
    OPERATOR_COLLECTIVES,
    OPERATOR_LINKS,
    OPERATOR_MATRIX,
    OPERATOR_MEMORY,
    OPERATOR_TABLE_COUNT
};

/*
 * For queries. This is `kinds`: operator_kinds with their rank, counted over what is asked for. A
 * superkernel whose parts are there too would count their time again, and is left out.
 */
// clang-format off
#define OPERATOR_WITH_KINDS \
    "WITH counted AS (SELECT id AS kind, count, total_ns, min_ns, max_ns, squares " \
    "  FROM operator_kinds WHERE coalesce(:step, :batch, :phase) IS NULL " \
    "  UNION ALL SELECT kind, count, total_ns, min_ns, max_ns, squares FROM temp.counted_kinds " \
    "  WHERE choice = " OPERATOR_CHOICE "), " \
    "kinds AS (SELECT counted.*, profile, rank, p.node, name, type, core, unit, model, " \
    "  input_shapes, input_types, activity, activity IS NOT 'communication' AS is_kernel FROM counted " \
    "  JOIN operator_kinds k ON k.id = kind JOIN profiles p ON p.id = profile " \
    "  WHERE unit IS NOT 'enclosing' AND " OPERATOR_IS("rank") " AND " OPERATOR_IS("model") ") "
#define OPERATOR_CHOICE "printf('%Q %Q %Q', :step, :batch, :phase)"
#define OPERATOR_IS_OF_BATCHES \
    OPERATOR_IS("batch") " AND (:phase IS NULL OR batch IN (SELECT id FROM batch_rows " \
    "WHERE (prefill_size > 0) = (:phase = 'prefill')))"
// clang-format on
#define OPERATOR_IS(param) "(:" param " IS NULL OR " param " = :" param ")"

const char *operators_sql(enum operator_table table);

/* Whether any operator is known to be a batch's. */
int operators_have_phases(struct session *session, int64_t *ret, struct error *error);

/*
 * Binds the params, and :top, which is `top` unless they say otherwise. -EINVAL for a phase, if the
 * session's operators have none.
 */
int operators_prepare(struct session *session, const char *sql, const json_t *params, int top,
                      sqlite3_stmt **ret, struct error *error);

int operators_list(struct session *session, enum operator_table table, const json_t *params,
                   json_t **ret, struct error *error);

/* Every table, by name; and as "cut_tables" the names of those that were too long. */
int operators_report(struct session *session, const json_t *params, json_t **ret,
                     struct error *error);

/* The few that a summary has; null if no operators were recorded. */
int operators_sketch(struct session *session, json_t **ret, struct error *error);
