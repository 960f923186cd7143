/*
 * The API server held requests up, on their way in or out. Clients then wait for longer than the
 * session's figures say: those begin once the server has taken a request, and end in the scheduler.
 */
#include "analysis/diagnosis/rule.h"
#include "analysis/diagnosis/stack_evidence.h"

/* Of a request's time in the server: a shorter pause ends no busy period. */
#define PAUSE_SHARE 0.2
#define PERIOD_REQUESTS_MAX 64

static double span_ms(const struct engine_process *process, enum activity activity)
{
    double sum = 0;

    SPOOL_FOREACH (span, &process->spans[activity])
        sum += elapsed_ms(span->start_ns, span->end_ns);
    return process->spans[activity].count ? sum : NAN;
}

/* The mean over the stretch's arrivals; NAN if it was not sampled. */
static double front_cpu_pct(const struct evaluation *evaluation, const struct engine_process *front)
{
    struct gauge_cursor cursor = gauges_cursor(evaluation->deployment->gauges, "process.cpu_pct",
                                               front->node, COUNT_UNKNOWN, front->pid);
    struct tally cpu = { 0 };

    TIMELINES_FOREACH (timeline, evaluation)
        tally_add(&cpu, gauge_rate(&cursor, timeline->life.start_ns));
    return tally_mean(&cpu);
}

/* Requests that the server took one upon another. */
struct busy_period {
    struct time_range time;
    double requests, seen_ms;
    double squares_ms2; /* of the time that each added to it */
};

/*
 * A server that does one thing at a time leaves requests in their sockets. With random arrivals,
 * each of a busy period's n requests spends (Q(n) + 1) / 2 service times there and in the server,
 * where Q is Ramanujan's function. Where a few take far longer than the rest, more goes into
 * waiting out the one that was in hand. Work that overlaps and takes no CPU holds nobody up.
 */
static double unseen_ms(const struct busy_period *period, double cpu_pct)
{
    double length_ms = elapsed_ms(period->time.start_ns, period->time.end_ns);
    double n = fmin(period->requests, PERIOD_REQUESTS_MAX), q = 0;

    if (n < 2 || (!(cpu_pct >= 50) && period->seen_ms > length_ms))
        return 0;
    for (double k = 1, term = 1; k <= n; term *= 1 - k++ / n)
        q += term;

    double alike_ms = length_ms * (q + 1) / 2;
    double in_hand_ms = (period->requests - 1) * ratio(period->squares_ms2, 2 * length_ms);
    return fmax(fmax(alike_ms, length_ms + in_hand_ms) - period->seen_ms, 0);
}

static double wait_in_sockets_ms(const struct evaluation *evaluation, double cpu_pct)
{
    struct busy_period period = { 0 };
    int64_t busy_until_ns = -TIME_MAX;
    double sum_ms = 0;

    TIMELINES_FOREACH (timeline, evaluation) {
        int64_t start_ns = timeline->life.start_ns, end_ns = timeline->handed_ns;

        if (start_ns > busy_until_ns) {
            sum_ms += unseen_ms(&period, cpu_pct);
            period = (struct busy_period){ { start_ns, start_ns } };
        }
        period.squares_ms2 += pow(fmax(elapsed_ms(period.time.end_ns, end_ns), 0), 2);
        period.time.end_ns = MAX(period.time.end_ns, end_ns);
        period.requests++;
        period.seen_ms += elapsed_ms(start_ns, end_ns);
        busy_until_ns = MAX(busy_until_ns, end_ns + part_of(end_ns - start_ns, PAUSE_SHARE));
    }
    return sum_ms + unseen_ms(&period, cpu_pct);
}

/* Replicas share their API servers, so each is charged the mean for its own requests. */
static struct cost cost_of_delivery(const struct evaluation *evaluation)
{
    struct cost cost = { 0 };

    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        const time_ranges *all = &(*process)->spans[ACTIVITY_DELIVER];
        struct range range = evaluation->stretch->range;
        struct spool_cursor lags = spool_open(all);

