#include "analysis/summary/summary.h"

#include "analysis/describe.h"
#include "analysis/diagnosis/findings.h"
#include "analysis/efficiency/efficiency.h"
#include "analysis/energy.h"
#include "analysis/nodes.h"
#include "analysis/operators.h"
#include "analysis/plan/gain.h"
#include "analysis/receipt.h"
#include "analysis/side_task.h"
#include "analysis/summary/burst.h"
#include "analysis/summary/histograms.h"
#include "analysis/timeline.h"
#include "base/text.h"
#include "session/cache.h"
#include "session/fleet.h"

#define FINDINGS_USUAL 3

const struct param summary_params[] = {
    { "ttft_limit", PARAM_DURATION, 1e-6, 86400, .help = "goodput: the longest good TTFT" },
    { "tpot_limit", PARAM_DURATION, 1e-6, 86400, .help = "goodput: the longest good TPOT" },
    { "max_findings", PARAM_INTEGER, 0, 100, .help = "so many findings; 0 skips the rules" },
    { "peak_tflops", PARAM_NUMBER, 1, 1e5, .help = "a chip's peak in 16-bit matrix products" },
    { "peak_gb_per_s", PARAM_NUMBER, 1, 1e6, .help = "a chip's peak memory bandwidth" },
    { 0 },
};

/* Indexes, from the first to past the last. */
struct extent {
    size_t first, end;
};

struct group {
    struct extent requests_at, batches_at; /* where its own lie, if it is a node or an instance */
    struct request_figures requests;
    struct throughput throughput;
    struct batch_figures batches;
    struct efficiency efficiency;
    struct values gaps_ns;
    struct distribution itl_ms;
};

/* The whole session comes first among the groups, then each instance, each phase and each node. */
#define WHOLE 0

struct summary {
    struct session *session;
    struct range part;
    struct limits limits;
    struct peaks peaks; /* as given */
    size_t max_findings;
    struct workload *workload;
    struct timeline *sketch;
    struct side_task sampling; /* while it runs, the counters and gauges are its own */
    struct counters *counters;
    struct preparation *preparation;
    struct gauges *gauges;
    json_t *diagnosis;
    bool has_live_traffic; /* in any group */
    size_t group_count;
    struct group *groups;
    struct meters meters; /* one for each group, but for the nodes */
};

static void summary_free(struct summary *summary)
{
    if (!summary)
        return;
    side_task_clear(&summary->sampling);
    json_decref(summary->diagnosis);
    preparation_free(summary->preparation);
    timeline_free(summary->sketch);
    workload_free(summary->workload);
    gauges_free(summary->gauges);
    counters_free(summary->counters);
    for (size_t i = 0; summary->groups && i < summary->group_count; i++)
        values_clear(&summary->groups[i].gaps_ns);
    free(summary->groups);
    free(summary->meters.items);
    free(summary);
}
DEFINE_AUTO(summary)

/* A lone instance is the whole, and is not computed again. The same goes for a lone phase. */
static size_t instance_group(const struct summary *summary, size_t instance)
{
    return summary->workload->instances.count > 1 ? 1 + instance : WHOLE;
}

static size_t phase_group(const struct summary *summary, size_t phase)
{
    const struct workload *workload = summary->workload;

    return workload->phases.count > 1 ? 1 + workload->instances.count + phase : WHOLE;
}

static size_t node_group(const struct summary *summary, int node)
{
    bool is_known = node > 0 && (size_t)node <= summary->session->nodes.count;

    return is_known ? summary->meters.count + node - 1 : WHOLE;
}

static void extend(struct extent *extent, size_t index)
{
    *extent = (struct extent){ extent->end ? extent->first : index, index + 1 };
}

/* A node's rows lie together. With their place known, a thousand nodes take one pass. */
static void locate_groups(struct summary *summary)
{
    const struct workload *workload = summary->workload;
    struct group *groups = summary->groups;
    size_t i = 0;

    SPOOL_FOREACH (request, &workload->requests) {
        extend(&groups[node_group(summary, request->node)].requests_at, i);
        if (request->instance >= 0)
            extend(&groups[instance_group(summary, request->instance)].requests_at, i);
        i++;
    }
    i = 0;
    SPOOL_FOREACH (batch, &workload->batches) {
        extend(&groups[node_group(summary, batch->node)].batches_at, i);
        if (batch->instance >= 0)
            extend(&groups[instance_group(summary, batch->instance)].batches_at, i);
        i++;
    }
}

