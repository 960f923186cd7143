/*
 * Compares the steps of ranks that work in lockstep. Peers wait for a straggler inside their
 * collectives, so it shows by starting after them or by launching for longer; or, where they do not
 * wait, by ending after them. A lag counts only if it held the step up: a host's is often hidden
 * behind the work that the device still has.
 */
#include "analysis/diagnosis/stages.h"
#include "analysis/statistics.h"

#define LATE_SHARE 0.1
#define LAUNCH_SHARE 0.25
#define AFTERMATH_SHARE 0.15 /* of a step: sampling, and the way back to the scheduler */

/* What ranks are compared by. */
enum measure {
    MEASURE_START,
    MEASURE_END,
    MEASURE_LAUNCHED,
    MEASURE_LAUNCHING, /* a duration, where the others are moments */
    MEASURE_COUNT
};

struct peer {
    const struct engine_process *process;
    struct spool_cursor *cursor;
    const struct turn *turn; /* in the step at hand, or NULL */
    int64_t measures_ns[MEASURE_COUNT];
};

struct peers {
    size_t count;
    struct peer *items;
    struct spool_cursor *cursors; /* one for each */
    double *scratch;              /* likewise */
};

/* A rank against the median of all, in one step. */
struct lag {
    const struct peer *peer;
    enum measure measure;
    int64_t time_ns;
};

static void peers_clear(struct peers *peers)
{
    free(peers->items);
    free(peers->cursors);
    free(peers->scratch);
}

static bool is_rank(const struct engine_process *process)
{
    return process->turns.count > 0;
}

/* Times on two nodes can be compared only if both clocks were measured. */
static bool are_peers(const struct engine_process *a, const struct engine_process *b)
{
    return is_rank(a) && is_rank(b) && a->pp_rank == b->pp_rank && a->dp_rank == b->dp_rank &&
           (a->node == b->node || (a->clock_bound_ns >= 0 && b->clock_bound_ns >= 0));
}

static void add_peer(struct peers *peers, const struct engine_process *process)
{
    struct spool_cursor *cursor = &peers->cursors[peers->count];

    *cursor = spool_open(&process->turns);
    peers->items[peers->count++] = (struct peer){ process, cursor };
}

/* Steps must come in order. Gives how many of the peers took part in this one. */
static size_t take_turns(struct peers *peers, const struct step *step)
{
    size_t count = 0;

    VECTOR_FOREACH (peer, peers) {
        const struct turn *next =
            spool_skip(peer->cursor, struct turn, turn, turn->batch < step->batch->id);

        peer->turn = next && next->batch == step->batch->id ? next : NULL;
        count += peer->turn != NULL;
    }
    return count;
}

/* Whether by the devices' times. A host that starts while the step before runs has lost nothing. */
static bool measure_peers(struct peers *peers, const struct step *step)
{
    bool is_timed = true;

    VECTOR_FOREACH (peer, peers)
        is_timed &= peer->turn->device_end_ns != TIME_UNKNOWN;
    VECTOR_FOREACH (peer, peers) {
        const struct turn *turn = peer->turn;
        int64_t *measures_ns = peer->measures_ns;

        measures_ns[MEASURE_START] =
            is_timed ? turn->device_fed_ns : MAX(turn->start_ns, step->begin_ns);
        measures_ns[MEASURE_END] = is_timed ? turn->device_end_ns : turn->launched_ns;
        measures_ns[MEASURE_LAUNCHED] = turn->launched_ns;
        measures_ns[MEASURE_LAUNCHING] = turn->launched_ns - turn->start_ns;
    }
    return is_timed;
}

static int64_t median_ns(const struct peers *peers, enum measure measure)
{
    VECTOR_FOREACH (peer, peers)
        peers->scratch[peer - peers->items] = (double)peer->measures_ns[measure];
    return (int64_t)select_lower_median(peers->scratch, peers->count);
}

static int64_t lag_ns(const struct peers *peers, const struct peer *peer, enum measure measure)
{
    return peer->measures_ns[measure] - median_ns(peers, measure);
}

static struct lag longest_lag(const struct peers *peers, enum measure measure)
{
    const struct peer *last = peers->items;

    VECTOR_FOREACH (peer, peers)
        if (peer->measures_ns[measure] >= last->measures_ns[measure])
            last = peer;
    return (struct lag){ last, measure, lag_ns(peers, last, measure) };
}

