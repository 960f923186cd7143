#include "collect/agents/copies.h"

#include <sys/param.h>

#include "base/container.h"
#include "base/proc.h"
#include "base/text.h"
#include "collect/agents/peer.h"
#include "proto/hash.h"
#include "session/record/sources.h"

#define GUESS_WARNING                                                                        \
    "several copies were started side by side with no instance_id, so their processes were " \
    "paired "                                                                                \
    "in the order of their starting; give each copy an instance_id"

/* A copy has one process for each job, in each rank of each replica. */
enum job {
    JOB_FRONT = ACTIVITY_ARRIVALS,
    JOB_SCHEDULER = ACTIVITY_STEPS,
    JOB_RANK = 1 << 8,
    JOB_WINDOW = 1 << 9, /* all that is known of it is that it opened one */
};

struct process {
    struct peer *peer;
    const char *id, *role; /* as stated; `id` may be NULL */
    int64_t rank, dp_rank;
    unsigned activities, jobs;
    bool has_role;
    struct process *first, *next; /* of its group */
    json_t *copy;                 /* in a group's first: its name */
    int paired_depth; /* in a group's first: the furthest apart that two with jobs were paired */
};

typedef VECTOR(struct process) processes;

#define GROUP_FOREACH(each, group) for (struct process *each = (group); each; each = each->next)

static struct lineage lineage_of(pid_t pid)
{
    pid_t upwards[4 * LINEAGE_MAX];
    struct lineage lineage = { 0 };
    size_t count = 0;

    for (pid_t above = pid; above > 0 && count < LENGTH(upwards); above = proc_parent_of(above))
        upwards[count++] = above;
    while (count && lineage.depth < LINEAGE_MAX)
        lineage.pids[lineage.depth++] = upwards[--count];
    return lineage;
}

static int shared_depth(const struct lineage *a, const struct lineage *b)
{
    int depth = 0;

    while (depth < MIN(a->depth, b->depth) && a->pids[depth] == b->pids[depth])
        depth++;
    return depth;
}

/* Whether they have an ancestor in common that far down the tree. All have one at 0. */
static bool meet_at(const struct process *a, const struct process *b, int depth)
{
    const struct lineage *x = &a->peer->membership.lineage, *y = &b->peer->membership.lineage;

    return !depth || (depth <= MIN(x->depth, y->depth) && x->pids[depth - 1] == y->pids[depth - 1]);
}

static bool is_ancestor(const struct process *elder, const struct process *process)
{
    int depth = elder->peer->membership.lineage.depth;

    return depth && depth < process->peer->membership.lineage.depth &&
           meet_at(elder, process, depth);
}

/* A forked child has its parent's role until it states one, and that says nothing of the child. */
static bool has_own_role(const processes *all, const struct process *process)
{
    VECTOR_FOREACH (other, all)
        if (is_ancestor(other, process) && other->rank == process->rank &&
            text_equal(other->role, process->role))
            return false;
    return process->role[0];
}

/* Its child's jobs are its own, handed down, unless it serves whole requests by itself. */
static bool delegates_to(const struct process *elder, const struct process *process)
{
    bool serves_alone = elder->activities & ACTIVITY_ARRIVALS && elder->activities & ACTIVITY_STEPS;

    return is_ancestor(elder, process) &&
           !(serves_alone && process->activities & ACTIVITY_ARRIVALS);
}

/* A fork of a process that serves, as against the forks of a supervisor, does its parent's work. */
static bool is_helper(const processes *all, const struct process *process)
{
    if (process->has_role || !(process->activities & ACTIVITY_FORKED))
        return false;
    VECTOR_FOREACH (other, all)
        if (other->activities & ACTIVITY_ARRIVALS && delegates_to(other, process))
            return true;
    return false;
}

