#include "collect/watch/request_table.h"

#include <sys/param.h>

#include "collect/watch/tracked_instance.h"
#include "proto/hash.h"
#include "session/record/cursor.h"
#include "session/record/decode.h"

#define REQUESTS 16384
#define WAYS 8

struct tracked_request {
    struct tracked_process *process; /* that first reported it */
    int64_t seen_ns;                 /* its latest event */
    int64_t written_off_ns; /* by the stall that began then: its finish may have been lost */
    unsigned load;          /* the requests in flight at its start, itself among them */
    bool is_counted;        /* among those */
    bool was_in_batch;
    bool is_told[LATENCY_COUNT], is_outcome_told;
    int dp_rank; /* of the replica that has scheduled it */
    struct lifecycle life;
    struct live_account account;
    int64_t told_input_tokens, told_output_tokens;
    int64_t settles_ns; /* 0 unless it is among the unsettled */
    TAILQ_ENTRY(tracked_request) link;
};

/* A set-associative cache. A finished request stays for its late events while there is room. */
struct request_table {
    uint64_t keys[REQUESTS]; /* 0 for an empty slot */
    struct tracked_request slots[REQUESTS];
    TAILQ_HEAD(, tracked_request) unsettled; /* the first to settle first */
};

struct request_table *request_table_new(void)
{
    struct request_table *table = calloc(1, sizeof(*table));

    if (table)
        TAILQ_INIT(&table->unsettled);
    return table;
}

static void tell_wait(const struct tracked_request *request, const struct tracked_process *process,
                      enum latency latency, struct wait wait)
{
    wait.in_flight = request->load;
    wait.prompt_tokens = request->life.input_tokens;
    watch_wait(&process->tracker->watch, &process->instance->watched, process->label, latency,
               wait);
}

static void tell_latency(const struct tracked_request *request, struct tracked_process *process,
                         enum latency latency, int64_t from_ns, int64_t to_ns)
{
    traffic_add_latency(&process->instance->traffic, latency, to_ns - from_ns);
    tell_wait(request, process, latency, (struct wait){ to_ns, to_ns - from_ns });
}

/* False if it has been told, or cannot be yet. */
static bool tell_once(struct tracked_request *request, enum latency latency, int64_t from_ns,
                      int64_t to_ns)
{
    if (request->is_told[latency] || to_ns == UNKNOWN || !lifecycle_has_start(&request->life))
        return false;
    request->is_told[latency] = true;
    tell_latency(request, request->process, latency, from_ns, to_ns);
    return true;
}

static void tell_ledger(const struct tracked_request *request, enum ledger_phase phase,
                        int64_t end_ns)
{
    struct tracked_instance *instance = request->process->instance;

    live_ledger_charge(replicas_ledger(&instance->replicas, request->dp_rank, end_ns),
                       &request->account, &request->life, phase,
                       instance->traffic.totals->ledger_ns[phase]);
}

static void tell_decoding(struct tracked_request *request)
{
    const struct lifecycle *life = &request->life;
    int64_t gaps = lifecycle_output_tokens(life) - 1;

    if (gaps < 1 || life->first_token_ns == UNKNOWN || life->finished_ns == UNKNOWN ||
        request->is_told[LATENCY_TPOT] || !lifecycle_has_start(life))
        return;
    request->is_told[LATENCY_TPOT] = true;
    traffic_add_latency(&request->process->instance->traffic, LATENCY_TPOT,
                        (life->last_token_ns - life->first_token_ns) / gaps);
    tell_ledger(request, LEDGER_DECODE, life->finished_ns);
}

static void tell_outcome(struct tracked_request *request)
{
    struct tracked_process *process = request->process;
    const struct lifecycle *life = &request->life;

    request->is_outcome_told = true;
    traffic_count(&process->instance->traffic, SERVED_OUTCOMES + life->ending, 1);
    if (life->ending == OUTCOME_FINISHED)
        return;
    /* The worst waits are those that were given up on, though they make no latency. */
    bool has_tokens = life->last_token_ns != UNKNOWN;
    if (has_tokens || lifecycle_has_start(life))
        tell_wait(request, process, has_tokens ? LATENCY_ITL : LATENCY_TTFT,
                  (struct wait){ life->finished_ns,
                                 life->finished_ns -
                                     (has_tokens ? life->last_token_ns : life->arrived_ns),
                                 .is_cut_short = true });
}

