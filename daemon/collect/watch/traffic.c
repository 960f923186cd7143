#include "collect/watch/traffic.h"

#include <math.h>
#include <sys/param.h>

#include "base/json.h"
#include "collect/watch/flights.h"
#include "collect/watch/spread.h"
#include "proto/clock.h"
#include "session/record/cursor.h"
#include "session/record/decode.h"

#define SLOTS (TRAFFIC_PERIOD_S + 1) /* the latest is still filling */

struct slot {
    int64_t second;
    uint64_t ended, tokens, steps, members;
    double waiting, kv_usage; /* the most at any step, or NAN */
    struct spread ttft, itl;
};

/* One instance. */
struct tally {
    struct tally *next;
    uint64_t instance;
    uint64_t serial; /* names its flights, so that none is taken over from an earlier window */
    unsigned feeds;
    int64_t since_ns;
    struct slot slots[SLOTS];
};

/* Where one segment's events are counted. */
struct counting {
    const struct feed *feed;
    struct slot *slot;
    struct model_totals *totals;
};

static struct tally *find_tally(const struct feed *feed)
{
    struct tally *tally = feed->traffic->tallies;

    while (tally && tally->instance != feed->instance)
        tally = tally->next;
    return tally;
}

static struct tally *open_tally(const struct feed *feed)
{
    struct traffic *traffic = feed->traffic;
    AUTO_FREE struct tally *tally = calloc(1, sizeof(*tally));

    if (tally && !traffic->flights)
        traffic->flights = calloc(1, sizeof(*traffic->flights));
    if (!tally || !traffic->flights)
        return NULL;
    tally->next = traffic->tallies;
    tally->instance = feed->instance;
    tally->serial = ++traffic->tallies_opened * UINT64_C(0x9e3779b97f4a7c15);
    tally->since_ns = feed->since_ns;
    return traffic->tallies = TAKE(tally);
}

void feed_end(struct feed *feed)
{
    struct tally *tally = TAKE(feed->tally), **link;

    if (!tally)
        return;
    if (--tally->feeds > 0) {
        flights_forget(feed->traffic->flights, feed);
        return;
    }
    for (link = &feed->traffic->tallies; *link != tally;)
        link = &(*link)->next;
    *link = tally->next;
    free(tally);
    if (!feed->traffic->tallies)
        free(TAKE(feed->traffic->flights));
}

/* NULL without memory. */
static struct slot *current_slot(struct feed *feed, int64_t now_ns)
{
    int64_t second = now_ns / NS_PER_S;

    if (feed->tally && feed->tally->instance != feed->instance)
        feed_end(feed);
    if (!feed->tally) {
        feed->tally = find_tally(feed) ?: open_tally(feed);
        if (!feed->tally)
            return NULL;
        feed->tally->feeds++;
    }

    struct slot *slot = &feed->tally->slots[second % SLOTS];
    if (slot->second != second)
        *slot = (struct slot){ second, .waiting = NAN, .kv_usage = NAN };
    return slot;
}

static struct flight *flight_of(const struct counting *in, const struct mention *mention)
{
    return flights_find(in->feed->traffic->flights, in->feed->tally->serial, in->feed, mention);
}

/* Rings are drained in turn, so a wait is counted when its second end is seen, whichever it is. */
static void count_wait(const struct counting *in, enum latency latency, int64_t from_ns,
                       int64_t to_ns)
{
    if (from_ns == UNKNOWN || to_ns == UNKNOWN)
        return;
    histogram_add(&in->totals->latencies[latency], to_ns - from_ns);
    if (latency == LATENCY_TTFT || latency == LATENCY_ITL)
        spread_add(latency == LATENCY_TTFT ? &in->slot->ttft : &in->slot->itl, to_ns - from_ns);
}