        lags.index = spool_count_before(all, lag, lag->start_ns < range.from_ns);
        for (const struct time_range *lag;
             (lag = spool_next(&lags)) && lag->start_ns < range.to_ns;) {
            cost_charge(&cost, elapsed_ms(lag->start_ns, lag->end_ns), 0);
            cost_extend(&cost, lag->start_ns, lag->end_ns);
        }
    }

    double requests = fmin((double)cost.requests, evaluation->stretch->entries.requests);
    cost.running_ms = requests > 0 ? requests * cost_mean_ms(&cost) : 0;
    cost.requests = (int64_t)requests;
    return cost;
}

struct front {
    const struct engine_process *process;
    double cpu_pct;
};

static struct front busiest_front(const struct evaluation *evaluation)
{
    static const struct engine_process unknown = { .pid = COUNT_UNKNOWN };
    struct front busiest = { &unknown, NAN };

    VECTOR_FOREACH (process, &evaluation->replica->processes) {
        double own_pct = (*process)->is_front ? front_cpu_pct(evaluation, *process) : NAN;

        if ((*process)->is_front && (own_pct > busiest.cpu_pct || isnan(busiest.cpu_pct)))
            busiest = (struct front){ *process, own_pct };
    }
    return busiest;
}

static void report_front(struct evaluation *evaluation, struct cost intake, struct cost delivery)
{
    struct front front = busiest_front(evaluation);
    bool is_intake_slow = evaluation_is_large(evaluation, &intake);
    double share = evaluation_ttft_share(evaluation, &intake);
    double sockets_ms = is_intake_slow ? wait_in_sockets_ms(evaluation, front.cpu_pct) : 0;
    double mean_sockets_ms = ratio(sockets_ms, (double)intake.requests);
    struct cost cost = intake;
    const struct evidence *evidence = EVIDENCE(
        { "pid", count_or_nan(front.process->pid) }, NODE_EVIDENCE(front.process->node_name),
        { "cpu_pct", front.cpu_pct }, { "ttft_share", share },
        { "mean_tokenize_ms", cost_mean_ms(&intake) }, { "mean_socket_ms", mean_sockets_ms },
        { "mean_delivery_ms", cost_mean_ms(&delivery) },
        { "detokenize_ms", span_ms(front.process, ACTIVITY_DETOKENIZE) });

    cost.queue_ms += sockets_ms;
    cost_merge(&cost, delivery);
    if (is_intake_slow && cost_ms(&intake) + sockets_ms >= cost_ms(&delivery)) {
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "Requests spent a mean of %.0f ms in the API server before they reached the engine, "
               "%.0f %% of TTFT.",
               cost_mean_ms(&intake), 100 * share);
        if (sockets_ms > PAUSE_SHARE * cost_ms(&intake))
            report_more(evaluation, NULL,
                        "They probably waited about %.0f ms more for it to take them, which only "
                        "the client sees.",
                        mean_sockets_ms);
    } else {
        report(
            evaluation, SEVERITY_WARNING, cost, evidence,
            "Last tokens reached the API server a mean of %.0f ms after the engine had made them, "
            "which only the client sees: detokenizing does not keep up.",
            cost_mean_ms(&delivery));
    }
    if (front.process->is_front)
        report_front_functions(evaluation, front.process, cost.start_ns, cost.end_ns);
}

static const char *check_frontend(struct evaluation *evaluation)
{
    struct cost intake = evaluation_entry(evaluation), delivery = cost_of_delivery(evaluation);

    if (intake.requests + delivery.requests == 0)
        return "the engine did not report when requests left its front end";
    if (evaluation_is_large(evaluation, &intake) || evaluation_is_large(evaluation, &delivery))
        report_front(evaluation, intake, delivery);
    return CHECKED;
}

const struct rule front_rules[] = {
    { "frontend_bound", check_frontend, NEEDS_REQUESTS, "process.cpu_pct", .bar = BAR_OVERHEAD,
      .cause = CAUSE_FRONTEND,
      .remedies =
          REMEDIES({ VLLM, "Raise --api-server-count" },
                   { SGLANG, "Raise --tokenizer-worker-num", NULL, "tokenizer_worker_num" },
                   { SGLANG, "Raise --stream-interval", NULL, "stream_interval" },
                   { MINDIE, "Raise tokenizerProcessNumber", NULL, "tokenizerProcessNumber" },
                   { ANY_ENGINE, "Spread tokenizing over more processes" }) },
    { 0 },
};
