#include "analysis/plan/load.h"

#include <sys/param.h>

#define TOKENS_MAX (1 << 22)
#define STEADY_GAPS_MIN 30
#define SAMPLE_RUN 100 /* calls are sampled in runs of so many, which keeps their bursts */

typedef SPOOL(int64_t) times;

bool call_of_request(struct call *ret, const struct request *request)
{
    bool has_start = request->arrived_ns != TIME_UNKNOWN && request->scheduled_ns != TIME_UNKNOWN;
    int32_t input = (int32_t)clamp(request->input_tokens, 1, TOKENS_MAX);
    int64_t sent_ns = time_or(request->submitted_ns, request->arrived_ns);

    *ret = (struct call){
        .arrived_ns = request->start_ns,
        .frontend_ns = has_start ? MAX(sent_ns - request->arrived_ns, 0) : 0,
        .input_tokens = input,
        .cached_tokens =
            has_start ? (int32_t)clamp(request->cached_tokens, 0, input - 1) : input - 1,
        .output_tokens = (int32_t)clamp(request->output_tokens, 1, TOKENS_MAX),
        .has_start = has_start && request->first_token_ns != TIME_UNKNOWN,
        .has_end = request->outcome == OUTCOME_FINISHED,
    };
    return request->scheduled_ns != TIME_UNKNOWN || request_has_tokens(request);
}

static int by_arrival(const void *a, const void *b)
{
    return ORDER(((const struct call *)a)->arrived_ns, ((const struct call *)b)->arrived_ns);
}

static int by_time(const void *a, const void *b)
{
    return ORDER(*(const int64_t *)a, *(const int64_t *)b);
}

static bool read_calls(struct load *load, times *finishes, const struct workload *workload,
                       const struct throughput *part)
{
    struct scope any_phase = { part->scope.instance, SCOPE_ANY };

    SPOOL_FOREACH (request, &workload->requests) {
        bool is_left_over = request->phase < part->scope.phase && scope_holds(any_phase, request) &&
                            request->last_token_ns > part->part.from_ns;
        struct call call;

        if (!(is_left_over || scope_holds(part->scope, request)) ||
            !call_of_request(&call, request))
            continue;
        call.has_start &= !is_left_over;
        call.has_end &= !is_left_over;
        if (!spool_push(&load->calls, call) ||
            !spool_push(finishes,
                        MAX(time_or(request->finished_ns, TIME_MAX), call.arrived_ns + 1)))
            return false;
        load->longest_prompt = MAX(load->longest_prompt, call.input_tokens - call.cached_tokens);
        load->longest_sequence =
            MAX(load->longest_sequence, call.input_tokens + call.output_tokens);
    }
    return spool_sort(&load->calls, by_arrival) && spool_sort(finishes, by_time);
}

static int32_t most_in_flight(const struct load *load, const times *finishes)
{
    struct spool_cursor ended = spool_open(finishes);
    size_t begun = 0, most = 0;

    SPOOL_FOREACH (call, &load->calls) {
        spool_skip(&ended, int64_t, time_ns, *time_ns <= call->arrived_ns);
        begun++;
        most = MAX(most, begun - ended.index);
    }
    return (int32_t)MIN(most, INT32_MAX);
}

/* Gives each call its pause: that after an answer if there are `clients`, or else its gap. */
static bool with_pauses(struct load *ret, const struct load *load, const times *finishes,
                        int32_t clients)
{
    struct spool_cursor ended = spool_open(finishes);
    int64_t previous_ns = TIME_UNKNOWN;

    SPOOL_FOREACH (recorded, &load->calls) {
        struct call call = *recorded;
        const int64_t *answer_ns =
            clients && ret->calls.count >= (size_t)clients ? spool_next(&ended) : NULL;

        call.pause_ns =
            call.arrived_ns - (answer_ns ? *answer_ns : time_or(previous_ns, call.arrived_ns));
        previous_ns = call.arrived_ns;
        if (!spool_push(&ret->calls, call))
            return false;
    }
    return true;
}

