#include "analysis/plan/replay.h"

#include "analysis/plan/clients.h"

#define NEVER INT64_MAX
#define WAITING_MAX \
    100000 /* further calls wait outside, which changes no time and takes no memory */
/* A replay's limit, in tokens decoded; some seconds' worth, or a tenth of one. A step adds so many.
 */
#define EFFORT_MAX (INT64_C(1) << 31)
#define HURRIED_EFFORT_MAX (1 << 24)
#define STEP_EFFORT 20
#define QUEUE_WEIGHT 4 /* of a waiting request against a running one, in vLLM's balancer */

struct replica {
    struct scheduler scheduler;
    int64_t wakes_ns; /* to schedule, or to take the oldest step's output */
    bool awaits_output;
    int64_t device_free_ns, gap_ns;
};

struct simulation {
    struct delivery delivery; /* first, so that a callback finds the rest */
    const struct service *service;
    struct random random;
    struct clients clients;
    struct step_clock clock;
    VECTOR(struct replica) replicas;
    size_t unanswered;
    struct workload served;
    struct replayed *result;
    double busy_ns;
    int64_t effort_left;
    bool is_counting, is_out_of_memory;
};

static void simulation_clear(struct simulation *simulation)
{
    VECTOR_FOREACH (replica, &simulation->replicas)
        scheduler_clear(&replica->scheduler);
    vector_clear(&simulation->replicas);
    clients_clear(&simulation->clients);
    spool_clear(&simulation->served.requests);
}

/* As the session would have it, so that its figures have the summary's definitions. */
static void on_finish(struct delivery *delivery, const struct sequence *sequence, int64_t time_ns)
{
    struct simulation *simulation = (struct simulation *)delivery;
    const struct call *call = &sequence->call;
    struct request request = {
        .arrived_ns = call->has_start ? call->arrived_ns : TIME_UNKNOWN,
        .submitted_ns = TIME_UNKNOWN,
        .queued_ns = TIME_UNKNOWN,
        .scheduled_ns = TIME_UNKNOWN,
        .first_token_ns = sequence->first_token_ns,
        .last_token_ns = time_ns,
        .finished_ns = time_ns,
        .input_tokens = call->input_tokens,
        .output_tokens = call->output_tokens,
        .outcome = call->has_end ? OUTCOME_FINISHED : OUTCOME_PARTIAL,
    };

    simulation->unanswered--;
    simulation->result->throughput.work.requests +=
        simulation->is_counting && (call->has_end || !call->has_start);
    simulation->is_out_of_memory |= !spool_push(&simulation->served.requests, request);
    clients_answer(&simulation->clients, time_ns);
}

static size_t weight_of(const struct replica *replica)
{
    return QUEUE_WEIGHT * replica->scheduler.waiting_count + replica->scheduler.running.count;
}

static void route(struct simulation *simulation, const struct call *call, int64_t time_ns)
{
    struct replica *chosen =
        &simulation->replicas.items[simulation->clients.made % simulation->replicas.count];
    struct range *span = &simulation->result->throughput.span;

    if (!chosen->scheduler.engine->model->takes_turns)
        VECTOR_FOREACH (replica, &simulation->replicas)
            chosen = weight_of(replica) < weight_of(chosen) ? replica : chosen;
    scheduler_enqueue(&chosen->scheduler, call);
    chosen->wakes_ns = chosen->wakes_ns == NEVER ? time_ns : chosen->wakes_ns;
    span->from_ns = time_or(span->from_ns, call->arrived_ns);
    simulation->unanswered++;
    clients_pop(&simulation->clients);
}

static void take_output(struct simulation *simulation, struct replica *replica)
{
    struct throughput *throughput = &simulation->result->throughput;

    scheduler_end_step(&replica->scheduler, &simulation->delivery);
    if (throughput->is_live && replica->wakes_ns < simulation->service->load.from_ns) {
        simulation->delivery = (struct delivery){ on_finish };
        throughput->span.from_ns = simulation->service->load.from_ns;
        throughput->work.requests = 0;
    } else if (simulation->is_counting) {
        throughput->span.to_ns = replica->wakes_ns;
        throughput->work.input_tokens = simulation->delivery.input_tokens;
        throughput->work.output_tokens = simulation->delivery.output_tokens;
    }
    /* Live traffic did not thin out at the window's end, as its replay is about to. */
    simulation->is_counting &= !(throughput->is_live && clients_are_done(&simulation->clients));
    replica->awaits_output = false;
    replica->wakes_ns += replica->gap_ns;
}

static void launch(struct simulation *simulation, struct replica *replica,
                   struct planned_step *step)
{
    struct step_time time = step_clock_next(&simulation->clock, step->shape);
    struct replayed *result = simulation->result;
    double ns = (double)time.ns;