/*
 * The last launch held the step up if the device was just behind it; without device times, if the
 * step ended soon after. Peers may have been running ahead, so only its own slowness counts.
 */
static struct lag launch_lag(const struct peers *peers, const struct step *step, bool is_timed)
{
    struct lag lag = longest_lag(peers, MEASURE_LAUNCHED);
    const struct turn *turn = lag.peer->turn;
    bool was_awaited = is_timed ? turn->lag_ns < INT32_MAX &&
                                      pace_is_just_behind(turn->lag_ns, step->batch->pace.device_ns)
                                : (double)(step->end_ns - turn->launched_ns) <=
                                      AFTERMATH_SHARE * (double)(step->end_ns - step->begin_ns);

    lag.time_ns = was_awaited ? MIN(lag.time_ns, MAX(lag_ns(peers, lag.peer, MEASURE_START), 0) +
                                                     lag_ns(peers, lag.peer, MEASURE_LAUNCHING))
                              : 0;
    return lag;
}

/* A late start explains a late launch, and that a late end, unless those are twice as late. */
static struct lag find_lag(const struct peers *peers, const struct step *step, bool is_timed)
{
    struct lag lag = longest_lag(peers, MEASURE_START);
    struct lag later[] = { launch_lag(peers, step, is_timed), longest_lag(peers, MEASURE_END) };

    for (size_t i = 0; i < 1u + is_timed; i++)
        if (later[i].time_ns / 2 > lag.time_ns)
            lag = later[i];
        else if (later[i].peer == lag.peer)
            lag.time_ns = MAX(lag.time_ns, later[i].time_ns);
    return lag;
}

/* How much of a rank's lag could be the clocks'. */
static int64_t clock_doubt_ns(const struct peers *peers, const struct engine_process *straggler)
{
    int64_t doubt_ns = 0;

    VECTOR_FOREACH (peer, peers)
        if (peer->process->node != straggler->node)
            doubt_ns = MAX(doubt_ns, peer->process->clock_bound_ns + straggler->clock_bound_ns);
    return doubt_ns;
}

/* Whether the node has several ranks, each of them that much later than any of another node. */
static bool is_node_late(const struct peers *peers, int16_t node, enum measure measure,
                         int64_t by_ns)
{
    int64_t own_ns = TIME_MAX, others_ns = -TIME_MAX;
    size_t count = 0;

    VECTOR_FOREACH (peer, peers)
        if (peer->process->node == node)
            own_ns = MIN(own_ns, peer->measures_ns[measure]), count++;
        else
            others_ns = MAX(others_ns, peer->measures_ns[measure]);
    return count > 1 && count < peers->count && own_ns - others_ns >= by_ns;
}

static enum lateness lateness_of(enum measure measure, bool is_timed)
{
    if (measure == MEASURE_LAUNCHED)
        return is_timed ? LATE_LAUNCH : LATE_FORWARD;
    return measure == MEASURE_START ? LATE_START : LATE_DEVICE;
}

static bool is_worth_booking(const struct step *step, int64_t late_ns)
{
    return late_ns > 0 && (double)late_ns >= LATE_SHARE * (double)(step_work_ns(step) - late_ns);
}

/* No lag is longer. In most steps it is so short that the medians can be spared. */
static int64_t widest_spread_ns(const struct peers *peers)
{
    int64_t spread_ns = 0;

    for (enum measure measure = 0; measure < MEASURE_LAUNCHING; measure++) {
        int64_t first_ns = INT64_MAX, last_ns = INT64_MIN;

        VECTOR_FOREACH (peer, peers) {
            first_ns = MIN(first_ns, peer->measures_ns[measure]);
            last_ns = MAX(last_ns, peer->measures_ns[measure]);
        }
        spread_ns = MAX(spread_ns, last_ns - first_ns);
    }
    return spread_ns;
}