static bool compute_group(struct summary *summary, size_t index, struct scope scope)
{
    struct group *group = &summary->groups[index];
    struct workload part = *summary->workload;

    if (scope.instance != SCOPE_ANY || scope.node) {
        spool_narrow(&part.requests, group->requests_at.first, group->requests_at.end);
        spool_narrow(&part.batches, group->batches_at.first, group->batches_at.end);
    }
    if (!request_figures_compute(&group->requests, &part, scope, summary->limits))
        return false;
    group->throughput = throughput_count(&part, scope);
    if (index < summary->meters.count)
        summary->meters.items[index] =
            meter_over(group->throughput.span.from_ns, group->throughput.span.to_ns);
    return batch_figures_compute(&group->batches, &part, scope);
}

static int compute_groups(struct summary *summary, struct error *error)
{
    const struct workload *workload = summary->workload;
    size_t metered = 1 + workload->instances.count + workload->phases.count;
    size_t count = metered + summary->session->nodes.count;

    summary->group_count = count;
    summary->groups = calloc(count, sizeof(struct group));
    summary->meters = (struct meters){ calloc(metered, sizeof(struct meter)), metered };

    bool is_whole =
        summary->groups && summary->meters.items && compute_group(summary, WHOLE, SCOPE_WHOLE);
    if (is_whole && (workload->instances.count > 1 || summary->session->nodes.count > 0))
        locate_groups(summary);
    for (size_t i = 0; is_whole && i < workload->instances.count; i++)
        if (instance_group(summary, i) != WHOLE)
            is_whole = compute_group(summary, instance_group(summary, i),
                                     (struct scope){ (int)i, SCOPE_ANY });
    for (size_t i = 0; is_whole && i < workload->phases.count; i++)
        if (phase_group(summary, i) != WHOLE)
            is_whole = compute_group(summary, phase_group(summary, i),
                                     (struct scope){ SCOPE_ANY, (int)i });
    for (int node = 1; is_whole && node_group(summary, node) != WHOLE; node++)
        is_whole = compute_group(summary, node_group(summary, node),
                                 (struct scope){ SCOPE_ANY, SCOPE_ANY, node });
    return is_whole ? 0 : error_no_memory(error);
}

/* A gap belongs to the phase in which its request arrived, and work to that in which it was done.
 */
static void add_run(void *context, const struct token_run *run)
{
    struct summary *summary = context;
    size_t instance = run->instance < 0 ? WHOLE : instance_group(summary, run->instance);
    size_t node = node_group(summary, run->node);
    size_t of_gap[] = { WHOLE, instance, node, phase_group(summary, run->phase) };

    timeline_add_run(summary->sketch, run);
    for (size_t i = 0; i < LENGTH(of_gap); i++)
        if (i == 0 || of_gap[i] != WHOLE)
            token_gaps_add(&summary->groups[of_gap[i]].gaps_ns, run);
    if (run->crossing == CROSSES_NOTHING || !summary->has_live_traffic)
        return;

    size_t of_work[] = { WHOLE, instance, node,
                         phase_group(summary, workload_phase_at(summary->workload, run->time_ns)) };
    for (size_t i = 0; i < LENGTH(of_work); i++)
        if (i == 0 || of_work[i] != WHOLE)
            throughput_add_run(&summary->groups[of_work[i]].throughput, run);
}

static int scan_tokens(struct summary *summary, struct error *error)
{
    struct group *groups = summary->groups;

    for (size_t i = 0; i < summary->group_count; i++)
        summary->has_live_traffic |= groups[i].throughput.is_live;

    int r = tokens_visit(summary->session, summary->workload, add_run, summary, error);
    for (size_t i = 0; r >= 0 && i < summary->group_count; i++)
        if (!token_gaps_finish(&groups[i].gaps_ns, &groups[i].itl_ms))
            return error_no_memory(error);
    return r;
}

static size_t list_efficiencies(void *context, const struct batch *batch,
                                struct efficiency *ret[static EFFICIENCY_GROUPS_MAX])
{
    struct summary *summary = context;
    size_t instance = batch->instance < 0 ? WHOLE : instance_group(summary, batch->instance);
    size_t groups[] = { WHOLE, instance, node_group(summary, batch->node),
                        phase_group(summary, batch->phase) };
    size_t count = 0;

    for (size_t i = 0; i < LENGTH(groups); i++)
        if (i == 0 || groups[i] != WHOLE)
            ret[count++] = &summary->groups[groups[i]].efficiency;
    return count;
}

