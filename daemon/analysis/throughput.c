#include "analysis/throughput.h"

#include <sys/param.h>

static bool crosses_edge(const struct throughput *throughput, enum crossing crossing)
{
    return crossing == CROSSES_WINDOW ||
           (crossing == CROSSES_MARK && throughput->scope.phase != SCOPE_ANY);
}

/* Work that crosses an edge belongs to the phase in which it was done, wherever it arrived. */
static struct scope any_phase(struct scope scope)
{
    scope.phase = SCOPE_ANY;
    return scope;
}

static bool part_holds(const struct throughput *throughput, int64_t time_ns)
{
    return time_ns >= throughput->part.from_ns && time_ns < throughput->part.to_ns;
}

static void extend_span(struct range *span, int64_t from_ns, int64_t to_ns)
{
    span->from_ns = MIN(time_or(span->from_ns, INT64_MAX), from_ns);
    span->to_ns = MAX(span->to_ns, to_ns);
}

static void add_whole(struct work *work, const struct request *request)
{
    work->requests += request->is_completed;
    if (request->is_completed || request->output_tokens > 0)
        work->input_tokens += count_or_zero(request->input_tokens);
    work->output_tokens += count_or_zero(request->output_tokens);
}

/* One that only waited says nothing of the engine's speed. */
static bool was_served(const struct request *request)
{
    return request->is_completed || request->output_tokens > 0 || request->prefilled_tokens > 0;
}

/* When it was in the engine, as far as the session could see. */
static struct range time_in_flight(const struct workload *workload, const struct request *request)
{
    struct instance instance = { .left_ns = workload->duration_ns };
    int64_t active_ns = MAX(request->start_ns, MAX(request->scheduled_ns, request->last_token_ns));

    if (request->instance >= 0)
        instance = workload->instances.items[request->instance];

    /* Only a decode leg that lost its prefill leg has a scheduling but no arrival. */
    bool is_older = request->arrived_ns == TIME_UNKNOWN && request->scheduled_ns == TIME_UNKNOWN;
    /* If the engine went on without it, its finish may simply never have been reported. */
    bool was_left_behind = active_ns < instance.last_token_ns;

    return (struct range){
        is_older ? MIN(instance.joined_ns, request->start_ns) : request->start_ns,
        time_or(request->finished_ns,
                was_left_behind ? active_ns : MAX(active_ns, instance.left_ns)),
    };
}

/*
 * As in vLLM's counter, a prompt counts when it gives its first token. Where the session does not
 * have that moment, the chunks that it has count.
 */
static int64_t input_tokens_in_part(const struct throughput *throughput,
                                    const struct request *request)
{
    if (request->first_token_ns == TIME_UNKNOWN && request->prefilled_tokens > 0)
        return part_holds(throughput, MAX(MAX(request->start_ns, request->scheduled_ns), 0))
                   ? request->prefilled_tokens + count_or_zero(request->cached_tokens)
                   : 0;

    bool is_embedding = request->is_completed && !request_has_tokens(request);
    return part_holds(throughput, is_embedding ? request->finished_ns : request->first_token_ns)
               ? count_or_zero(request->input_tokens)
               : 0;
}

static void add_crossing(struct throughput *throughput, const struct workload *workload,
                         const struct request *request)
{
    struct range flight = time_in_flight(workload, request), part = throughput->part;
    struct work *work = &throughput->work;

    if (!was_served(request) || flight.to_ns < part.from_ns || flight.from_ns >= part.to_ns)
        return;
    throughput->is_live = true;
    extend_span(&throughput->span, MAX(flight.from_ns, part.from_ns),
                MIN(flight.to_ns, MIN(part.to_ns, workload->duration_ns)));
    work->input_tokens += input_tokens_in_part(throughput, request);
    if (!part_holds(throughput, request->finished_ns))
        return;
    work->requests += request->is_completed;
    if (!request_has_tokens(request)) /* the engine told only how many there were */
        work->output_tokens += count_or_zero(request->output_tokens);
}

/* The moment of a mark is the next phase's, but that of the window's end has no next. */
static struct range part_of(const struct workload *workload, struct scope scope)
{
    struct range part = { 0, workload->duration_ns + 1 };

    if (scope.phase != SCOPE_ANY)
        part.from_ns = workload->phases.items[scope.phase].start_ns;
    if (scope.phase != SCOPE_ANY && (size_t)scope.phase + 1 < workload->phases.count)
        part.to_ns = workload->phases.items[scope.phase].end_ns;
    return part;
}

struct throughput throughput_count(const struct workload *workload, struct scope scope)
{
    struct throughput throughput = { scope,
                                     part_of(workload, scope),
                                     { TIME_UNKNOWN, TIME_UNKNOWN } };
    struct scope served_by = any_phase(scope);
    struct work given_up = { 0 };

    SPOOL_FOREACH (request, &workload->requests) {
        if (crosses_edge(&throughput, request->crossing)) {
            if (scope_holds(served_by, request))
                add_crossing(&throughput, workload, request);
        } else if (scope_holds(scope, request)) {
            extend_span(&throughput.span, request->start_ns, request->finished_ns);
            add_whole(request->is_completed ? &throughput.work : &given_up, request);
        }
    }
    if (throughput.is_live) {
        throughput.work.input_tokens += given_up.input_tokens;
        throughput.work.output_tokens += given_up.output_tokens;
    }
    return throughput;
}

void throughput_add_run(struct throughput *throughput, const struct token_run *run)
{
    struct scope served_by = any_phase(throughput->scope);

    if (crosses_edge(throughput, run->crossing) && scope_holds(served_by, run) &&
        part_holds(throughput, run->time_ns))
        throughput->work.output_tokens += (int64_t)run->tokens;
}

static void visit_run(void *throughput, const struct token_run *run)
{
    throughput_add_run(throughput, run);
}

int throughput_measure(struct throughput *ret, struct session *session,
                       const struct workload *workload, struct scope scope, struct error *error)
{
    *ret = throughput_count(workload, scope);
    return ret->is_live ? tokens_visit(session, workload, visit_run, ret, error) : 0;
}