/* The mean absolute deviation of the pauses, past the first `skipped`. */
static double scatter_of_pauses(const struct load *load, size_t skipped)
{
    __auto_type calls = load->calls;
    struct tally pauses = { 0 }, deviations = { 0 };

    spool_narrow(&calls, skipped, load->calls.count);
    SPOOL_FOREACH (call, &calls)
        tally_add(&pauses, (double)call->pause_ns);
    SPOOL_FOREACH (call, &calls)
        tally_add(&deviations, fabs((double)call->pause_ns - tally_mean(&pauses)));
    return tally_mean(&deviations);
}

/*
 * With N clients, the arrival after the first N follows the first answer, and so on. At a rate, the
 * number in flight wanders by about its square root, and those pauses scatter by as many gaps.
 * Clients are believed in if the pauses scatter far less.
 */
static bool find_clients(struct load *load, const times *finishes)
{
    CLEANUP(load_clear) struct load by_rate = { 0 }, by_clients = { 0 };
    int32_t clients = most_in_flight(load, finishes);

    if (!with_pauses(&by_rate, load, finishes, 0) ||
        !with_pauses(&by_clients, load, finishes, clients))
        return false;

    bool is_fixed = load->calls.count >= 2 * (size_t)clients &&
                    scatter_of_pauses(&by_clients, clients) <
                        fmax(sqrt(clients), 2) / 3 * scatter_of_pauses(&by_rate, clients);
    struct load *chosen = is_fixed ? &by_clients : &by_rate;
    __auto_type unpaused = load->calls;

    load->clients = is_fixed ? clients : 0;
    load->calls = chosen->calls;
    chosen->calls = unpaused;
    return true;
}

static bool take_sample(struct load *load, const struct throughput *part)
{
    size_t stride = 1 + (load->calls.count - 1) / LOAD_SAMPLE_MAX, index = 0;
    struct tally gaps = { 0 };

    SPOOL_FOREACH (call, &load->calls)
        if (index++ / SAMPLE_RUN % stride == 0 && call->has_end) {
            if (!vector_push(&load->sample, *call))
                return false;
            tally_add(&gaps, (double)call->pause_ns);
        }

    /* Requests that were all sent at once say nothing of how they would come at a rate. */
    load->is_steady =
        !load->clients && gaps.count >= STEADY_GAPS_MIN && gaps.sum > 0 &&
        2 * gaps.sum * (double)stride > (double)(part->span.to_ns - part->span.from_ns);
    return true;
}

/*
 * A load test's clients begin at once, and meet in the front end. That is noted apart, and the
 * sample's first calls get the times of later ones. A session without such an opening says only
 * that the front end would at worst take the clients in one by one.
 */
static void separate_opening(struct load *load)
{
    struct call *calls = load->sample.items;
    size_t count = load->is_live ? 0 : MIN((size_t)load->clients, load->sample.count / 2);
    struct tally gaps = { 0 }, opening = { 0 }, all = { 0 };

    for (size_t i = 0; i < count; i++) {
        tally_add(&gaps, i ? (double)calls[i].pause_ns : NAN);
        tally_add(&opening, (double)calls[i].frontend_ns);
        calls[i].pause_ns = calls[count + i].pause_ns;
        calls[i].frontend_ns = calls[count + i].frontend_ns;
    }
    VECTOR_FOREACH (call, &load->sample)
        tally_add(&all, (double)call->frontend_ns);
    load->has_opening = count > 1;
    load->opening_gap_ns = (int64_t)fmax(tally_mean(load->has_opening ? &gaps : &all), 0);
    load->opening_frontend_ns = (int64_t)fmax(tally_mean(load->has_opening ? &opening : &all), 0);
}

bool load_read(struct load *load, const struct workload *workload, const struct throughput *part)
{
    AUTO_SPOOL times finishes = { 0 };

    load->is_live = part->is_live;
    load->from_ns = part->span.from_ns;
    if (!read_calls(load, &finishes, workload, part))
        return false;
    if (load->calls.count && !(find_clients(load, &finishes) && take_sample(load, part)))
        return false;
    separate_opening(load);
    return true;
}

void load_clear(struct load *load)
{
    spool_clear(&load->calls);
    vector_clear(&load->sample);
}
