/* A link between cards, or to the host, counted errors. */
#include "analysis/diagnosis/rule.h"

#define LINKS_LISTED 16

// clang-format off
#define LINKS(X)                                                  \
    X("hccs1_errors", "HCCS link 1", "errors")                    \
    X("hccs2_errors", "HCCS link 2", "errors")                    \
    X("hccs3_errors", "HCCS link 3", "errors")                    \
    X("hccs4_errors", "HCCS link 4", "errors")                    \
    X("hccs5_errors", "HCCS link 5", "errors")                    \
    X("hccs6_errors", "HCCS link 6", "errors")                    \
    X("hccs7_errors", "HCCS link 7", "errors")                    \
    X("roce_errors", "RoCE port", "errors")                       \
    X("roce_retries", "RoCE port", "retransmissions")             \
    X("pcie_errors", "PCIe link", "errors")                       \
    X("sio_errors", "SIO link", "errors")
// clang-format on
#define AS_ROW(metric, name, what) { "npu." metric "_per_s", name, what },
#define AS_WORD(metric, name, what) "npu." metric "_per_s "

static const struct link {
    const char *metric, *name, *what;
} links[] = { LINKS(AS_ROW) };

struct bad_link {
    const struct link *link;
    const struct series *series;
    double bad_samples;
};

/* So that each device is reported once: with the engine that uses it, or else one on its node. */
static const struct replica *replica_of(const struct deployment *deployment, int16_t node,
                                        int32_t device)
{
    const struct replica *on_node = NULL;

    VECTOR_FOREACH (replica, &deployment->replicas)
        VECTOR_FOREACH (process, &replica->processes) {
            if ((*process)->node == node && (*process)->device == device)
                return replica;
            if ((*process)->node == node && !on_node)
                on_node = replica;
        }
    return on_node ?: deployment->replicas.items;
}

/* Cheaper than replica_of(), which a large fleet could not ask of every pair. */
static bool may_own(const struct evaluation *evaluation, int16_t node)
{
    VECTOR_FOREACH (process, &evaluation->replica->processes)
        if ((*process)->node == node)
            return true;
    return evaluation->replica == evaluation->deployment->replicas.items;
}

static struct bad_link read_link(const struct link *link, const struct gauge *gauge,
                                 struct cost *cost)
{
    struct bad_link bad = { link, gauge->series };
    int64_t previous_ns = TIME_UNKNOWN;

    SPOOL_FOREACH (reading, &gauge->readings) {
        if (reading->value > 0) {
            bad.bad_samples++;
            cost_extend(cost, time_or(previous_ns, reading->time_ns), reading->time_ns);
        }
        previous_ns = reading->time_ns;
    }
    return bad;
}

static double mean_rate(const struct bad_link *bad)
{
    return tally_mean(&bad->series->tally);
}

static void report_links(struct evaluation *evaluation, const struct bad_link *worst,
                         double bad_links, json_t *listed, struct cost cost)
{
    const struct series *series = worst->series;
    const char *node = deployment_node_name(evaluation->deployment, series->node);
    char others[64] = "";

    if (bad_links > 1)
        snprintf(others, sizeof(others), "; %.0f other counter%s rose too", bad_links - 1,
                 plural(bad_links - 1));
    report(evaluation, SEVERITY_INFO, cost,
           EVIDENCE({ "device", series->device }, NODE_EVIDENCE(node),
                    { "link", .json = json_string(worst->link->name) },
                    { "metric", .json = json_string(worst->link->metric) },
                    { "mean_per_s", mean_rate(worst) }, { "max_per_s", series->tally.max },
                    { "rising_counters", bad_links }, { "links", .json = json_incref(listed) },
                    { "simulated", .json = json_boolean(series->is_simulated) }),
           "%s of NPU %d%s%s%s counted %s in %.0f of %.0f samples, up to %.*f a second%s.",
           worst->link->name, series->device, series->is_simulated ? " (simulated)" : "",
           node ? " on " : "", node ?: "", worst->link->what, worst->bad_samples,
           (double)series->tally.count, series->tally.max < 10, series->tally.max, others);
}

static json_t *describe_link(const struct deployment *deployment, const struct bad_link *bad)
{
    return json_pack("{s:s*, s:i, s:s, s:s}", "node",
                     deployment_node_name(deployment, bad->series->node), "device",
                     bad->series->device, "link", bad->link->name, "metric", bad->link->metric);
}

static const char *check_link_errors(struct evaluation *evaluation)
{
    const struct deployment *deployment = evaluation->deployment;
    json_auto_t *listed = json_array();
    struct bad_link worst = { 0 };
    struct cost cost = { 0 };
    bool is_watched = false;
    double bad_links = 0;

    VECTOR_FOREACH (device, &deployment->devices) {
        if (!may_own(evaluation, device->node))
            continue;
        for (const struct link *link = links; link < links + LENGTH(links); link++) {
            const struct gauge *gauge = gauges_find(deployment->gauges, link->metric, device->node,
                                                    device->id, COUNT_UNKNOWN);

            is_watched |= gauge != NULL;
            if (!gauge || !(gauge->series->tally.max > 0) ||
                replica_of(deployment, device->node, device->id) != evaluation->replica)
                continue;

            struct bad_link bad = read_link(link, gauge, &cost);
            if (bad_links++ < LINKS_LISTED)
                evaluation->is_out_of_memory |=
                    json_array_append_new(listed, describe_link(deployment, &bad)) < 0;
            if (!worst.link || mean_rate(&bad) > mean_rate(&worst))
                worst = bad;
        }
    }
    if (worst.link)
        report_links(evaluation, &worst, bad_links, listed, cost);
    return is_watched ? CHECKED : "no link's error counts were sampled";
}

const struct rule link_rules[] = {
    { "link_errors", check_link_errors, 0, LINKS(AS_WORD),
      .remedies = REMEDIES(
          { ANY_ENGINE, "For a RoCE port, check its cable, optical module and switch port, and if "
                        "it only retransmits, the network's PFC and ECN settings" },
          { ANY_ENGINE, "For any other link, drain the card and have it reseated or replaced if "
                        "the errors go on" }) },
    { 0 },
};
