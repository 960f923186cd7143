/*
 * Joins the requests with their legs, handovers, batches and preemptions. Each of these is put in
 * the order of the requests' ids, and then all are read side by side.
 */
#include "analysis/diagnosis/stages.h"

/* A file may claim any number of steps in one row. */
#define CHUNKS_BASE (1 << 22)
#define CHUNKS_PER_REQUEST 64

/* A row of `batch_runs`. */
struct batch_run {
    int64_t request;
    uint32_t order;
    int16_t replica;
    int32_t first_step, stride, steps, tokens, first_length; /* no steps unless it is a prefill */
};

struct preemption_row {
    int64_t request, time_ns;
};

struct join {
    struct deployment *deployment;
    bool has_siblings;
    int16_t default_replicas[WORKLOAD_INSTANCES_MAX];
    size_t chunks_left;
    SPOOL(struct request) legs; /* two for each such request: decode, then prefill */
    SPOOL(struct batch_run) runs;
    SPOOL(struct preemption_row) preemptions;
    struct spool_cursor next_leg, next_handover, next_run, next_preemption;
};

/* A timeline that is being made. */
struct draft {
    struct request request; /* or the leg */
    struct request_timeline *timeline;
};

struct drafts {
    int64_t id;
    struct draft last, prefill; /* the latter may have no timeline */
};

static void join_free(struct join *join)
{
    if (!join)
        return;
    spool_clear(&join->legs);
    spool_clear(&join->runs);
    spool_clear(&join->preemptions);
    free(join);
}
DEFINE_AUTO(join)

static bool add_leg(void *context, sqlite3_stmt *row)
{
    struct join *join = context;
    struct request leg = request_read(row);

    leg.instance = (int16_t)rows_find(&join->deployment->workload->instances, leg.instance_id);
    return spool_push(&join->legs, leg);
}

static int16_t find_replica(const struct deployment *deployment, int64_t scheduler)
{
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (replica->scheduler == scheduler && scheduler > 0)
            return (int16_t)(replica - deployment->replicas.items);
    return -1;
}

static bool add_run(void *context, sqlite3_stmt *row)
{
    struct join *join = context;
    struct batch_run run = { sqlite3_column_int64(row, 0), (uint32_t)join->runs.count,
                             find_replica(join->deployment, sqlite3_column_int64(row, 1)) };

    if (sqlite3_column_int(row, 2)) {
        run.first_step = row_count(row, 3);
        run.stride = MAX(row_count(row, 4), 1);
        run.steps = row_count(row, 5);
        run.tokens = MAX(row_count(row, 6), 0);
        run.first_length = MAX(row_count(row, 7), run.tokens);
    }
    return run.replica < 0 || spool_push(&join->runs, run);
}

static bool add_preemption(void *context, sqlite3_stmt *row)
{
    struct join *join = context;

    return spool_push(&join->preemptions,
                      (struct preemption_row){ sqlite3_column_int64(row, 0), row_time(row, 1) });
}

static int compare_runs(const void *a, const void *b)
{
    const struct batch_run *left = a, *right = b;

    return ORDER(left->request, right->request) ?: ORDER(left->order, right->order);
}

#define RUNS_SQL                                                                              \
    "SELECT request, scheduler, is_prefill, first_step, stride, steps, tokens, first_length " \
    "FROM batch_runs"

/* Where an instance has several replicas, only a request's batches tell which one served it. */
static int read_tables(struct join *join, struct error *error)
{
    const struct deployment *deployment = join->deployment;
    int r = deployment_read(deployment,
                            "SELECT " REQUEST_COLUMNS " FROM leg_rows r ORDER BY id, is_prefill",
                            add_leg, join, error);

    if (r >= 0)
        r = deployment_read(deployment,
                            join->has_siblings ? RUNS_SQL : RUNS_SQL " WHERE is_prefill", add_run,
                            join, error);
    if (r >= 0)
        r = deployment_read(deployment,
                            "SELECT request, time_ns FROM preemption_rows ORDER BY 1, 2",
                            add_preemption, join, error);
    return r < 0 || spool_sort(&join->runs, compare_runs) ? r : error_no_memory(error);
}