static void compare_turns(struct peers *peers, struct step *step)
{
    bool is_timed = measure_peers(peers, step);

    step->is_compared = true;
    step->spans_nodes |=
        peers->items[0].process->node != peers->items[peers->count - 1].process->node;
    if (step->straggler || !is_worth_booking(step, widest_spread_ns(peers)))
        return;

    struct lag lag = find_lag(peers, step, is_timed);
    int64_t doubt_ns = clock_doubt_ns(peers, lag.peer->process);
    int64_t late_ns = time_clamp(lag.time_ns) - step_stood_ns(step) - doubt_ns;
    if (!is_worth_booking(step, late_ns))
        return;
    step_book(step, LOSS_RANK, late_ns);
    step->straggler = lag.peer->process;
    step->lateness = lateness_of(lag.measure, is_timed);
    step->is_whole_node_late =
        is_node_late(peers, step->straggler->node, lag.measure, doubt_ns + late_ns / 2);
}

/* Does nothing unless `leader` is the first of its peers. */
static void compare_peers(struct replica *replica, const struct engine_process *leader,
                          struct peers *peers)
{
    peers->count = 0;
    VECTOR_FOREACH (process, &replica->processes) {
        if (!are_peers(*process, leader))
            continue;
        if (*process < leader)
            return;
        add_peer(peers, *process);
    }
    VECTOR_FOREACH (step, &replica->steps)
        if (peers->count > 1 && step->batch && take_turns(peers, step) == peers->count)
            compare_turns(peers, step);
}

/* Without device times, all that is sure is that the devices idle until a rank takes a step up. */
static int64_t lead_ns(const struct peers *ranks, const struct step *step)
{
    int64_t taken_ns = step->end_ns;

    VECTOR_FOREACH (rank, ranks)
        if (rank->turn)
            taken_ns = MIN(taken_ns, rank->turn->start_ns);
    return taken_ns < step->end_ns && !step->is_overlapped ? taken_ns - step->begin_ns : 0;
}

/*
 * The devices' gap covers the scheduler's, which is booked already, and more on either side of it.
 * They idle too while the hosts prepare the inputs.
 * A stage of a pipeline also waits for stages that may not be in the session.
 */
static void book_gaps(struct replica *replica, struct peers *ranks)
{
    bool has_stages = replica_has_pipeline(replica);

    VECTOR_FOREACH (process, &replica->processes)
        if (is_rank(*process))
            add_peer(ranks, *process);
    VECTOR_FOREACH (step, &replica->steps) {
        if (!step->batch)
            continue;

        const struct step_pace *pace = &step->batch->pace;
        take_turns(ranks, step);

        int64_t idle_ns = pace->has_gap && !has_stages
                              ? pace->gap_ns + pace->inputs_ns - losses_sum(step->gap_lost_ns)
                              : lead_ns(ranks, step);
        step_book(step, LOSS_HOST, idle_ns - losses_sum(step->step_lost_ns));
    }
}

/* The least that a decode step takes where graphs keep its host out of the way; 0 if unknown. */
static int64_t least_graph_ns(const struct replica *replica)
{
    int64_t least_ns = TIME_MAX;

    VECTOR_FOREACH (step, &replica->steps)
        if (step_only_decodes(step) && step->batch->is_graph == 1 &&
            step->batch->pace.set_by == PACE_DEVICE)
            least_ns = MIN(least_ns, step->batch->pace.device_ns);
    return least_ns < TIME_MAX ? least_ns : 0;
}

/* Behind one rank's slow launches, nothing shows whether its peers' hosts would have kept up. */
static void note_launches(struct replica *replica)
{
    int64_t graph_ns = least_graph_ns(replica);

    replica->are_launches_net = graph_ns > 0;
    VECTOR_FOREACH (step, &replica->steps) {
        if (!step->batch || (double)step->step_lost_ns[LOSS_RANK] >=
                                LAUNCH_SHARE * (double)step->batch->pace.device_ns)
            continue;

        int64_t needed_ns = step->batch->is_graph == 0 ? graph_ns : 0;
        step->launch_ns = clamp(step_work_ns(step) - needed_ns, 0, step->batch->pace.launch_ns);
    }
}

bool ranks_book(struct replica *replica)
{
    size_t most = replica->processes.count + 1;
    CLEANUP(peers_clear)
    struct peers peers = { .items = calloc(most, sizeof(*peers.items)),
                           .cursors = calloc(most, sizeof(*peers.cursors)),
                           .scratch = calloc(most, sizeof(*peers.scratch)) };

    if (!peers.items || !peers.cursors || !peers.scratch)
        return false;
    book_gaps(replica, &peers);
    VECTOR_FOREACH (process, &replica->processes)
        compare_peers(replica, *process, &peers);
    note_launches(replica);
    return true;
}
