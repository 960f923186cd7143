/* One node of a merged session was slower than its peers. */
#include "analysis/diagnosis/rule.h"
#include "base/text.h"

#define STEPS_MIN 20
#define SLOWER 1.25
#define LATE_SHARE 0.7

/* Copies of one model on several nodes are called NAME@NODE. */
static bool serves_alike(const struct deployment *deployment, const struct replica *a,
                         const struct replica *b)
{
    const char *one = deployment_instance_name(deployment, a->instance);
    const char *other = deployment_instance_name(deployment, b->instance);

    return one && other && strcspn(one, "@#") == strcspn(other, "@#") &&
           strncmp(one, other, strcspn(one, "@#")) == 0 && json_equal(a->settings, b->settings);
}

/* For each size of batch, the median of the other nodes' mean steps, or NAN. Gives their number. */
static double measure_peers(struct evaluation *evaluation, double usual_ns[static SIZE_CLASSES])
{
    const struct replica *own = evaluation->replica;
    struct values means[SIZE_CLASSES] = { 0 };
    double peers = 0;

    VECTOR_FOREACH (peer, &evaluation->deployment->replicas) {
        if (peer->node == own->node || !serves_alike(evaluation->deployment, peer, own))
            continue;
        peers++;
        for (size_t size = 0; size < SIZE_CLASSES; size++)
            if (peer->decodes[size].count > 0)
                values_add(&means[size], tally_mean(&peer->decodes[size]));
    }
    for (size_t size = 0; size < SIZE_CLASSES; size++)
        usual_ns[size] = evaluation_median(evaluation, &means[size]);
    return peers;
}

/* Load balancers give nodes different loads, so only steps of like size are compared. */
static const char *check_slow_replica(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    double usual_ns[SIZE_CLASSES], own_ns = 0, peers_ns = 0, steps = 0;

    if (!replica->node)
        return "the session is of one node";

    double peers = measure_peers(evaluation, usual_ns);
    for (size_t size = 0; size < SIZE_CLASSES; size++)
        if (usual_ns[size] > 0) {
            steps += (double)replica->decodes[size].count;
            own_ns += replica->decodes[size].sum;
            peers_ns += (double)replica->decodes[size].count * usual_ns[size];
        }
    if (steps < STEPS_MIN)
        return "no two nodes serve one model with like settings and 20 like steps";
    if (own_ns < SLOWER * peers_ns)
        return CHECKED;

    VECTOR_FOREACH (step, &replica->steps)
        if (step_only_decodes(step))
            evaluation_lose(evaluation, step,
                            (double)step_unpaused_ns(step) * (1 - peers_ns / own_ns));
    report(
        evaluation, SEVERITY_WARNING, evaluation_cost(evaluation, PAID_BY_ALL),
        EVIDENCE({ "step_ms", ms(own_ns / steps) }, { "peers_step_ms", ms(peers_ns / steps) },
                 { "ratio", own_ns / peers_ns }, { "threshold", SLOWER }, { "steps", steps },
                 { "peers", peers }),
        "Decode steps took %.1f ms on node %s, and %.1f ms on the others at the same batch sizes.",
        ms(own_ns / steps), deployment_node_name(evaluation->deployment, replica->node),
        ms(peers_ns / steps));
    return CHECKED;
}

static bool is_late(const struct step *step, int16_t node)
{
    return step->is_whole_node_late && step->straggler->node == node;
}

/* The node that was late as a whole in most compared steps, if any was: a vote by majority. */
static int16_t likeliest_node(const struct replica *replica)
{
    int16_t node = 0;
    size_t lead = 0;

    VECTOR_FOREACH (step, &replica->steps) {
        if (!step->is_whole_node_late)
            continue;
        if (lead == 0)
            node = step->straggler->node;
        lead = step->straggler->node == node ? lead + 1 : lead - 1;
    }
    return node;
}

static const char *check_late_ranks(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    int16_t node = likeliest_node(replica);
    double compared = 0, late = 0, late_ns = 0;

    VECTOR_FOREACH (step, &replica->steps) {
        compared += step->spans_nodes;
        late += is_late(step, node);
        late_ns += is_late(step, node) ? (double)step_lost_ns(step, LOSS_RANK) : 0;
    }
    if (compared < STEPS_MIN)
        return "no instance has ranks on several nodes with measured clocks";
    if (late < LATE_SHARE * compared)
        return CHECKED;

    const char *name = deployment_node_name(evaluation->deployment, node);
    VECTOR_FOREACH (step, &replica->steps)
        if (is_late(step, node))
            evaluation_lose(evaluation, step, (double)step_lost_ns(step, LOSS_RANK));
    report(evaluation, SEVERITY_WARNING, evaluation_cost(evaluation, PAID_BY_ALL),
           EVIDENCE(NODE_EVIDENCE(name), { "late_steps", late }, { "steps", compared },
                    { "ms_per_step", ms(late_ns) / late }, { "threshold", LATE_SHARE }),
           "In %.0f of %.0f steps all ranks on node %s lagged the others, by %.1f ms a step.", late,
           compared, name, ms(late_ns) / late);
    return CHECKED;
}

static const struct remedy remedies[] = {
    { ANY_ENGINE,
      "Compare that node's NPU clocks, CPU load, driver and RoCE links with the others'" },
    { ANY_ENGINE, "Drain it to see whether latency recovers" },
    { 0 },
};

const struct rule node_rules[] = {
    { "slow_node", check_slow_replica, NEEDS_STEPS, .explains = SLOWS_ALL, .remedies = remedies },
    { "slow_node", check_late_ranks, NEEDS_STEPS, .explains = SLOWS_ALL " slow_rank",
      .remedies = remedies },
    { 0 },
};