    step->end_ns = replica->device_free_ns =
        time_clamp(MAX(replica->device_free_ns, replica->wakes_ns) + time.ns);
    replica->gap_ns = time.gap_ns;
    simulation->busy_ns += ns;
    simulation->effort_left -= (int64_t)step->members.count + STEP_EFFORT;
    result->held[replica->scheduler.held_by] += ns;
    result->unseen += time.is_unseen ? ns : 0;
    result->without_graph += time.lacks_graph ? ns : 0;
    result->most_decodes = fmax(result->most_decodes, (double)step->members.count - step->prefills);
    result->most_prefill_tokens =
        fmax(result->most_prefill_tokens, step->shape.measures[STEP_PREFILL_TOKENS]);
}

static void schedule(struct simulation *simulation, struct replica *replica)
{
    struct scheduler *scheduler = &replica->scheduler;
    struct planned_step *step = scheduler_begin_step(scheduler);
    struct planned_step *oldest = scheduler_oldest_step(scheduler);

    simulation->is_out_of_memory |= scheduler->is_out_of_memory;
    if (step)
        launch(simulation, replica, step);
    if (step && scheduler->engine->launches_block)
        oldest->end_ns = replica->wakes_ns = step->end_ns;
    if (step && step == oldest && scheduler->engine->overlaps)
        return;
    replica->awaits_output = oldest;
    replica->wakes_ns = oldest ? MAX(oldest->end_ns, replica->wakes_ns) : NEVER;
}

/* Does whatever comes next. False at the end. */
static bool advance(struct simulation *simulation)
{
    const struct call *call = clients_peek(&simulation->clients);
    int64_t due_ns = call ? simulation->clients.sent_ns + simulation->service->transit_ns : NEVER;
    struct replica *first = simulation->replicas.items;

    VECTOR_FOREACH (replica, &simulation->replicas)
        first = replica->wakes_ns < first->wakes_ns ? replica : first;
    if (call && due_ns <= first->wakes_ns && simulation->unanswered < WAITING_MAX)
        route(simulation, call, due_ns);
    else if (first->wakes_ns == NEVER)
        return false;
    else
        (first->awaits_output ? take_output : schedule)(simulation, first);
    return simulation->effort_left > 0 && !simulation->is_out_of_memory &&
           !session_is_cancelled(simulation->service->session);
}

static bool set_up(struct simulation *simulation, const struct scenario *scenario, struct luck luck)
{
    const struct service *service = simulation->service;

    simulation->effort_left = service->is_hurried ? HURRIED_EFFORT_MAX : EFFORT_MAX;
    simulation->clock =
        step_clock_start(service->timing, &scenario->engine, luck, &simulation->random);
    if (!clients_init(&simulation->clients, &service->load, scenario->offered, luck.seed) ||
        !vector_reserve(&simulation->replicas, scenario->engine.replicas))
        return false;
    while (simulation->replicas.count < (size_t)scenario->engine.replicas) {
        struct replica *replica = &simulation->replicas.items[simulation->replicas.count++];

        *replica = (struct replica){ .wakes_ns = NEVER, .device_free_ns = TIME_UNKNOWN };
        scheduler_init(&replica->scheduler, &scenario->engine, &simulation->random);
    }
    return true;
}

int replay(const struct service *service, const struct scenario *scenario, struct luck luck,
           struct replayed *ret, struct error *error)
{
    CLEANUP(simulation_clear)
    struct simulation simulation = {
        { on_finish }, service, { luck.seed }, .result = ret, .is_counting = true
    };

    *ret = (struct replayed){ .throughput.span = { TIME_UNKNOWN, TIME_UNKNOWN },
                              .throughput.is_live =
                                  service->load.is_live && !scenario->offered.requests };
    if (!set_up(&simulation, scenario, luck))
        return error_no_memory(error);
    while (advance(&simulation))
        ;
    if (session_is_cancelled(service->session))
        return error_set(error, -ECANCELED, "cancelled", "the plan was cancelled");
    if (simulation.is_out_of_memory ||
        !request_figures_compute(&ret->requests, &simulation.served, SCOPE_WHOLE, LIMITS_NONE))
        return error_no_memory(error);
    if (simulation.effort_left <= 0)
        return error_cannot_tell(error, "the load has too many tokens to replay; name a --phase");
    if (simulation.unanswered)
        return error_cannot_tell(error, "in the replay, a request never fits into the KV cache");

    for (enum hold hold = 0; hold < HOLD_COUNT; hold++)
        ret->held[hold] /= simulation.busy_ns;
    ret->unseen /= simulation.busy_ns;
    ret->without_graph /= simulation.busy_ns;
    return 0;
}