/* By its role; failing that, by what it has reported. */
static unsigned jobs_of(const struct process *process)
{
    const char *role = process->has_role ? process->role : "";
    unsigned jobs =
        (strstr(role, "front") ? JOB_FRONT : 0) | (strstr(role, "scheduler") ? JOB_SCHEDULER : 0);
    bool is_worker = strstr(role, "worker");

    jobs = jobs ?: process->activities & (is_worker ? JOB_FRONT : JOB_FRONT | JOB_SCHEDULER);
    if (process->rank != UNKNOWN && (is_worker || !process->role[0]))
        jobs |= JOB_RANK;
    return jobs ?: process->peer->membership.has_opened_window ? JOB_WINDOW : 0;
}

/* A script may open a window on an engine; but next to a plain program, it is one more of those. */
static bool contests_window(const struct process *a, const struct process *b)
{
    return a->jobs == JOB_WINDOW && !a->has_role && !b->has_role && !b->id && b->jobs & JOB_FRONT;
}

static bool have_same_job(const struct process *a, const struct process *b)
{
    return (a->jobs & b->jobs || contests_window(a, b) || contests_window(b, a)) &&
           MAX(a->rank, 0) == MAX(b->rank, 0) && a->dp_rank == b->dp_rank && !delegates_to(a, b) &&
           !delegates_to(b, a);
}

static bool has_outlived_other_copy(const struct membership *a, const struct membership *b)
{
    return a->is_survivor && b->has_job && a->copy != b->copy;
}

/* Whatever their jobs. */
static bool are_strangers(const struct process *a, const struct process *b)
{
    if (a->id && b->id)
        return !text_equal(a->id, b->id);
    return has_outlived_other_copy(&a->peer->membership, &b->peer->membership) ||
           has_outlived_other_copy(&b->peer->membership, &a->peer->membership) ||
           (a->peer->credentials.uid != b->peer->credentials.uid && !is_ancestor(a, b) &&
            !is_ancestor(b, a));
}

static bool any_pair(struct process *group, struct process *other,
                     bool (*holds)(const struct process *a, const struct process *b))
{
    GROUP_FOREACH (a, group)
        GROUP_FOREACH (b, other)
            if (holds(a, b))
                return true;
    return false;
}

static unsigned group_jobs(struct process *group)
{
    unsigned jobs = 0;

    GROUP_FOREACH (process, group)
        jobs |= process->jobs;
    return jobs;
}

static bool takes_requests(struct process *group)
{
    GROUP_FOREACH (process, group)
        if (process->jobs & JOB_FRONT || process->activities & ACTIVITY_ARRIVALS)
            return true;
    return false;
}

static bool has_separate_scheduler(struct process *group)
{
    GROUP_FOREACH (process, group)
        if ((process->jobs & (JOB_FRONT | JOB_SCHEDULER)) == JOB_SCHEDULER)
            return true;
    return false;
}

/* The rules by which two groups become one, the surest first. */

static bool share_id(struct process *a, struct process *b)
{
    return a->id && b->id && text_equal(a->id, b->id);
}

static bool complement(struct process *a, struct process *b)
{
    return !any_pair(a, b, have_same_job) && !any_pair(a, b, are_strangers);
}

static bool were_together(struct process *a, struct process *b)
{
    return a->peer->membership.copy && a->peer->membership.copy == b->peer->membership.copy &&
           complement(a, b);
}

/* What cannot be a copy by itself: one more front end, or processes that take no requests. */
static bool depends_on(struct process *part, struct process *host)
{
    GROUP_FOREACH (process, part)
        if (process->peer->membership.has_opened_window)
            return false;
    if (!takes_requests(part))
        return group_jobs(host) & JOB_FRONT;
    return !part->next && part->jobs == JOB_FRONT && has_separate_scheduler(host);
}

static bool either_depends(struct process *a, struct process *b)
{
    return (depends_on(a, b) || depends_on(b, a)) && !any_pair(a, b, are_strangers);
}

static void absorb(struct process *group, struct process *other, int depth)
{
    struct process *last = group;

    group->paired_depth = MIN(group->paired_depth, other->paired_depth);
    if (group_jobs(group) && group_jobs(other))
        group->paired_depth = MIN(group->paired_depth, depth);
    GROUP_FOREACH (process, other)
        process->first = group;
    while (last->next)
        last = last->next;
    last->next = other;
}

