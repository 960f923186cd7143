#include "analysis/efficiency/efficiency.h"

#include "analysis/describe.h"
#include "analysis/roster.h"
#include "base/json.h"
#include "base/text.h"

/* At one scheduler's batches. */
struct scan {
    struct session *session;
    int32_t scheduler;
    struct platform platform;
    struct roster *prefills, *all; /* each made when it is first needed */
};

static void scan_clear(struct scan *scan)
{
    roster_free(scan->prefills);
    roster_free(scan->all);
}

/* Only a sliding window makes the length of each decode matter. */
static int list_members(struct scan *scan, const struct batch *batch, struct batch_members *ret,
                        struct error *error)
{
    bool has_window = scan->platform.model.sliding_layers > 0;
    struct roster **roster = has_window ? &scan->all : &scan->prefills;

    if (!has_window && batch->prefill_size == 0)
        return 0;

    int r = *roster ? 0 : roster_new_one_pass(roster, scan->session, !has_window, error);
    return r < 0 ? r : roster_members(*roster, batch, ret, error);
}

/* False if the engine did not tell enough of the batch. */
static bool count_batch(const struct transformer *model, const struct batch *batch,
                        struct batch_members members, struct demand *ret)
{
    double prefills = batch->prefill_size, decodes = batch->decode_size;
    double decode_context = batch_context_beside(batch, members);

    if (batch->context_tokens == COUNT_UNKNOWN)
        return false;
    *ret = transformer_step(model, (double)batch_tokens(batch), prefills + batch->decode_tokens);
    for (const struct batch_member *m = members.items; m < members.items + members.count; m++) {
        demand_add(
            ret, transformer_attention(model, m->tokens, (double)m->sequence_length, m->is_prefill),
            1);
        *(m->is_prefill ? &prefills : &decodes) -= 1;
    }
    if (prefills != 0 || decodes == 0)
        return prefills == 0;
    if (model->sliding_layers > 0 || decode_context < 0)
        return false;

    /* Full attention is linear in the length, so the mean decode stands for all. */
    demand_add(ret,
               transformer_attention(model, batch->decode_tokens / decodes,
                                     decode_context / decodes, false),
               decodes);
    return true;
}

/* Leaves `ret` empty for a batch that cannot be counted. */
static int measure(struct scan *scan, const struct batch *batch, struct chip_work *ret,
                   struct error *error)
{
    const struct platform *platform = &scan->platform;
    struct batch_members members = { 0 };
    struct demand demand;
    double step_ms = batch_step_ms(batch);

    if (!platform->is_covered || isnan(step_ms) || batch_tokens(batch) == 0)
        return 0;

    int r = list_members(scan, batch, &members, error);
    if (r >= 0 && count_batch(&platform->model, batch, members, &demand))
        *ret = (struct chip_work){
            .batches = 1,
            .flops = demand.flops,
            .bytes = demand.bytes,
            .chip_s = platform->model.chips * step_ms / 1e3,
            .compute_s = demand.flops_16 / (platform->peaks.tflops * 1e12),
            .memory_s = demand.bytes / (platform->peaks.gb_per_s * 1e9),
        };
    return r;
}

static void add_work(struct chip_work *sum, const struct chip_work *work)
{
    sum->batches += work->batches;
    sum->flops += work->flops;
    sum->bytes += work->bytes;
    sum->chip_s += work->chip_s;
    sum->compute_s += work->compute_s;
    sum->memory_s += work->memory_s;
}

static void add_platform(struct efficiency *efficiency, const struct platform *platform)
{
    struct platform *all = &efficiency->platform;

    if (!efficiency->has_batches || (all->is_covered && !platform->is_covered)) {
        *all = *platform;
        efficiency->has_batches = true;
        return;
    }
    all->is_simulated |= platform->is_simulated;
    if (!text_equal(all->chip, platform->chip))
        all->chip[0] = '\0';
    if (all->peaks.tflops != platform->peaks.tflops)
        all->peaks.tflops = NAN;
    if (all->peaks.gb_per_s != platform->peaks.gb_per_s)
        all->peaks.gb_per_s = NAN;
    if (!all->reason[0])
        memcpy(all->reason, platform->reason, sizeof(all->reason));
}

int efficiency_scan(struct session *session, const struct workload *workload, struct peaks given,
                    efficiency_groups *groups, void *context, struct error *error)
{
    CLEANUP(scan_clear) struct scan scan = { session, .scheduler = -1 };

    SPOOL_FOREACH (batch, &workload->batches) {
        struct efficiency *targets[EFFICIENCY_GROUPS_MAX];
        struct chip_work work = { 0 };
        int r = batch->scheduler == scan.scheduler
                    ? 0
                    : platform_load(&scan.platform, session, batch->scheduler, given, error);

        scan.scheduler = batch->scheduler;
        if (r >= 0)
            r = measure(&scan, batch, &work, error);
        if (r < 0)
            return r;
        for (size_t i = groups(context, batch, targets); i-- > 0;) {
            if (!targets[i]->has_batches || targets[i]->scheduler != batch->scheduler)
                add_platform(targets[i], &scan.platform);
            targets[i]->scheduler = batch->scheduler;
            add_work(&targets[i]->kinds[batch_kind(batch)], &work);
        }
    }
    return 0;
}

static json_t *describe_work(const struct efficiency *efficiency, const struct chip_work *work)
{
    if (!efficiency->platform.is_covered || work->batches == 0)
        return json_null();
    // clang-format off
    return json_pack("{s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "batches", (json_int_t)work->batches,
                     "flops", json_number_or_null(round(work->flops)),
                     "bytes", json_number_or_null(round(work->bytes)),
                     "chip_s", describe_number(work->chip_s),
                     "tflops", describe_number(ratio(work->flops, work->chip_s) / 1e12),
                     "gb_per_s", describe_number(ratio(work->bytes, work->chip_s) / 1e9),
                     "compute_share", describe_number(ratio(work->compute_s, work->chip_s)),
                     "bandwidth_share", describe_number(ratio(work->memory_s, work->chip_s)));
    // clang-format on
}

json_t *efficiency_describe(const struct efficiency *efficiency)
{
    const struct platform *platform = &efficiency->platform;
    const char *reason = platform->reason;
    struct chip_work all = { 0 };

    if (!efficiency->has_batches)
        return json_null();
    for (enum batch_kind kind = 0; kind < BATCH_KIND_COUNT; kind++)
        add_work(&all, &efficiency->kinds[kind]);
    if (platform->is_covered && all.batches == 0)
        reason = "no batch has an end, and its requests' ids and sequence lengths";
    else if (platform->is_covered && all.compute_s > all.chip_s)
        reason = "no chip exceeds its peak, so the peak, the model's facts or the times are wrong";

    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:b, s:o, s:o, s:o}",
        "all", describe_work(efficiency, &all),
        "prefill", describe_work(efficiency, &efficiency->kinds[BATCH_PREFILL]),
        "decode", describe_work(efficiency, &efficiency->kinds[BATCH_DECODE]),
        "mixed", describe_work(efficiency, &efficiency->kinds[BATCH_MIXED]),
        "chip", json_filled_or_null(platform->chip),
        "simulated", platform->is_simulated,
        "peak_tflops", describe_number(platform->peaks.tflops),
        "peak_gb_per_s", describe_number(platform->peaks.gb_per_s),
        "reason", json_filled_or_null(reason));
    // clang-format on
}
