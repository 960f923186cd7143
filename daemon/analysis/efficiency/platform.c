#include "analysis/efficiency/platform.h"

#include "base/text.h"
#include "session/format.h"

#define PROCESS "(SELECT process FROM schedulers WHERE id = ?1)"

// clang-format off
static const char facts_sql[] =
    "SELECT substr(key, 7), value FROM process_facts WHERE process = " PROCESS
    " AND key GLOB 'model.*'";
/* The chips of a node are nearly always alike, so it need not be known which the model used. */
static const char node_sql[] =
    "WITH n(id) AS (SELECT " NODE_OF(PROCESS) "), facts AS (SELECT key, value FROM host_facts "
    "  UNION ALL SELECT key, value FROM node_facts, n WHERE node = n.id) "
    "SELECT iif(count(DISTINCT model) = 1, min(model), NULL), max(simulated), "
    "  (SELECT CAST(value AS REAL) FROM facts WHERE key = 'peak_tflops'), "
    "  (SELECT CAST(value AS REAL) FROM facts WHERE key = 'peak_gb_per_s') "
    "FROM devices d, n WHERE d.id >= n.id << 32 AND d.id < (n.id + 1) << 32";
// clang-format on

static double first_known(double given, double of_node, double of_chip)
{
    return given > 0 ? given : of_node > 0 ? of_node : of_chip;
}

static void explain_peaks(struct platform *platform)
{
    const struct transformer *model = &platform->model;

    if (isnan(platform->peaks.tflops) || isnan(platform->peaks.gb_per_s))
        snprintf(platform->reason, sizeof(platform->reason),
                 "%s%s; set peak_tflops and peak_gb_per_s",
                 platform->chip[0] ? "no peaks are known for the chip " : "the chip is not known",
                 platform->chip);
    else if (isnan(model->per_token.flops_16 + model->per_logit.flops_16))
        snprintf(platform->reason, sizeof(platform->reason),
                 "only the peaks of 8-bit and 16-bit arithmetic are known");
}

static int load_chip(struct platform *platform, struct session *session, int64_t scheduler,
                     struct peaks given, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, node_sql, error);
    if (r < 0)
        return r;

    sqlite3_bind_int64(row, 1, scheduler);
    r = session_step(session, row, error);
    if (r < 0)
        return r;

    const char *chip = row_text(row, 0) ?: "";
    struct peaks listed = peaks_of_chip(chip);
    text_copy_to(platform->chip, sizeof(platform->chip), chip, strlen(chip));
    platform->is_simulated = sqlite3_column_int(row, 1);
    platform->peaks = (struct peaks){
        first_known(given.tflops, row_real(row, 2), listed.tflops),
        first_known(given.gb_per_s, row_real(row, 3), listed.gb_per_s),
    };
    explain_peaks(platform);
    return 0;
}

int platform_load(struct platform *platform, struct session *session, int64_t scheduler,
                  struct peaks given, struct error *error)
{
    json_auto_t *values = NULL;
    int r = rows_pairs(session, facts_sql, scheduler, &values, error);
    if (r < 0)
        return r;

    struct model_facts facts = { values };
    *platform = (struct platform){ .peaks = { NAN, NAN } };
    platform->is_covered = transformer_init(&platform->model, &facts);
    if (platform->is_covered)
        return load_chip(platform, session, scheduler, given, error);
    memcpy(platform->reason, facts.reason, sizeof(platform->reason));
    return 0;
}