/* Each group joins the oldest that the rule allows, among those that it meets at `depth`. */
static void unite(processes *all, int depth, bool (*rule)(struct process *a, struct process *b))
{
    VECTOR_FOREACH (group, all)
        for (struct process *older = all->items; group->first == group && older < group; older++)
            if (older->first == older && meet_at(older, group, depth) && rule(older, group))
                absorb(older, group, rule == share_id ? LINEAGE_MAX : depth);
}

static void form_groups(processes *all)
{
    const struct lineage *any = &all->items[0].peer->membership.lineage;
    int deepest = 0, common = any->depth;

    VECTOR_FOREACH (process, all) {
        process->first = process;
        process->has_role = has_own_role(all, process);
        process->jobs = is_helper(all, process) ? 0 : jobs_of(process);
        deepest = MAX(deepest, process->peer->membership.lineage.depth);
        common = MIN(common, shared_depth(any, &process->peer->membership.lineage));
    }
    unite(all, 0, share_id);
    for (int depth = MAX(deepest - 1, common); depth >= common; depth--) {
        unite(all, depth, were_together);
        unite(all, depth, complement);
        unite(all, depth, either_depends);
    }
}

static void state(struct peer *peer, const char *key, const char *value)
{
    if (text_equal(peer_fact(peer, key, ""), value))
        return;
    if (value[0])
        json_object_set_new(peer->facts, key, json_string(value));
    else
        json_object_del(peer->facts, key);
    peer->membership.changes++;
}

/* Gives a group its name, unless it has one or another group has that one. */
static void offer_name(json_t *taken, struct process *group, const char *name)
{
    if (group->copy || json_object_get(taken, name))
        return;
    group->copy = json_string(name);
    json_object_set_new(taken, name, json_incref(group->copy));
}

/* The first copy goes by its container alone, as facts_copy() has it. */
static void name_newcomer(json_t *taken, struct process *group)
{
    const char *container = peer_fact(group->peer, "container.id", "");
    char name[CONTAINER_ID_SIZE + 16];

    offer_name(taken, group, container);
    for (size_t number = 2; !group->copy && number <= json_object_size(taken) + 1; number++) {
        snprintf(name, sizeof(name), "%s#%zu", container, number);
        offer_name(taken, group, name);
    }
}

/* When a group splits, its name stays with the process whose job was known first. */
static void name_groups(processes *all)
{
    json_auto_t *taken = json_object();

    VECTOR_FOREACH (process, all)
        if (process->id)
            offer_name(taken, process->first, process->id);
    VECTOR_FOREACH (process, all)
        if (process->peer->membership.has_job)
            offer_name(taken, process->first, facts_copy(process->peer->facts));
    VECTOR_FOREACH (process, all)
        if (process->peer->membership.copy && process->jobs)
            offer_name(taken, process->first, facts_copy(process->peer->facts));
    VECTOR_FOREACH (process, all)
        if (process->peer->membership.copy)
            offer_name(taken, process->first, facts_copy(process->peer->facts));
    VECTOR_FOREACH (process, all)
        name_newcomer(taken, process->first);
}

/* Another copy is as close to its processes as they are to each other. */
static bool is_guess(const processes *all, struct process *group)
{
    VECTOR_FOREACH (other, all)
        if (group->paired_depth < LINEAGE_MAX && other->first != group && other->jobs &&
            other->peer->credentials.uid == group->peer->credentials.uid &&
            meet_at(other, group, group->paired_depth))
            return true;
    return false;
}

static void publish(const processes *all, struct process *process)
{
    struct peer *peer = process->peer;
    const char *name = json_string_value(process->first->copy) ?: "";
    bool is_default = process->id || text_equal(name, peer_fact(peer, "container.id", ""));

    state(peer, FACT_COPY, is_default ? "" : name);
    state(peer, FACT_COPY_WARNING,
          !process->id && is_guess(all, process->first) ? GUESS_WARNING : "");
    peer->membership.copy = hash_text(1, name);
    peer->membership.has_job = process->jobs;
}

static uint64_t family_of(const char *instance, const char *container)
{
    return hash_text(hash_text(0, instance), container);
}

