/*
 * Compares the "forward" spans of ranks that work in lockstep. Peers wait for a laggard inside the
 * collective, so it shows by starting after them; or, where they do not wait, by ending after them.
 */
#include "diagnosis/stages.h"

#define PEERS_MAX 64
#define LATE_SHARE 0.1

struct peers {
    size_t count;
    const struct actor *actors[PEERS_MAX];
    const struct stretch *next[PEERS_MAX], *end[PEERS_MAX];
};

static bool is_rank(const struct actor *actor)
{
    return actor->spans[ACTIVITY_FORWARD].count > 0;
}

/* Times on two nodes can be compared only if both clocks were measured. */
static bool are_peers(const struct actor *a, const struct actor *b)
{
    return is_rank(a) && is_rank(b) && a->pp_rank == b->pp_rank && a->dp_rank == b->dp_rank &&
           (a->node == b->node || (a->clock_bound_ns >= 0 && b->clock_bound_ns >= 0));
}

/* The median of all but the largest, and which that is. There are at least two. */
static int64_t median_of_others(const int64_t *values, size_t count, size_t *ret_largest)
{
    int64_t sorted[PEERS_MAX];

    *ret_largest = 0;
    for (size_t i = 0, place; i < count; i++) {
        for (place = i; place > 0 && sorted[place - 1] > values[i]; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = values[i];
        if (place == i)
            *ret_largest = i;
    }
    return sorted[(count - 1) / 2];
}

/* How much of a rank's lag could be the clocks'. */
static int64_t clock_doubt_ns(const struct peers *peers, const struct actor *laggard)
{
    int64_t doubt_ns = 0;

    for (size_t i = 0; i < peers->count; i++)
        if (peers->actors[i]->node != laggard->node)
            doubt_ns = MAX(doubt_ns, peers->actors[i]->clock_bound_ns + laggard->clock_bound_ns);
    return doubt_ns;
}

/* Whether the node has several ranks, each of them that much later than any of another node. */
static bool is_node_late(const struct peers *peers, int16_t node, const int64_t *times,
                         int64_t by_ns)
{
    int64_t own_ns = TIME_MAX, others_ns = -TIME_MAX;
    size_t count = 0;

    for (size_t i = 0; i < peers->count; i++)
        if (peers->actors[i]->node == node)
            own_ns = MIN(own_ns, times[i]), count++;
        else
            others_ns = MAX(others_ns, times[i]);
    return count > 1 && count < peers->count && own_ns - others_ns >= by_ns;
}

static void compare_round(const struct peers *peers, struct slot *slot)
{
    int64_t starts[PEERS_MAX] = { 0 }, ends[PEERS_MAX] = { 0 };
    size_t starter, finisher;

    for (size_t i = 0; i < peers->count; i++) {
        starts[i] = peers->next[i]->start_ns;
        ends[i] = peers->next[i]->end_ns;
    }

    int64_t start_ns = median_of_others(starts, peers->count, &starter);
    int64_t end_ns = median_of_others(ends, peers->count, &finisher);
    bool is_late_start = starts[starter] - start_ns >= (ends[finisher] - end_ns) / 2;
    size_t laggard = is_late_start ? starter : finisher;
    int64_t paused_ns = slot->step_lost_ns[LOSS_GC] + slot->step_lost_ns[LOSS_COMPILE] +
                        slot->step_lost_ns[LOSS_STALL];
    int64_t doubt_ns = clock_doubt_ns(peers, peers->actors[laggard]);
    int64_t late_ns =
        MAX(starts[laggard] - start_ns, ends[laggard] - end_ns) - paused_ns - doubt_ns;

    slot->is_compared = true;
    slot->spans_nodes |= peers->actors[0]->node != peers->actors[peers->count - 1]->node;
    if (late_ns <= 0 || slot->laggard ||
        (double)late_ns < LATE_SHARE * (double)(slot_work_ns(slot) - late_ns))
        return;
    slot_book(slot, LOSS_RANK, late_ns);
    slot->laggard = peers->actors[laggard];
    slot->has_late_start = is_late_start;
    slot->is_whole_node_late = is_node_late(peers, slot->laggard->node,
                                            is_late_start ? starts : ends, doubt_ns + late_ns / 2);
}

/* Takes each rank's next span, or drops the earliest if their steps differ. False at the end. */
static bool play_round(struct replica *replica, struct peers *peers, size_t *cursor)
{
    int64_t first_start_ns = TIME_MAX, last_start_ns = -TIME_MAX;
    size_t earliest = 0;

    for (size_t i = 0; i < peers->count; i++) {
        if (peers->next[i] == peers->end[i])
            return false;
        first_start_ns = MIN(first_start_ns, peers->next[i]->start_ns);
        last_start_ns = MAX(last_start_ns, peers->next[i]->start_ns);
        if (peers->next[i]->end_ns < peers->next[earliest]->end_ns)
            earliest = i;
    }
    while (*cursor + 1 < replica->slots.count &&
           replica->slots.items[*cursor].end_ns <= last_start_ns)
        ++*cursor;

    struct slot *slot = &replica->slots.items[*cursor];
    bool is_in_step = slot->batch && !slot->is_overlapped && first_start_ns >= slot->begin_ns;
    if (!is_in_step && last_start_ns >= peers->next[earliest]->end_ns) {
        peers->next[earliest]++;
        return true;
    }
    if (slot->batch && last_start_ns >= slot->begin_ns)
        compare_round(peers, slot);
    for (size_t i = 0; i < peers->count; i++)
        peers->next[i]++;
    return true;
}

/* Does nothing unless `leader` is the first of its peers. */
static void compare_peers(struct replica *replica, const struct actor *leader)
{
    struct peers peers = { 0 };
    size_t cursor = 0;

    VECTOR_FOREACH (actor, &replica->actors) {
        const stretches *spans = &(*actor)->spans[ACTIVITY_FORWARD];

        if (!are_peers(*actor, leader) || peers.count == PEERS_MAX)
            continue;
        if (*actor < leader)
            return;
        peers.actors[peers.count] = *actor;
        peers.next[peers.count] = spans->items;
        peers.end[peers.count++] = spans->items + spans->count;
    }
    while (peers.count > 1 && play_round(replica, &peers, &cursor))
        continue;
}

/* With no other step in flight, the devices idle from a step's start until a rank takes it up. */
static bool book_leads(struct replica *replica)
{
    AUTO_FREE size_t *cursors = calloc(replica->actors.count + 1, sizeof(*cursors));

    VECTOR_FOREACH (slot, &replica->slots) {
        int64_t taken_ns = slot->end_ns;

        for (size_t i = 0; cursors && i < replica->actors.count; i++) {
            const stretches *spans = &replica->actors.items[i]->spans[ACTIVITY_FORWARD];

            while (cursors[i] < spans->count && spans->items[cursors[i]].end_ns <= slot->begin_ns)
                cursors[i]++;
            if (cursors[i] < spans->count)
                taken_ns = MIN(taken_ns, spans->items[cursors[i]].start_ns);
        }
        if (taken_ns < slot->end_ns && !slot->is_overlapped)
            slot_book(slot, LOSS_HOST, taken_ns - slot->begin_ns - losses_sum(slot->step_lost_ns));
    }
    return cursors;
}

bool ranks_book(struct replica *replica)
{
    if (!book_leads(replica))
        return false;
    VECTOR_FOREACH (actor, &replica->actors)
        compare_peers(replica, *actor);
    return true;
}