/* A lone instance has a meter of its own too, since it may leave cards idle. */
static void set_instance_meters(struct summary *summary)
{
    for (size_t i = 0; i < summary->workload->instances.count; i++) {
        summary->meters.items[1 + i] = summary->meters.items[instance_group(summary, i)];
        summary->meters.items[1 + i].instance_id = summary->workload->instances.items[i].id;
    }
}

static int load_samples(void *context, struct session *session, struct error *error)
{
    struct summary *summary = context;

    return findings_load_gauges(&summary->gauges, &summary->counters, session, error)
               ?: meters_assign_cards(summary->counters, session, error);
}

static void measure_energy(struct summary *summary)
{
    set_instance_meters(summary);
    VECTOR_FOREACH (series, &summary->counters->series)
        if (series->is_power)
            meters_add_readings(&summary->meters, series,
                                &gauges_of(summary->gauges, series)->readings);
    meters_finish(&summary->meters, summary->counters);
}

static int compute(struct summary *summary, struct error *error)
{
    struct session *session = summary->session;

    side_task_begin(&summary->sampling, session, load_samples, summary);

    int r =
        preparation_begin(&summary->preparation, &summary->workload, session, summary->part, error);
    if (r >= 0)
        r = compute_groups(summary, error);
    if (r >= 0)
        r = timeline_new_sketch(&summary->sketch, summary->workload, error);
    if (r >= 0)
        r = scan_tokens(summary, error);
    if (r >= 0)
        r = efficiency_scan(session, summary->workload, summary->peaks, list_efficiencies, summary,
                            error);
    if (r >= 0)
        r = side_task_finish(&summary->sampling, error);
    if (r < 0)
        return r;
    measure_energy(summary);
    return findings_build_from(
        &(struct diagnosis_input){ summary->preparation, summary->workload, summary->gauges,
                                   summary->part, summary->max_findings == 0, .is_awaited = true },
        &summary->diagnosis, error);
}

static json_t *describe_energy(const struct summary *summary, size_t group,
                               const struct meter *meter)
{
    double tokens = (double)summary->groups[group].throughput.work.output_tokens;

    if (isnan(meter->joules))
        return json_null();
    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:b}",
                     "joules", describe_number(meter->joules),
                     "mean_power_w", describe_number(meter_watts(meter)),
                     "joules_per_output_token", describe_number(ratio(meter->joules, tokens)),
                     "simulated", counters_are_simulated(summary->counters));
    // clang-format on
}

/* Negative without memory. `meter` may be NULL. */
static int add_group(json_t *object, const struct summary *summary, size_t index,
                     const struct meter *meter)
{
    const struct group *group = &summary->groups[index];
    json_auto_t *figures = describe_figures(summary->workload, &group->requests, &group->throughput,
                                            &group->itl_ms, &group->batches, summary->limits);

    if (json_object_update(object, figures) < 0 ||
        json_object_set_new(object, "efficiency", efficiency_describe(&group->efficiency)) < 0)
        return -1;
    return meter ? json_object_set_new(object, "energy", describe_energy(summary, index, meter))
                 : 0;
}

/* The statistics of each metric of `device`, or with COUNT_UNKNOWN of the host. */
static json_t *describe_counters(const struct counters *counters, json_int_t node,
                                 json_int_t device)
{
    json_auto_t *metrics = json_object();
    size_t end = counters_first_of(counters, node + 1);

    for (size_t i = counters_first_of(counters, node); i < end; i++) {
        const struct series *series = &counters->series.items[i];

        if (series->device == device && series->pid < 0 && series->tally.count > 0 &&
            json_object_set_new(metrics, series->metric, describe_tally(&series->tally)) < 0)
            return NULL;
    }
    return TAKE(metrics);
}

// clang-format off
static const char devices_sql[] =
    "SELECT id, simulated AS \"simulated:bool\", model, card, chip, rated_mhz, "
    NODE_NAME(NODE_OF("d.id")) " AS node FROM devices d ORDER BY id";
// clang-format on

static int build_devices(const struct summary *summary, json_t **ret, struct error *error)
{
    json_t *device;
    size_t i;
    int r = rows_objects(summary->session, devices_sql, 0, ret, error);
    if (r < 0)
        return r;

    json_array_foreach (*ret, i, device) {
        json_int_t id = json_integer_value(json_object_get(device, "id"));

        if (json_object_set_new(device, "counters",
                                describe_counters(summary->counters, id >> 32, (uint32_t)id)) < 0 ||
            json_object_set_new(device, "id", json_integer((uint32_t)id)) < 0)
            return error_no_memory(error);
    }
    return 0;
}