static uint64_t basis_of(const struct peer *peer, unsigned activities)
{
    static const char *const keys[] = { "instance", "instance_id", "role", "rank", "dp_rank" };
    uint64_t hash = (uint64_t)activities << 1 | peer->membership.has_opened_window;

    for (size_t i = 0; i < LENGTH(keys); i++)
        hash = hash_text(hash + 1, peer_fact(peer, keys[i], ""));
    return hash;
}

static bool gather(struct peers *peers, uint64_t family, processes *all)
{
    struct peer *peer;

    TAILQ_FOREACH (peer, peers, link) {
        if (!peer->membership.peers || peer->membership.family != family)
            continue;

        struct process process = {
            .peer = peer,
            .id = peer_fact(peer, "instance_id", NULL),
            .role = peer_fact(peer, "role", ""),
            .rank = facts_number(peer->facts, "rank"),
            .dp_rank = facts_number(peer->facts, "dp_rank"),
            .activities = arena_reader_activities(peer->reader),
            .paired_depth = LINEAGE_MAX,
        };
        if (!vector_push(all, process))
            return false;

        uint64_t basis = basis_of(peer, process.activities);
        peer->membership.is_survivor &= peer->membership.basis == basis;
        peer->membership.basis = basis;
    }
    return all->count > 0;
}

static void regroup(struct peers *peers, uint64_t family)
{
    AUTO_VECTOR processes all = { 0 };

    if (!gather(peers, family, &all))
        return;
    form_groups(&all);
    name_groups(&all);
    VECTOR_FOREACH (process, &all)
        publish(&all, process);
    VECTOR_FOREACH (process, &all)
        json_decref(process->copy);
}

void copies_update(struct peer *peer)
{
    struct membership *membership = &peer->membership;

    if (!membership->peers ||
        membership->basis == basis_of(peer, arena_reader_activities(peer->reader)))
        return;

    uint64_t family =
        family_of(peer_fact(peer, "instance", ""), peer_fact(peer, "container.id", ""));
    if (family != membership->family) {
        membership->family = family;
        membership->copy = 0;
        membership->has_job = false;
    }
    regroup(membership->peers, family);
}

void copies_join(struct peers *peers, struct peer *peer)
{
    peer->membership.peers = peers;
    peer->membership.lineage = lineage_of(peer->credentials.pid);
    copies_update(peer);
}

void copies_leave(struct peer *peer)
{
    const struct membership *gone = &peer->membership;
    struct peer *other;

    if (!gone->has_job)
        return;
    TAILQ_FOREACH (other, gone->peers, link)
        other->membership.is_survivor |=
            other->membership.family == gone->family && other->membership.copy == gone->copy;
}

/* The sender itself, if it is an agent. */
static struct peer *closest_namesake(struct peers *peers, const struct window_request *request,
                                     uint64_t family)
{
    struct lineage lineage = lineage_of(request->sender.pid);
    struct peer *peer, *closest = NULL;
    int deepest = -1;

    TAILQ_FOREACH (peer, peers, link) {
        int depth = shared_depth(&lineage, &peer->membership.lineage);

        if (!peer->membership.peers || peer->membership.family != family ||
            peer->credentials.uid != request->sender.uid)
            continue;
        if (peer->credentials.pid == request->sender.pid)
            return peer;
        if (depth > deepest) {
            closest = peer;
            deepest = depth;
        }
    }
    return closest;
}

void copies_resolve(struct peers *peers, struct window_request *request)
{
    struct engine_scope *scope = &request->scope;

    if (scope->copy[0])
        return;

    struct container container = container_of(request->sender.pid);
    struct peer *peer = closest_namesake(peers, request, family_of(scope->instance, container.id));
    if (peer) {
        peer->membership.has_opened_window |=
            request->type == CONTROL_OPEN_WINDOW && peer->credentials.pid == request->sender.pid;
        peer_read_facts(peer);
    }
    snprintf(scope->copy, sizeof(scope->copy), "%s", peer ? facts_copy(peer->facts) : container.id);
}

bool copies_own_fact(const char *key)
{
    return text_equal(key, FACT_COPY) || text_equal(key, FACT_COPY_WARNING);
}