/* Batches are in the order of their schedulers. */
static void find_batches(const struct workload *workload, struct replica *replica)
{
    struct spool_cursor batches = spool_open(&workload->batches);
    size_t first =
        spool_count_before(&workload->batches, batch, batch->scheduler < replica->scheduler);
    size_t end =
        spool_count_before(&workload->batches, batch, batch->scheduler <= replica->scheduler);

    replica->has_steps = replica->scheduler > 0 && first < end;
    if (!replica->has_steps)
        return;
    replica->first_batch = first;
    replica->batch_count = end - first;
    replica->first_step = ((const struct batch *)spool_at(&batches, first))->step;
    replica->last_waiting = ((const struct batch *)spool_at(&batches, end - 1))->waiting;
}

/* A request that was in no batch is taken to wait where the queue was longest at the end. */
static void choose_default_replicas(struct join *join)
{
    const struct replica *all = join->deployment->replicas.items;

    for (size_t i = 0; i < WORKLOAD_INSTANCES_MAX; i++)
        join->default_replicas[i] = -1;
    VECTOR_FOREACH (replica, &join->deployment->replicas) {
        join->has_siblings |= deployment_has_sibling(join->deployment, replica);
        if (replica->instance < 0)
            continue;

        int16_t *chosen = &join->default_replicas[replica->instance];
        if (*chosen < 0 || replica->last_waiting > MAX(all[*chosen].last_waiting, 0))
            *chosen = (int16_t)(replica - all);
    }
}

static struct replica *replica_of(const struct join *join, const struct draft *draft)
{
    int index = draft->timeline->replica;

    return index < 0 ? NULL : &join->deployment->replicas.items[index];
}

/* TIME_UNKNOWN if it has none. */
static int64_t find_handover(struct spool_cursor *handovers, int64_t id, enum leg leg)
{
    const struct handover *found = spool_skip(handovers, struct handover, each, each->request < id);

    for (size_t i = handovers->index; found && found->request == id;
         found = spool_at(handovers, ++i))
        if (found->leg == leg)
            return found->time_ns;
    return TIME_UNKNOWN;
}

static void begin_timeline(struct join *join, const struct draft *draft, request_key key,
                           enum leg leg, int64_t remote_kv_ns)
{
    const struct request *request = &draft->request;
    struct life life = request_life(request, deployment_end_ns(join->deployment, request->node));
    int64_t tokenized_ns = find_handover(&join->next_handover, request->id, leg);
    bool is_tokenized = tokenized_ns != TIME_UNKNOWN && tokenized_ns <= life.end_ns;
    int64_t handed_ns = is_tokenized ? MIN(tokenized_ns, life.prefill_ns) : life.pickup_ns;
    int64_t ready_ns = remote_kv_ns > 0
                           ? MIN(MAX(handed_ns, life.queue_ns) + remote_kv_ns, life.prefill_ns)
                           : handed_ns;
    int64_t seen_ns = time_or(request->last_token_ns, time_or(request->scheduled_ns, ready_ns));

    *draft->timeline = (struct request_timeline){
        .life = life,
        .handed_ns = handed_ns,
        .ready_ns = ready_ns,
        .last_seen_ns = request->finished_ns == TIME_UNKNOWN ? seen_ns : TIME_UNKNOWN,
        .request = key,
        .input_tokens = request->input_tokens,
        .cached_tokens = request->cached_tokens,
        .prompt_tokens = COUNT_UNKNOWN,
        .replica = -1,
    };
}

/* A decode leg may wait from the very start. Until the prompt is computed, it waits for that. */
static void share_life(struct request_legs *legs)
{
    const struct life *last = &legs->last.life, *first = &legs->prefill.life;
    int64_t handover_ns =
        legs->has_prefill ? MIN(first->decode_ns, last->prefill_ns) : last->start_ns;

    legs->prefill.share = (struct time_range){ request_legs_start_ns(legs), handover_ns };
    legs->last.share = (struct time_range){ handover_ns, last->end_ns };
    legs->prefill.latencies = legs->last.latencies = latencies_of(&legs->whole);
}

