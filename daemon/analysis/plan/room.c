#include "analysis/plan/room.h"

#include "analysis/efficiency/platform.h"
#include "base/json.h"

#define MIB 1048576.0

/* Of the instance's smallest card, and its fullest. */
static const char memory_sql[] =
    "SELECT min(total) AS total, min(total - used) AS free FROM ("
    "  SELECT max(iif(metric = 'npu.hbm_total_mib', value, NULL)) AS total, "
    "         max(iif(metric = 'npu.hbm_used_mib', value, NULL)) AS used "
    "  FROM sample_rows JOIN series s ON s.id = series "
    "  WHERE metric IN ('npu.hbm_total_mib', 'npu.hbm_used_mib') AND (s.node << 32) + s.device IN "
    "    (SELECT (id >> 32 << 32) + device FROM processes WHERE instance = ?1) "
    "  GROUP BY s.node, s.device)";

int room_read(struct engine *engine, struct session *session, int64_t instance_id,
              int64_t scheduler, struct error *error)
{
    struct platform platform;
    json_auto_t *rows = NULL;
    int r = platform_load(&platform, session, scheduler, (struct peaks){ NAN, NAN }, error)
                ?: rows_objects(session, memory_sql, instance_id, &rows, error);
    const json_t *card = json_array_get(rows, 0);
    const struct transformer *model = &platform.model;

    engine->card_blocks = engine->most_blocks = NAN;
    if (r < 0 || !platform.is_covered || !json_at(card, "free"))
        return r;

    double block_mib = model->decode_context_bytes * (model->full_layers + model->sliding_layers) /
                       model->chips * engine_block_size(engine) / MIB;
    engine->card_blocks = ratio(number_at(card, "total"), block_mib);
    engine->most_blocks = engine_blocks(engine) + floor(ratio(number_at(card, "free"), block_mib));
    return 0;
}