static void settle(struct request_table *table, struct tracked_request *request)
{
    const struct lifecycle *life = &request->life;

    if (!request->settles_ns)
        return;
    request->settles_ns = 0;
    TAILQ_REMOVE(&table->unsettled, request, link);

    int64_t handed_ns = MAX(lifecycle_submitted_ns(life), lifecycle_queued_ns(life));
    tell_once(request, LATENCY_QUEUE, MAX(handed_ns, life->arrived_ns), life->scheduled_ns);
    if (tell_once(request, LATENCY_TTFT, life->arrived_ns, life->first_token_ns))
        tell_ledger(request, LEDGER_TTFT, life->first_token_ns);
    if (life->ending == OUTCOME_FINISHED) {
        tell_once(request, LATENCY_E2E, life->arrived_ns, life->finished_ns);
        tell_decoding(request);
    }
    if (lifecycle_is_finished(life) && !request->is_outcome_told)
        tell_outcome(request);
}

static void unsettle(struct request_table *table, struct tracked_request *request, int64_t now_ns)
{
    if (request->settles_ns)
        TAILQ_REMOVE(&table->unsettled, request, link);
    request->settles_ns = now_ns + SETTLING_NS;
    TAILQ_INSERT_TAIL(&table->unsettled, request, link);
}

void request_table_settle(struct request_table *table, int64_t now_ns)
{
    struct tracked_request *request;

    while ((request = TAILQ_FIRST(&table->unsettled)) && request->settles_ns <= now_ns)
        settle(table, request);
}

/* Being named in batches is not enough: a program may report those alone. */
static bool is_unfinished(const struct tracked_request *request)
{
    const struct lifecycle *life = &request->life;

    return request->process && !lifecycle_is_finished(life) &&
           (life->arrived_ns != UNKNOWN || life->counted_tokens);
}

static bool is_in_flight(const struct tracked_request *request)
{
    return !request->written_off_ns && is_unfinished(request);
}

static void count_in_flight(struct tracked_request *request, bool counts)
{
    if (counts == request->is_counted)
        return;

    unsigned *in_flight = &request->process->instance->watched.in_flight;
    *in_flight = counts ? *in_flight + 1 : *in_flight - 1;
    request->is_counted = counts;
    request->load = request->load ?: *in_flight;
}

static bool is_better_lost(const struct tracked_request *a, const struct tracked_request *b)
{
    return is_in_flight(a) != is_in_flight(b) ? is_in_flight(b) : a->seen_ns < b->seen_ns;
}

/* Begins a request in the place of another. */
static struct tracked_request *begin_request(struct tracked_process *process, size_t slot,
                                             uint64_t key, int64_t time_ns, int64_t since_ns)
{
    struct request_table *table = process->tracker->requests;
    struct tracked_request *request = &table->slots[slot];

    settle(table, request);
    count_in_flight(request, false);
    table->keys[slot] = key;
    *request =
        (struct tracked_request){ process, time_ns, .life = lifecycle_begin(time_ns, since_ns) };
    process->has_requests = true;
    return request;
}

static size_t choose_victim(const struct request_table *table, size_t set)
{
    size_t victim = set;

    for (size_t slot = set + 1; slot < set + WAYS; slot++)
        if (is_better_lost(&table->slots[slot], &table->slots[victim]))
            victim = slot;
    return victim;
}

/* NULL for a late event of an earlier request with this id. */
static struct tracked_request *find_request(struct tracked_process *process,
                                            const struct request_ref *ref, enum life_stage stage)
{
    struct request_table *table = process->tracker->requests;
    uint64_t key = hash_bytes(process->instance_key, ref->id, ref->id_size) ?: 1;
    size_t set = key % (REQUESTS / WAYS) * WAYS, slot = set;

    while (slot < set + WAYS && table->keys[slot] != key)
        slot++;
    if (slot == set + WAYS)
        return begin_request(process, choose_victim(table, set), key, ref->time_ns, UNKNOWN);

    struct tracked_request *request = &table->slots[slot];
    if (lifecycle_restarts(&request->life, stage, ref->time_ns))
        return begin_request(process, slot, key, ref->time_ns, request->life.finished_ns);
    request->seen_ns = ref->time_ns;
    request->written_off_ns = 0;
    return ref->time_ns < request->life.since_ns ? NULL : request;
}

static void tell_change(struct traffic *traffic, enum served what, int64_t *told, int64_t now)
{
    traffic_count(traffic, what, now - *told);
    *told = now;
}

void request_table_update(struct tracked_process *process, const struct record *record,
                          struct request_ref *ref, int64_t now_ns)
{
    struct traffic *traffic = &process->instance->traffic;
    struct request_update update;
    struct tracked_request *request = decode_update(record, ref, &update) == FATE_STORED
                                          ? find_request(process, ref, life_stage_of(update.event))
                                          : NULL;

    if (!request)
        return;