static struct drafts begin_timelines(struct join *join, struct request_legs *legs, size_t index)
{
    int64_t id = legs->whole.id;
    struct drafts drafts = { id, { legs->whole, &legs->last } };
    const struct request *leg = spool_skip(&join->next_leg, struct request, each, each->id < id);

    if (leg && leg->id == id) {
        struct request decode = *leg;

        leg = spool_at(&join->next_leg, join->next_leg.index + 1);
        legs->has_prefill = leg && leg->id == id;
        if (legs->has_prefill) {
            legs->prefill_node = leg->node;
            drafts.last.request = decode;
            drafts.prefill = (struct draft){ *leg, &legs->prefill };
            begin_timeline(join, &drafts.prefill, 2 * index, LEG_PREFILL, TIME_UNKNOWN);
        }
    }
    begin_timeline(join, &drafts.last, 2 * index + 1, legs->has_prefill ? LEG_DECODE : LEG_WHOLE,
                   legs->whole.remote_kv_ns);
    share_life(legs);
    return drafts;
}

static struct draft *draft_of_run(const struct join *join, struct drafts *drafts,
                                  const struct batch_run *run)
{
    int instance = join->deployment->replicas.items[run->replica].instance;

    return drafts->prefill.timeline && drafts->prefill.request.instance == instance
               ? &drafts->prefill
               : &drafts->last;
}

static void default_replica(const struct join *join, const struct draft *draft)
{
    if (draft->timeline && draft->timeline->replica < 0 && draft->request.instance >= 0)
        draft->timeline->replica = join->default_replicas[draft->request.instance];
}

/* Leaves the cursor at the request's first run. */
static void choose_replicas(struct join *join, struct drafts *drafts)
{
    struct spool_cursor *runs = &join->next_run;
    const struct batch_run *run =
        spool_skip(runs, struct batch_run, each, each->request < drafts->id);

    for (size_t i = runs->index; join->has_siblings && run && run->request == drafts->id;
         run = spool_at(runs, ++i)) {
        struct request_timeline *timeline = draft_of_run(join, drafts, run)->timeline;

        if (timeline->replica < 0)
            timeline->replica = run->replica;
    }
    default_replica(join, &drafts->prefill);
    default_replica(join, &drafts->last);
}

static bool take_preemptions(struct join *join, struct drafts *drafts)
{
    struct spool_cursor *rows = &join->next_preemption;

    for (const struct preemption_row *row; (row = spool_peek(rows)) && row->request <= drafts->id;
         rows->index++) {
        bool is_early = row->time_ns < drafts->last.timeline->life.prefill_ns;
        struct draft *draft =
            drafts->prefill.timeline && is_early ? &drafts->prefill : &drafts->last;
        const struct life *life = &draft->timeline->life;
        int64_t time_ns = clamp(row->time_ns, life->prefill_ns, life->end_ns);
        struct preemption preemption = { draft->timeline->request,
                                         draft->request.last_token_ns <= time_ns, time_ns,
                                         life->end_ns };
        struct replica *replica = replica_of(join, draft);

        if (row->request < drafts->id || !replica)
            continue;
        if (!draft->timeline->is_preempted)
            draft->timeline->first_preemption = replica->preemptions.count;
        draft->timeline->is_preempted = true;
        if (!spool_push(&replica->preemptions, preemption))
            return false;
    }
    return true;
}