static void count_arrival(const struct counting *in, struct flight *flight, int64_t time_ns)
{
    if (flight->finished_ns != UNKNOWN && time_ns >= flight->finished_ns) /* an id used again */
        flight_restart(flight, in->feed);
    if (flight->arrived_ns == UNKNOWN) {
        if (flight->queued_ns == UNKNOWN)
            count_wait(in, LATENCY_QUEUE, time_ns, flight->scheduled_ns);
        count_wait(in, LATENCY_TTFT, time_ns, flight->first_token_ns);
        count_wait(in, LATENCY_E2E, time_ns, flight->is_given_up ? UNKNOWN : flight->finished_ns);
    }
    if (flight->arrived_ns == UNKNOWN || time_ns < flight->arrived_ns)
        flight->arrived_ns = time_ns;
}

static void count_queueing(struct flight *flight, int64_t time_ns)
{
    if (flight->scheduled_ns == UNKNOWN && flight->queued_ns == UNKNOWN)
        flight->queued_ns = time_ns;
}

static void count_scheduling(const struct counting *in, struct flight *flight, int64_t time_ns)
{
    if (flight->scheduled_ns != UNKNOWN)
        return;
    flight->scheduled_ns = time_ns;
    count_wait(in, LATENCY_QUEUE,
               flight->queued_ns == UNKNOWN ? flight->arrived_ns : flight->queued_ns, time_ns);
}

static enum ending ending_of(const char *reason, size_t size)
{
    if (reason && size == strlen("abort") && memcmp(reason, "abort", size) == 0)
        return ENDING_ABORTED;
    if (reason && size == strlen("error") && memcmp(reason, "error", size) == 0)
        return ENDING_FAILED;
    return ENDING_FINISHED;
}

static void count_finish(const struct counting *in, struct flight *flight, enum ending ending,
                         int64_t time_ns)
{
    if (flight->finished_ns == UNKNOWN) { /* several processes may say so */
        flight->is_given_up = ending != ENDING_FINISHED;
        in->slot->ended++;
        in->totals->endings[ending]++;
        count_wait(in, LATENCY_E2E, flight->arrived_ns, flight->is_given_up ? UNKNOWN : time_ns);
    }
    flight->finished_ns = time_ns;
}

static void count_request(const struct counting *in, const struct record_request *request,
                          struct mention *mention)
{
    struct cursor rest = cursor_after(&request->header, sizeof(*request));
    uint32_t event = request->header.argument;

    mention->id_size = request->id_size;
    mention->id = take(&rest, mention->id_size);
    if (!mention->id)
        return;

    struct flight *flight = flight_of(in, mention);
    if (event == REQUEST_ARRIVED)
        count_arrival(in, flight, mention->time_ns);
    else if (event == REQUEST_QUEUED)
        count_queueing(flight, mention->time_ns);
    else if (event == REQUEST_SCHEDULED)
        count_scheduling(in, flight, mention->time_ns);
    else if (event == REQUEST_FINISHED)
        count_finish(in, flight, ending_of(take(&rest, request->reason_size), request->reason_size),
                     mention->time_ns);
    in->totals->preemptions += event == REQUEST_PREEMPTED;
    if (!flight->input_tokens && request->input_tokens != RECORD_UNKNOWN)
        in->totals->input_tokens += flight->input_tokens = request->input_tokens;
}

static void count_tokens(const struct counting *in, const struct record *record,
                         struct mention *mention)
{
    struct cursor rest = cursor_after(record, sizeof(struct record_tokens));
    const struct record_output *output;

    for (uint32_t i = 0; i < record->argument && (output = take_output(&rest, mention)); i++) {
        if (!output->tokens)
            continue;

        struct flight *flight = flight_of(in, mention);
        if (flight->token_ns == UNKNOWN) {
            flight->first_token_ns = mention->time_ns;
            count_wait(in, LATENCY_TTFT, flight->arrived_ns, mention->time_ns);
        }
        count_wait(in, LATENCY_ITL, flight->token_ns, mention->time_ns);
        flight->token_ns = mention->time_ns;
        in->slot->tokens += output->tokens;
        in->totals->output_tokens += output->tokens;
    }
}

static void count_batch(const struct counting *in, const struct record_batch *batch,
                        struct mention *mention)
{
    struct cursor rest = cursor_after(&batch->header, sizeof(*batch));
    const struct record_member *member;
    struct slot *slot = in->slot;

