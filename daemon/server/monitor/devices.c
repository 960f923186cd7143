#include "server/monitor/devices.h"

#include <ctype.h>
#include <math.h>

#include "base/params.h"
#include "base/text.h"
#include "server/monitor/links.h"

#define FAULTS_SHOWN 10 /* as npu-exporter */
#define HZ_PER_MHZ 1e6
#define KUBERNETES_NAME_MAX 253
#define SEVERAL_PODS "not_displayed_for_multi_pod" /* npu-exporter's word */

enum {
    LABEL_MODEL = 1
};

static const char *const pod_facts[] = { "pod.namespace", "pod.name", "container.name" };

static void chip_init(struct labelled_chip *chip, const struct npu *latest, int64_t now_ns)
{
    struct wire_identity *identity = &chip->npu.identity;

    *chip = (struct labelled_chip){
        .npu = npu_as_of(latest, now_ns),
        .labels = {
            { "id", chip->id },
            [LABEL_MODEL] = { "model_name", identity->full_model },
            { "vdie_id", identity->die_id },
            { "pcie_bus_info", identity->pci_address },
            { "simulated", latest->device.is_simulated ? "true" : NULL },
        },
        .pod = { { "namespace" }, { "pod_name" }, { "container_name" } },
    };
    snprintf(chip->id, sizeof(chip->id), "%d", latest->device.id);
    for (char *c = identity->pci_address; *c; c++)
        *c = (char)toupper((unsigned char)*c);
}

static void note_pod(struct labelled_chip *chip, const json_t *facts)
{
    bool is_first = !chip->pod[0].value, is_same = true;

    for (size_t i = 0; i < LENGTH(pod_facts); i++) {
        const char *value = params_text(facts, pod_facts[i], "");

        value = strlen(value) <= KUBERNETES_NAME_MAX ? value : "";
        is_same &= is_first || text_equal(chip->pod[i].value, value);
        chip->pod[i].value = value;
    }
    for (size_t i = 0; i < LENGTH(pod_facts) && !is_same; i++)
        chip->pod[i].value = SEVERAL_PODS;
}

static void find_pod(struct labelled_chip *chip, const json_t *agents)
{
    for (size_t i = 0; i < json_array_size(agents); i++) {
        const json_t *agent = json_array_get(agents, i), *device = json_object_get(agent, "device");

        if (json_is_integer(device) && json_integer_value(device) == chip->npu.device.id &&
            json_is_string(json_object_get(agent, "pod")))
            note_pod(chip, json_object_get(agent, "facts"));
    }
}

static bool has_one_pod(const struct labelled_chip *chip)
{
    return chip->pod[0].value && !text_equal(chip->pod[0].value, SEVERAL_PODS);
}

/* npu-exporter repeats a card's power for each of its chips. */
static double card_power(const chips *all, const struct npu *npu)
{
    VECTOR_FOREACH (other, all)
        if (npu->state == NPU_OK && npu->device.chip > 0 && other->npu.device.chip == 0 &&
            other->npu.device.card == npu->device.card)
            return other->npu.values[METRIC_POWER];
    return npu->values[METRIC_POWER];
}

static double exporter_value(const chips *all, const struct npu *npu, enum metric_id id)
{
    /* Without HBM, the ECC counts are those of the DDR. */
    if (strstr(metrics[id].exporter_name, "_hbm_") && isnan(npu->values[METRIC_HBM_TOTAL]))
        return NAN;
    return id == METRIC_POWER ? card_power(all, npu) : npu->values[id];
}

static double in_base_unit(const struct metric *metric, double value)
{
    if (text_equal(metric->unit, "MHz"))
        return value * HZ_PER_MHZ;
    return text_equal(metric->unit, "%") ? value / 100 : value;
}

static void expose_metric(struct exposition *out, const chips *all, enum metric_id id)
{
    const struct metric *metric = &metrics[id];
    char help[160];

    if (metric->exporter_name) {
        snprintf(help, sizeof(help), "%s (%s)",
                 id == METRIC_POWER ? "Power of the card, on each of its chips" : metric->help,
                 metric->unit);
        exposition_family(out, metric->exporter_name, help);
        VECTOR_FOREACH (chip, all)
            chip_sample(out, chip, NULL, exporter_value(all, &chip->npu, id));
    }
    if (metric->own_name) {
        exposition_family(out, metric->own_name, metric->help);
        VECTOR_FOREACH (chip, all)
            chip_sample(out, chip, NULL, in_base_unit(metric, chip->npu.values[id]));
    }
}

static double health_status(const struct npu *npu)
{
    return isnan(npu->values[METRIC_HEALTH]) ? -1 : npu->values[METRIC_HEALTH] == 0;
}

static double hbm_used_pct(const struct npu *npu)
{
    return floor(100 * npu->values[METRIC_HBM_USED] / npu->values[METRIC_HBM_TOTAL]);
}

static double process_count(const struct npu *npu)
{
    return npu->details.process_count < 0 ? NAN : (double)npu->details.process_count;
}

static double aicore_pct(const struct npu *npu)
{
    return npu->values[METRIC_AICORE_UTIL];
}

static double used_mib(const struct npu *npu)
{
    return npu->values[isnan(npu->values[METRIC_HBM_TOTAL]) ? METRIC_DDR_USED : METRIC_HBM_USED];
}