static int describe_host(const struct summary *summary, int node, json_t **ret, struct error *error)
{
    int r = rows_pairs(
        summary->session,
        node ? "SELECT key, value FROM node_facts WHERE node = ?1"
             : "SELECT key, value FROM host_facts WHERE key NOT GLOB '" CLOCK_READING_PREFIX "*'",
        node, ret, error);

    if (r >= 0 &&
        json_object_set_new(*ret, "counters",
                            describe_counters(summary->counters, node, COUNT_UNKNOWN)) < 0)
        return error_no_memory(error);
    return r;
}

static int build_host(const struct summary *summary, json_t **ret, struct error *error)
{
    return describe_host(summary, 0, ret, error);
}

static int build_nodes(const struct summary *summary, json_t **ret, struct error *error)
{
    int r = nodes_list(summary->session, ret, error);

    for (int node = 1; r >= 0 && node_group(summary, node) != WHOLE; node++) {
        json_t *object = json_array_get(*ret, node - 1);
        json_auto_t *host = NULL;

        r = describe_host(summary, node, &host, error);
        if (r >= 0 && (add_group(object, summary, node_group(summary, node), NULL) < 0 ||
                       json_object_set(object, "host", host) < 0))
            return error_no_memory(error);
    }
    return r;
}

#define INSTANCE_FACTS \
    " FROM process_facts JOIN processes p ON p.id = process WHERE instance = ?1 AND "

static int append_instance(const struct summary *summary, size_t index, json_t *instances,
                           struct error *error)
{
    const struct instance *instance = &summary->workload->instances.items[index];
    json_auto_t *facts = NULL, *settings = NULL;
    int r = rows_pairs(summary->session, "SELECT key, value" INSTANCE_FACTS "key GLOB 'engine*'",
                       instance->id, &facts, error);

    if (r >= 0)
        r = rows_pairs(summary->session,
                       "SELECT substr(key, 9), value" INSTANCE_FACTS
                       "key GLOB 'setting.*' ORDER BY key, process",
                       instance->id, &settings, error);
    if (r < 0)
        return r;

    // clang-format off
    json_auto_t *object = json_pack("{s:s, s:O?, s:O?, s:O}",
                                    "name", instance->name,
                                    "engine", json_object_get(facts, "engine"),
                                    "engine_version", json_object_get(facts, "engine_version"),
                                    "settings", settings);
    // clang-format on
    if (add_group(object, summary, instance_group(summary, index),
                  &summary->meters.items[1 + index]) < 0 ||
        json_array_append(instances, object) < 0)
        return error_no_memory(error);
    return 0;
}

static int build_instances(const struct summary *summary, json_t **ret, struct error *error)
{
    int r = 0;

    *ret = json_array();
    for (size_t i = 0; r >= 0 && i < summary->workload->instances.count; i++)
        r = append_instance(summary, i, *ret, error);
    return r;
}

static bool is_idle(const struct group *group)
{
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        if (group->requests.outcomes[outcome] > 0)
            return false;
    return group->batches.count == 0 && !group->throughput.is_live;
}

static int build_phases(const struct summary *summary, json_t **ret, struct error *error)
{
    *ret = json_array();
    for (size_t i = 0; i < summary->workload->phases.count; i++) {
        const struct phase *phase = &summary->workload->phases.items[i];
        size_t group = phase_group(summary, i);

        if (group == WHOLE || (!phase->name && is_idle(&summary->groups[group])))
            continue;

        json_auto_t *object = json_pack(
            "{s:s?, s:f, s:f, s:o}", "name", phase->name, "start_s", seconds(phase->start_ns),
            "duration_s", seconds(phase->end_ns - phase->start_ns), "opening_burst",
            burst_describe(summary->workload, (struct scope){ SCOPE_ANY, (int)i }));
        if (add_group(object, summary, group, &summary->meters.items[group]) < 0 ||
            json_array_append(*ret, object) < 0)
            return error_no_memory(error);
    }
    return 0;
}

static int build_burst(const struct summary *summary, json_t **ret, struct error *error)
{
    *ret = burst_describe(summary->workload, SCOPE_WHOLE);
    return *ret ? 0 : error_no_memory(error);
}

