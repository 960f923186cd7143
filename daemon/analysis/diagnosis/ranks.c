/*
 * Compares the "forward" spans of ranks that work in lockstep. Peers wait for a straggler inside
 * the collective, so it shows by starting after them; or, where they do not wait, by ending after
 * them.
 */
#include "analysis/diagnosis/stages.h"
#include "analysis/statistics.h"

#define LATE_SHARE 0.1

enum edge {
    EDGE_START,
    EDGE_END,
};

struct peer {
    const struct engine_process *process;
    const struct time_range *next; /* the first span that is yet to be compared, or NULL */
    struct spool_cursor *spans;
};

struct peers {
    size_t count;
    struct peer *items;
    struct spool_cursor *cursors; /* one for each */
    double *scratch;              /* likewise */
};

static void peers_clear(struct peers *peers)
{
    free(peers->items);
    free(peers->cursors);
    free(peers->scratch);
}

static int64_t time_of(const struct peer *peer, enum edge edge)
{
    return edge == EDGE_START ? peer->next->start_ns : peer->next->end_ns;
}

static bool is_rank(const struct engine_process *process)
{
    return process->spans[ACTIVITY_FORWARD].count > 0;
}

/* Times on two nodes can be compared only if both clocks were measured. */
static bool are_peers(const struct engine_process *a, const struct engine_process *b)
{
    return is_rank(a) && is_rank(b) && a->pp_rank == b->pp_rank && a->dp_rank == b->dp_rank &&
           (a->node == b->node || (a->clock_bound_ns >= 0 && b->clock_bound_ns >= 0));
}

/* The median time of that edge, and which peer is the last to reach it. */
static int64_t median_ns(const struct peers *peers, enum edge edge, const struct peer **ret_last)
{
    *ret_last = peers->items;
    VECTOR_FOREACH (peer, peers) {
        peers->scratch[peer - peers->items] = (double)time_of(peer, edge);
        if (time_of(peer, edge) >= time_of(*ret_last, edge))
            *ret_last = peer;
    }
    return (int64_t)select_lower_median(peers->scratch, peers->count);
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
static bool is_node_late(const struct peers *peers, int16_t node, enum edge edge, int64_t by_ns)
{
    int64_t own_ns = TIME_MAX, others_ns = -TIME_MAX;
    size_t count = 0;

    VECTOR_FOREACH (peer, peers)
        if (peer->process->node == node)
            own_ns = MIN(own_ns, time_of(peer, edge)), count++;
        else
            others_ns = MAX(others_ns, time_of(peer, edge));
    return count > 1 && count < peers->count && own_ns - others_ns >= by_ns;
}

static void compare_round(const struct peers *peers, struct step *step)
{
    const struct peer *starter, *finisher;
    int64_t start_ns = median_ns(peers, EDGE_START, &starter);
    int64_t end_ns = median_ns(peers, EDGE_END, &finisher);
    bool is_late_start =
        starter->next->start_ns - start_ns >= (finisher->next->end_ns - end_ns) / 2;
    const struct peer *straggler = is_late_start ? starter : finisher;
    int64_t paused_ns = step->step_lost_ns[LOSS_GC] + step->step_lost_ns[LOSS_COMPILE] +
                        step->step_lost_ns[LOSS_STALL];
    int64_t doubt_ns = clock_doubt_ns(peers, straggler->process);
    int64_t late_ns = MAX(straggler->next->start_ns - start_ns, straggler->next->end_ns - end_ns) -
                      paused_ns - doubt_ns;

    step->is_compared = true;
    step->spans_nodes |=
        peers->items[0].process->node != peers->items[peers->count - 1].process->node;
    if (late_ns <= 0 || step->straggler ||
        (double)late_ns < LATE_SHARE * (double)(step_work_ns(step) - late_ns))
        return;
    step_book(step, LOSS_RANK, late_ns);
    step->straggler = straggler->process;
    step->has_late_start = is_late_start;
    step->is_whole_node_late =
        is_node_late(peers, step->straggler->node, is_late_start ? EDGE_START : EDGE_END,
                     doubt_ns + late_ns / 2);
}

/* Takes each rank's next span, or drops the earliest if their steps differ. False at the end. */
static bool play_round(struct replica *replica, struct peers *peers, size_t *cursor)
{
    int64_t first_start_ns = TIME_MAX, last_start_ns = -TIME_MAX;
    struct peer *earliest = peers->items;

    VECTOR_FOREACH (peer, peers) {
        if (!peer->next)
            return false;
        first_start_ns = MIN(first_start_ns, peer->next->start_ns);
        last_start_ns = MAX(last_start_ns, peer->next->start_ns);
        if (peer->next->end_ns < earliest->next->end_ns)
            earliest = peer;
    }
    while (*cursor + 1 < replica->steps.count &&
           replica->steps.items[*cursor].end_ns <= last_start_ns)
        ++*cursor;

    struct step *step = &replica->steps.items[*cursor];
    bool is_in_step = step->batch && !step->is_overlapped && first_start_ns >= step->begin_ns;
    if (!is_in_step && last_start_ns >= earliest->next->end_ns) {
        earliest->next = spool_next(earliest->spans);
        return true;
    }
    if (step->batch && last_start_ns >= step->begin_ns)
        compare_round(peers, step);
    VECTOR_FOREACH (peer, peers)
        peer->next = spool_next(peer->spans);
    return true;
}

static void add_peer(struct peers *peers, const struct engine_process *process)
{
    struct spool_cursor *spans = &peers->cursors[peers->count];

    *spans = spool_open(&process->spans[ACTIVITY_FORWARD]);
    peers->items[peers->count++] = (struct peer){ process, spool_next(spans), spans };
}

/* Does nothing unless `leader` is the first of its peers. */
static void compare_peers(struct replica *replica, const struct engine_process *leader,
                          struct peers *peers)
{
    size_t cursor = 0;

    peers->count = 0;
    VECTOR_FOREACH (process, &replica->processes) {
        if (!are_peers(*process, leader))
            continue;
        if (*process < leader)
            return;
        add_peer(peers, *process);
    }
    while (peers->count > 1 && play_round(replica, peers, &cursor))
        continue;
}

/* With no other step in flight, the devices idle from a step's start until a rank takes it up. */
static void book_leads(struct replica *replica, struct peers *ranks)
{
    VECTOR_FOREACH (process, &replica->processes)
        if (is_rank(*process))
            add_peer(ranks, *process);
    VECTOR_FOREACH (step, &replica->steps) {
        int64_t taken_ns = step->end_ns;

        VECTOR_FOREACH (rank, ranks) {
            while (rank->next && rank->next->end_ns <= step->begin_ns)
                rank->next = spool_next(rank->spans);
            if (rank->next)
                taken_ns = MIN(taken_ns, rank->next->start_ns);
        }
        if (taken_ns < step->end_ns && !step->is_overlapped)
            step_book(step, LOSS_HOST, taken_ns - step->begin_ns - losses_sum(step->step_lost_ns));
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
    book_leads(replica, &peers);
    VECTOR_FOREACH (process, &replica->processes)
        compare_peers(replica, *process, &peers);
    return true;
}