static bool add_chunks(struct join *join, const struct draft *draft, const struct batch_run *run)
{
    struct replica *replica = &join->deployment->replicas.items[run->replica];
    int64_t step = (int64_t)run->first_step - replica->first_step;

    for (int32_t i = 0; i < run->steps && join->chunks_left > 0; i++, step += run->stride) {
        struct chunk chunk = {
            draft->timeline->request, step, run->tokens, draft->request.input_tokens,
            (int32_t)MIN(run->first_length + (int64_t)i * run->tokens, INT32_MAX)
        };
        int32_t *computed = &draft->timeline->prompt_tokens;

        if (step < 0 || step >= (int64_t)replica->batch_count)
            break;
        join->chunks_left--;
        *computed = (int32_t)MIN((int64_t)MAX(*computed, 0) + run->tokens, INT32_MAX);
        if (!spool_push(&replica->chunks, chunk) ||
            (draft->timeline->is_preempted && !spool_push(&replica->preempted_chunks, chunk)))
            return false;
    }
    return true;
}

static bool take_runs(struct join *join, struct drafts *drafts)
{
    struct spool_cursor *runs = &join->next_run;

    for (const struct batch_run *run; (run = spool_peek(runs)) && run->request == drafts->id;
         runs->index++) {
        const struct draft *draft = draft_of_run(join, drafts, run);

        if (draft->timeline->replica == run->replica && !add_chunks(join, draft, run))
            return false;
    }
    return true;
}

static bool hand_out(const struct join *join, const struct draft *draft)
{
    struct replica *replica = draft->timeline ? replica_of(join, draft) : NULL;

    return !replica || spool_push(&replica->timelines, *draft->timeline);
}

static bool join_requests(struct join *join, request_visitor *visit, void *context)
{
    size_t index = 0;

    SPOOL_FOREACH (request, &join->deployment->workload->requests) {
        struct request_legs legs = { *request };
        struct drafts drafts = begin_timelines(join, &legs, index++);

        choose_replicas(join, &drafts);
        if (legs.last.replica >= 0 && !legs.has_prefill)
            legs.last.awaits_prefill = replica_of(join, &drafts.last)->receives_while_prefilled;
        if (!take_preemptions(join, &drafts) || !take_runs(join, &drafts) ||
            !hand_out(join, &drafts.prefill) || !hand_out(join, &drafts.last))
            return false;
        if (visit)
            visit(context, &legs);
    }
    return true;
}

static int compare_starts(const void *a, const void *b)
{
    const struct request_timeline *left = a, *right = b;

    return ORDER(left->life.start_ns, right->life.start_ns) ?: ORDER(left->request, right->request);
}

static int compare_by_step(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->step, right->step) ?: ORDER(left->request, right->request);
}

static int compare_by_request(const void *a, const void *b)
{
    const struct chunk *left = a, *right = b;

    return ORDER(left->request, right->request) ?: ORDER(left->step, right->step);
}

static bool sort_replicas(struct deployment *deployment)
{
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (!spool_sort(&replica->timelines, compare_starts) ||
            !spool_sort(&replica->chunks, compare_by_step) ||
            !spool_sort(&replica->preempted_chunks, compare_by_request))
            return false;
    return true;
}

int deployment_add_requests(struct deployment *deployment, request_visitor *visit, void *context,
                            struct error *error)
{
    AUTO(join) join = calloc(1, sizeof(*join));

    if (!join)
        return error_no_memory(error);
    join->deployment = deployment;
    join->chunks_left = CHUNKS_BASE + CHUNKS_PER_REQUEST * deployment->workload->requests.count;
    join->next_leg = spool_open(&join->legs);
    join->next_handover = spool_open(&deployment->handovers);
    join->next_run = spool_open(&join->runs);
    join->next_preemption = spool_open(&join->preemptions);
    VECTOR_FOREACH (replica, &deployment->replicas)
        find_batches(deployment->workload, replica);
    choose_default_replicas(join);

    int r = read_tables(join, error);
    if (r < 0)
        return r;
    deployment->has_legs = join->legs.count > 0;
    if (!join_requests(join, visit, context))
        return error_no_memory(error);
    join_free(TAKE(join));
    spool_clear(&deployment->handovers);
    return sort_replicas(deployment) ? 0 : error_no_memory(error);
}