static int build_histograms(const struct summary *summary, json_t **ret, struct error *error)
{
    *ret = histograms_describe(summary->workload);
    return *ret ? 0 : error_no_memory(error);
}

static int build_timeline(const struct summary *summary, json_t **ret, struct error *error)
{
    *ret = timeline_describe_sketch(summary->sketch);
    return *ret ? 0 : error_no_memory(error);
}

static int build_ledger(const struct summary *summary, json_t **ret, UNUSED struct error *error)
{
    *ret = json_incref(json_object_get(summary->diagnosis, "ledger"));
    return 0;
}

static int build_findings(const struct summary *summary, json_t **ret, UNUSED struct error *error)
{
    *ret = summary->max_findings ? json_incref(json_object_get(summary->diagnosis, "findings"))
                                 : json_null();
    while (json_array_size(*ret) > summary->max_findings)
        json_array_remove(*ret, summary->max_findings);
    return 0;
}

static int build_ranks(const struct summary *summary, json_t **ret, struct error *error)
{
    return operators_list(summary->session, OPERATOR_RANKS, NULL, ret, error);
}

static int build_operators(const struct summary *summary, json_t **ret, struct error *error)
{
    return operators_sketch(summary->session, ret, error);
}

static int build_receipt(const struct summary *summary, json_t **ret, struct error *error)
{
    return receipt_build(summary->session, &summary->groups[WHOLE].requests, summary->counters, ret,
                         error);
}

static int build_operator_captures(const struct summary *summary, json_t **ret, struct error *error)
{
    return receipt_operator_captures(summary->session, ret, error);
}

/* These follow the session and its figures. */
static const struct section {
    const char *name;
    int (*build)(const struct summary *summary, json_t **ret, struct error *error);
} sections[] = {
    { "opening_burst", build_burst },
    { "histograms", build_histograms },
    { "timeline", build_timeline },
    { "devices", build_devices },
    { "host", build_host },
    { "nodes", build_nodes },
    { "ranks", build_ranks },
    { "operators", build_operators },
    { "instances", build_instances },
    { "phases", build_phases },
    { "operator_captures", build_operator_captures },
    { "ledger", build_ledger },
    { "findings", build_findings },
    { "receipt", build_receipt },
};

static int describe(const struct summary *summary, json_t *result, struct error *error)
{
    size_t group = range_is_all(summary->part) ? WHOLE : phase_group(summary, PHASE_PART);
    json_t *session = NULL;
    int r = session_describe(summary->session, &session, error);

    if (r >= 0 && (json_object_set_new(result, "session", session) < 0 ||
                   add_group(result, summary, group, &summary->meters.items[group]) < 0))
        return error_no_memory(error);
    for (size_t i = 0; r >= 0 && i < LENGTH(sections); i++) {
        json_auto_t *section = NULL;

        r = sections[i].build(summary, &section, error);
        if (r >= 0 && json_object_set(result, sections[i].name, section) < 0)
            return error_no_memory(error);
    }
    return r;
}

static double limit_ms(const json_t *params, const char *name)
{
    return elapsed_ms(0, params_ns(params, name, TIME_UNKNOWN));
}

int summary_build_part(struct session *session, const json_t *params, struct range part,
                       json_t **ret, struct error *error)
{
    AUTO(summary) summary = calloc(1, sizeof(*summary));
    json_auto_t *result = json_object();

    if (!summary)
        return error_no_memory(error);
    summary->session = session;
    summary->part = part;
    summary->limits.ttft_ms = limit_ms(params, "ttft_limit");
    summary->limits.tpot_ms = limit_ms(params, "tpot_limit");
    summary->peaks.tflops = params_number(params, "peak_tflops", NAN);
    summary->peaks.gb_per_s = params_number(params, "peak_gb_per_s", NAN);
    summary->max_findings = params_integer(params, "max_findings", FINDINGS_USUAL);

    int r = compute(summary, error);
    /* It has made the whole diagnosis, so whoever asks for that after a stop need not wait. */
    if (r >= 0 && range_is_all(part) && summary->max_findings > 0 &&
        !gain_is_withheld(json_object_get(summary->diagnosis, "findings"), summary->workload))
        cache_save(session, CACHE_FINDINGS, NULL, summary->diagnosis);
    if (r >= 0)
        r = describe(summary, result, error);
    if (r >= 0)
        r = workload_check(summary->workload, error);
    if (r < 0)
        return r;

    *ret = TAKE(result);
    return 0;
}

int summary_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    return summary_build_part(session, params, RANGE_ALL, ret, error);
}