static double total_mib(const struct npu *npu)
{
    return npu->values[isnan(npu->values[METRIC_HBM_TOTAL]) ? METRIC_DDR_TOTAL : METRIC_HBM_TOTAL];
}

static double is_up(const struct npu *npu)
{
    return npu->state == NPU_OK;
}

static double rated_hz(const struct npu *npu)
{
    return npu->device.rated_mhz ? npu->device.rated_mhz * HZ_PER_MHZ : NAN;
}

static const struct {
    const char *name;
    double (*derive)(const struct npu *npu);
    const char *help;
    bool needs_pod;
} derived[] = {
    { "npu_chip_info_health_status", health_status, "1 healthy, 0 not, -1 unknown" },
    { "npu_chip_info_hbm_utilization", hbm_used_pct, "Share of the HBM in use (%)" },
    { "npu_chip_info_process_info_num", process_count, "Processes on the chip" },
    { "container_npu_utilization", aicore_pct, "AI Core utilisation of a pod's chip (%)", true },
    { "container_npu_used_memory", used_mib, "Memory in use on a pod's chip (MiB)", true },
    { "container_npu_total_memory", total_mib, "Memory size of a pod's chip (MiB)", true },
    { "npuprof_npu_up", is_up, "Whether its readings are fresh and believable" },
    { "npuprof_npu_rated_frequency_hertz", rated_hz, "The AI Core's rated clock" },
};

static void expose_names(struct exposition *out, const chips *all)
{
    exposition_family(out, "npu_chip_info_name", "The chip's name, as a label");
    VECTOR_FOREACH (chip, all) {
        struct label labels[LENGTH(chip->labels)];

        memcpy(labels, chip->labels, sizeof(labels));
        labels[LABEL_MODEL].name = "name";
        out->common = labels;
        exposition_sample(out, chip->pod, 1);
        out->common = NULL;
    }
}

static void expose_faults(struct exposition *out, const chips *all)
{
    char name[48] = "npu_chip_info_error_code";

    for (int i = 0; i < FAULTS_SHOWN; i++) {
        if (i > 0)
            snprintf(name, sizeof(name), "npu_chip_info_error_code_%d", i);
        exposition_family(out, name, "One of the chip's present error codes");
        VECTOR_FOREACH (chip, all)
            if (i < chip->npu.details.fault_count)
                chip_sample(out, chip, NULL, chip->npu.details.faults[i]);
    }
}

/* Two samples with the same labels would be an error. */
static bool is_repeated(const struct wire_details *details, int index)
{
    for (int i = 0; i < index; i++)
        if (details->processes[i].pid == details->processes[index].pid)
            return true;
    return false;
}

static void expose_processes(struct exposition *out, const struct labelled_chip *chip)
{
    const struct wire_details *details = &chip->npu.details;

    for (int i = 0; i < details->process_count; i++) {
        double mib = (double)details->processes[i].memory_bytes / (1 << 20);
        char pid[24];

        snprintf(pid, sizeof(pid), "%jd", (intmax_t)details->processes[i].pid);
        if (metric_admits(METRIC_HBM_USED, mib) && !is_repeated(details, i))
            chip_sample(out, chip, LABELS({ "process_id", pid }), mib);
    }
}

static void expose_machine(struct exposition *out, const chips *all)
{
    unsigned cards = 0, healthy = 0, unhealthy = 0;

    VECTOR_FOREACH (chip, all) {
        cards += chip->npu.device.chip == 0;
        healthy += health_status(&chip->npu) > 0;
        unhealthy += health_status(&chip->npu) == 0;
    }
    out->common = LABELS({ "simulated", all->items->npu.device.is_simulated ? "true" : NULL });
    exposition_single(out, "machine_npu_nums", "Chips", (double)all->count);
    exposition_single(out, "machine_card_nums", "Cards", cards ? (double)cards : NAN);
    exposition_single(out, "machine_healthy_npu_nums", "Healthy chips", healthy);
    exposition_single(out, "machine_unhealthy_npu_nums", "Chips with a fault", unhealthy);
    exposition_single(out, "machine_unknown_npu_nums", "Chips whose health cannot be read",
                      (double)(all->count - healthy - unhealthy));
    out->common = NULL;
}

bool devices_expose(struct exposition *out, struct node *node, int64_t now_ns)
{
    json_auto_t *agents = node_describe_agents(node);
    AUTO_VECTOR chips all = { 0 };
    size_t count;
    const struct npu *npus = sampler_npus(node_sampler(node), &count);

    if (count == 0)
        return true;
    if (!vector_reserve(&all, count))
        return false;
    for (; all.count < count; all.count++) {
        chip_init(&all.items[all.count], &npus[all.count], now_ns);
        find_pod(&all.items[all.count], agents);
    }

    expose_machine(out, &all);
    expose_names(out, &all);
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        expose_metric(out, &all, id);
    for (size_t i = 0; i < LENGTH(derived); i++) {
        exposition_family(out, derived[i].name, derived[i].help);
        VECTOR_FOREACH (chip, &all)
            if (!derived[i].needs_pod || has_one_pod(chip))
                chip_sample(out, chip, NULL, derived[i].derive(&chip->npu));
    }
    links_expose(out, &all, sampler_links(node_sampler(node)));
    expose_faults(out, &all);
    exposition_family(out, "npu_chip_info_process_info", "A process's memory on the chip (MiB)");
    VECTOR_FOREACH (chip, &all)
        expose_processes(out, chip);
    return true;
}