    for (uint32_t i = 0; i < batch->header.argument && (member = take_member(&rest, mention)); i++)
        if (member->is_prefill && member->id_size > 0)
            count_scheduling(in, flight_of(in, mention), mention->time_ns);
    slot->steps++;
    slot->members += batch->header.argument;
    in->totals->steps++;
    in->totals->members += batch->header.argument;
    if (batch->waiting != RECORD_UNKNOWN)
        slot->waiting = fmax(slot->waiting, batch->waiting);
    if (batch->kv_usage >= 0 && batch->kv_usage <= 1)
        slot->kv_usage = fmax(slot->kv_usage, batch->kv_usage);
}

static void count(const struct counting *in, const struct record *record)
{
    const struct record_stamp *stamp = (const void *)(record + 1);
    uint64_t time_ns = stamp->time - (uint64_t)in->feed->clock_offset_ns;
    struct mention mention = { .time_ns = (int64_t)time_ns };

    if (time_ns == 0 || time_ns > INT64_MAX / 2)
        return;
    if (record_kind(record) == RECORD_REQUEST)
        count_request(in, (const struct record_request *)record, &mention);
    else if (record_kind(record) == RECORD_TOKENS)
        count_tokens(in, record, &mention);
    else if (record_kind(record) == RECORD_BATCH)
        count_batch(in, (const struct record_batch *)record, &mention);
}

void feed_segment(struct feed *feed, const struct segment *segment, int64_t now_ns)
{
    struct counting in = { feed };
    size_t offset = 0;

    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));) {
        if (!decode_is_ordered(record) || !(in.slot = in.slot ?: current_slot(feed, now_ns)))
            continue;
        in.totals =
            in.totals ?: models_find(&feed->traffic->models, feed->name ?: MODEL_UNNAMED, now_ns);
        count(&in, record);
    }
}

static void merge(struct slot *sum, const struct slot *slot)
{
    sum->ended += slot->ended;
    sum->tokens += slot->tokens;
    sum->steps += slot->steps;
    sum->members += slot->members;
    sum->waiting = fmax(sum->waiting, slot->waiting);
    sum->kv_usage = fmax(sum->kv_usage, slot->kv_usage);
    spread_merge(&sum->ttft, &slot->ttft);
    spread_merge(&sum->itl, &slot->itl);
}

static json_t *describe_spread(const struct spread *spread)
{
    return json_pack("{s:I, s:o, s:o}", "count", (json_int_t)spread_count(spread), "p50",
                     json_number_or_null(spread_percentile_ms(spread, 50)), "p99",
                     json_number_or_null(spread_percentile_ms(spread, 99)));
}

json_t *feed_describe(const struct feed *feed, int64_t now_ns)
{
    const struct tally *tally = find_tally(feed);
    int64_t oldest = now_ns / NS_PER_S - TRAFFIC_PERIOD_S;
    int64_t from_ns = MAX(oldest * NS_PER_S, tally ? tally->since_ns : feed->since_ns);
    double period_s = (double)(now_ns - from_ns) / NS_PER_S;
    struct slot sum = { .waiting = NAN, .kv_usage = NAN };

    for (int i = 0; tally && i < SLOTS; i++)
        if (tally->slots[i].second >= MAX(oldest, 1))
            merge(&sum, &tally->slots[i]);
    // clang-format off
    return json_pack("{s:f, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "period_s", period_s,
                     "requests_per_s", json_number_or_null((double)sum.ended / period_s),
                     "output_tokens_per_s", json_number_or_null((double)sum.tokens / period_s),
                     "steps_per_s", json_number_or_null((double)sum.steps / period_s),
                     "ttft_ms", describe_spread(&sum.ttft),
                     "itl_ms", describe_spread(&sum.itl),
                     "mean_batch_size", json_number_or_null((double)sum.members / (double)sum.steps),
                     "max_waiting", isnan(sum.waiting) ? json_null() : json_integer((json_int_t)sum.waiting),
                     "max_kv_usage", json_number_or_null(sum.kv_usage));
    // clang-format on
}