    struct lifecycle *life = &request->life;
    process->announces_scheduling |= update.event == REQUEST_SCHEDULED;
    traffic_count(traffic, SERVED_PREEMPTIONS, update.event == REQUEST_PREEMPTED);
    traffic_count(traffic, SERVED_ENDED,
                  update.event == REQUEST_FINISHED && !lifecycle_is_finished(life));
    lifecycle_update(life, ref, &update);
    live_account_update(&request->account, &update, ref->time_ns);
    if (update.event == REQUEST_SCHEDULED)
        request->dp_rank = process->member.dp_rank;
    count_in_flight(request, is_in_flight(request));
    tell_change(traffic, SERVED_INPUT_TOKENS, &request->told_input_tokens,
                MAX(life->input_tokens, 0));
    tell_change(traffic, SERVED_OUTPUT_TOKENS, &request->told_output_tokens,
                lifecycle_output_tokens(life));
    unsettle(process->tracker->requests, request, now_ns);
}

static void track_output(struct tracked_process *process, const struct request_ref *ref,
                         uint32_t tokens, int64_t now_ns)
{
    struct traffic *traffic = &process->instance->traffic;
    struct tracked_request *request = find_request(process, ref, LIFE_LATER);

    if (!request) {
        traffic_count(traffic, SERVED_OUTPUT_TOKENS, tokens);
        return;
    }

    int64_t previous_ns = request->life.last_token_ns;
    int64_t time_ns = lifecycle_add_tokens(&request->life, ref, tokens);
    count_in_flight(request, is_in_flight(request));
    tell_change(traffic, SERVED_OUTPUT_TOKENS, &request->told_output_tokens,
                lifecycle_output_tokens(&request->life));
    if (time_ns != UNKNOWN && request->account.is_recomputing)
        live_account_resume(&request->account, previous_ns == UNKNOWN ? LEDGER_TTFT : LEDGER_DECODE,
                            time_ns);
    if (time_ns != UNKNOWN && previous_ns != UNKNOWN)
        tell_latency(request, process, LATENCY_ITL, previous_ns, time_ns);
    else if (time_ns != UNKNOWN)
        unsettle(process->tracker->requests, request, now_ns);
}

void request_table_add_tokens(struct tracked_process *process, const struct record *record,
                              struct request_ref *ref, int64_t now_ns)
{
    struct cursor rest = cursor_after(record, sizeof(struct record_tokens));
    const struct record_output *output;

    for (uint32_t i = 0; i < record->argument && (output = take_output(&rest, ref)); i++)
        track_output(process, ref, output->tokens, now_ns);
}

bool request_table_join_batch(struct tracked_process *process, const struct request_ref *ref,
                              const struct record_member *member, bool has_earlier, int64_t now_ns)
{
    bool is_prefill = member->is_prefill;

    if (!ref->id_size)
        return has_earlier || !is_prefill;
    /* A decode step can only tell that it was scheduled, so spare the search if the engine does. */
    if (has_earlier && !is_prefill && process->announces_scheduling)
        return true;

    struct tracked_request *request =
        find_request(process, ref, is_prefill ? LIFE_PREFILL : LIFE_LATER);
    if (!request)
        return has_earlier;
    if (request->life.scheduled_ns == UNKNOWN)
        unsettle(process->tracker->requests, request, now_ns);
    lifecycle_join_batch(&request->life, ref);
    request->dp_rank = process->member.dp_rank;
    if (is_prefill)
        live_account_add_chunk(&request->account, member->tokens);
    count_in_flight(request, is_in_flight(request));
    has_earlier |= request->was_in_batch || request->life.last_token_ns != UNKNOWN;
    request->was_in_batch = true;
    return has_earlier;
}

void request_table_forget(struct request_table *table, const struct tracked_process *process)
{
    for (size_t slot = 0; slot < REQUESTS; slot++) {
        if (!table->keys[slot] || table->slots[slot].process != process)
            continue;
        settle(table, &table->slots[slot]);
        count_in_flight(&table->slots[slot], false);
        table->keys[slot] = 0;
        table->slots[slot] = (struct tracked_request){ 0 };
    }
}

unsigned request_table_write_off(struct request_table *table,
                                 const struct tracked_instance *instance, int64_t before_ns,
                                 int64_t began_ns, const struct tracked_process **reporter)
{
    unsigned count = 0;

    for (size_t slot = 0; slot < REQUESTS; slot++) {
        struct tracked_request *request = &table->slots[slot];

        if (!table->keys[slot] || !is_unfinished(request) ||
            (request->written_off_ns ?: began_ns) != began_ns ||
            request->process->instance != instance || request->seen_ns >= before_ns)
            continue;
        count++;
        request->written_off_ns = began_ns;
        count_in_flight(request, false);
        *reporter = request->process;
    }
    return count;
}
