/* The engine's processes kept the devices waiting. */
#include "analysis/diagnosis/hang.h"
#include "analysis/diagnosis/stack_evidence.h"
#include "analysis/diagnosis/stall_stacks.h"
#include "base/text.h"
#include "session/span_pack.h"

#define INTAKE_MAX_NS NS_PER_S /* how far before a pause to look for requests that it met */
#define HANG_S 5               /* from here on a stall is critical, whatever share it took */

struct pauses {
    double count, longest_ms;
    const struct engine_process *worst;
    bool are_recorded;
};

/*
 * A pause in the API server does not stop the steps, and the tokens that it holds back catch up.
 * It delays the requests that it was taking in, and by half its length those that come or end in
 * it.
 */
static struct cost cost_in_front(const struct evaluation *evaluation, struct time_range pause)
{
    const struct replica *replica = evaluation->replica;
    struct spool_cursor timelines = spool_open(&replica->timelines);
    double pause_ms = elapsed_ms(pause.start_ns, pause.end_ns);
    double crossing = evaluation->stretch->entries.requests *
                      fmin(ratio(pause_ms, ms((double)replica->busy_ns)), 1);
    struct cost cost = { crossing * pause_ms / 2, crossing * pause_ms / 2, .worst_ms = pause_ms,
                         .requests = (int64_t)ceil(2 * crossing) };

    timelines.index = replica_arrivals_before(replica, pause.start_ns - INTAKE_MAX_NS);
    for (const struct request_timeline *each;
         (each = spool_next(&timelines)) && each->life.start_ns < pause.end_ns;)
        cost_charge(&cost, 0,
                    ms((double)overlap_ns(pause.start_ns, pause.end_ns, each->life.start_ns,
                                          each->handed_ns)));
    cost.ttft_ms = cost.queue_ms;
    cost_extend(&cost, pause.start_ns, pause.end_ns);
    return cost;
}

/* Counts those with a request in flight, and gives what they cost. */
static struct cost cost_of_pauses(struct evaluation *evaluation, enum activity activity,
                                  enum loss loss, struct pauses *ret)
{
    const struct replica *replica = evaluation->replica;
    struct cost cost = evaluation_cost_of(evaluation, loss), in_front = { 0 };

    *ret = (struct pauses){ 0 };
    VECTOR_FOREACH (process, &replica->processes)
        SPOOL_FOREACH (pause, &(*process)->spans[activity]) {
            uint32_t index = replica_step_at(replica, pause->start_ns);
            const struct step *step =
                index < replica->steps.count ? &replica->steps.items[index] : NULL;
            double pause_ms = elapsed_ms(pause->start_ns, pause->end_ns);

            ret->are_recorded = true;
            if (!step || step->from_ns >= pause->end_ns || step->running + step->waiting == 0)
                continue;
            if (process_only_fronts(*process))
                cost_add(&in_front, cost_in_front(evaluation, *pause));
            ret->count++;
            if (pause_ms > ret->longest_ms)
                ret->longest_ms = pause_ms, ret->worst = *process;
        }
    in_front.requests = MIN(in_front.requests, (int64_t)evaluation->stretch->entries.requests);
    cost_merge(&cost, in_front);
    return cost;
}

/* False if the engine would not have told of a pause. Our plug-ins for two engines always do. */
static bool check_pauses(struct evaluation *evaluation, enum activity activity, enum loss loss,
                         const char *what)
{
    const struct replica *replica = evaluation->replica;
    struct pauses pauses;
    struct cost cost = cost_of_pauses(evaluation, activity, loss, &pauses);
    double share = ratio(cost.lost_ms, ms((double)replica->busy_ns));

    cost.worst_ms = fmin(cost.worst_ms, pauses.longest_ms);
    if (pauses.worst)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "pauses", pauses.count }, { "longest_ms", pauses.longest_ms },
                        { "busy_share", share }, PROCESS_EVIDENCE(pauses.worst)),
               "%s paused the engine %.0f time%s, for up to %.0f ms in %s.", what, pauses.count,
               plural(pauses.count), pauses.longest_ms, PROCESS_NAME(pauses.worst));
    return pauses.are_recorded || text_equal(replica->engine, VLLM) ||
           text_equal(replica->engine, SGLANG);
}

static const char *check_gc(struct evaluation *evaluation)
{
    return check_pauses(evaluation, ACTIVITY_GC, LOSS_GC, "Garbage collection")
               ? CHECKED
               : "the engine reported no gc spans";
}

static const char *check_compile(struct evaluation *evaluation)
{
    return check_pauses(evaluation, ACTIVITY_COMPILE, LOSS_COMPILE, "Compiling a graph")
               ? CHECKED
               : "the engine reported no compile spans";
}

/* Without device times, a host that is in the step for most of it may be launching, or waiting. */
static bool may_hide_launches(const struct replica *replica)
{
    const struct step *first = replica->steps.items, *last = first + replica->steps.count - 1;
    double own_ns = 0, launching_ns = 0;
    bool has_ranks = false;

    VECTOR_FOREACH (step, &replica->steps)
        own_ns += (double)(step->end_ns - step->begin_ns);
    VECTOR_FOREACH (process, &replica->processes) {
        struct spool_cursor turns = spool_open(&(*process)->turns);
        double sum_ns = 0;

        turns.index = spool_count_before(&(*process)->turns, turn, turn->batch < first->batch->id);
        for (const struct turn *turn; (turn = spool_next(&turns)) && turn->start_ns < last->end_ns;)
            sum_ns += (double)(turn->launched_ns - turn->start_ns);
        launching_ns = fmax(launching_ns, sum_ns);
        has_ranks |= (*process)->turns.count > 0;
    }
    return !has_ranks || launching_ns > 0.7 * own_ns;
}

/*
 * The gaps were lost for sure. Of the launches, a faster host gains all but the kernels' time.
 * Where no graph shows that, it may be anything up to all of it, so the estimate is half.
 */
static const char *check_host_bound(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    double steps = (double)replica->steps.count - 1, busy_ns = (double)replica->busy_ns;
    double gap_ns = 0, launch_ns = 0, python_ns = 0;
    double launch_share = replica->are_launches_net ? 1 : 0.5;
    struct pace_tally pace = { 0 };

    if (replica->has_drops || steps < 20)
        return replica->has_drops ? "the scheduler dropped events" : "there are too few steps";
    VECTOR_FOREACH (step, &replica->steps) {
        gap_ns += (double)step_lost_ns(step, LOSS_HOST);
        launch_ns += (double)step->launch_ns;
        python_ns += (double)step->python_ns;
        evaluation_lose(evaluation, step,
                        (double)step_lost_ns(step, LOSS_HOST) +
                            launch_share * (double)step->launch_ns);
        if (step->batch)
            pace_tally_add(&pace, &step->batch->pace);
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    double share = ratio(gap_ns + launch_ns, busy_ns);
    cost.is_one_function = python_ns > 0.1 * busy_ns;
    if (!evaluation_is_large(evaluation, &cost))
        return (double)pace.steps < steps / 2 && may_hide_launches(replica)
                   ? "the gaps between steps were short, but without device times slow launches "
                     "look like the device's work"
                   : CHECKED;

    const struct evidence *evidence =
        EVIDENCE({ "busy_share", share }, { "gap_ms_per_step", ms(gap_ns) / steps },
                 { "launch_ms_per_step", pace.steps ? ms(launch_ns) / steps : NAN },
                 { "host_paced_share", pace_host_share(&pace) });
    if (launch_ns < 0.01 * busy_ns)
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "The devices waited for the host %.0f %% of the time, %.1f ms for each step.",
               100 * share, cost.lost_ms / steps);
    else
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "The host set the pace %.0f %% of the time: in each step the devices waited %.1f ms "
               "for it, and for %.1f ms only kept up with its launches. Only kernels can tell how "
               "much of that they idled.",
               100 * share, ms(gap_ns) / steps, ms(launch_ns) / steps);
    report_host_functions(evaluation);
    return CHECKED;
}

#define OPEN_SPANS_MAX 64
#define LONG_SPAN_NS (50 * NS_PER_MS)

// clang-format off
static const char open_spans_sql[] =
    "SELECT pid, rank, n.name AS span, " NODE_NAME(NODE_OF("p.id")) " AS node FROM "
    "(SELECT thread, name FROM open_spans WHERE start_ns <= ?1 UNION ALL "
    "  SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each('%s')) s "
    "CROSS JOIN threads t ON t.id = thread CROSS JOIN processes p ON p.id = process "
    "CROSS JOIN names n ON n.id = s.name LIMIT %d";
// clang-format on

struct moment {
    int64_t time_ns;
    json_t *spans; /* each a thread and a name */
};

static int note_if_open(void *context, const struct span *span)
{
    struct moment *moment = context;

    if (span->duration_ns <= LONG_SPAN_NS || span->start_ns > moment->time_ns ||
        span->start_ns + span->duration_ns < moment->time_ns)
        return 0;
    if (json_array_append_new(moment->spans, json_pack("[I, I]", (json_int_t)span->thread,
                                                       (json_int_t)span->name)) < 0)
        return -ENOMEM;
    return json_array_size(moment->spans) == OPEN_SPANS_MAX;
}

/* What each process was doing at that time: [{"pid", "rank", "span", "node"}]. */
static json_t *describe_open_spans(const struct evaluation *evaluation, int64_t time_ns)
{
    struct session *session = evaluation->deployment->session;
    json_auto_t *ended = json_array();
    json_t *spans = NULL;
    struct error ignored; /* evidence that cannot be read is null */
    int r = spans_visit(session, CHILDREN_FIRST, note_if_open, &(struct moment){ time_ns, ended },
                        &ignored);

    AUTO_FREE char *list = r < 0 ? NULL : json_dumps(ended, JSON_COMPACT);
    AUTO_FREE char *sql = list ? text_format(open_spans_sql, list, OPEN_SPANS_MAX) : NULL;
    if (sql)
        rows_objects(session, sql, time_ns, &spans, &ignored);
    return spans ?: json_null();
}

/* Less what a root cause has claimed. */
static int64_t own_stall_ns(const struct step *step)
{
    return step_stall_is_claimed(step) ? 0 : step_lost_ns(step, LOSS_STALL);
}

static bool is_in_our_profiler(const json_t *spans)
{
    const json_t *span;
    size_t i;

    json_array_foreach (spans, i, span)
        if (text_after(json_string_value(json_object_get(span, "span")) ?: "",
                       "operator_profiler_"))
            return true;
    return false;
}

static bool stalled_in_gap(const struct step *step)
{
    return step->gap_lost_ns[LOSS_STALL] > step->step_lost_ns[LOSS_STALL];
}

static void report_stall(struct evaluation *evaluation, const struct step *worst, double count,
                         struct cost cost)
{
    static const struct engine_process nobody = { .pid = COUNT_UNKNOWN,
                                                  .rank = COUNT_UNKNOWN,
                                                  .device = COUNT_UNKNOWN };
    const struct step *last = worst->batch ? worst : worst - 1;
    bool is_open = !worst->batch || worst->batch->end_ns == TIME_UNKNOWN;
    double stalled_s = seconds(step_lost_ns(worst, LOSS_STALL));
    int64_t middle_ns = worst->from_ns + step_ns(worst) / 2;
    json_t *spans = describe_open_spans(evaluation, middle_ns);
    bool is_ours = !is_open && is_in_our_profiler(spans);
    struct hang hang = hang_examine(evaluation, middle_ns);
    struct stall_stacks stacks = stall_stacks_examine(evaluation, worst, hang.suspect);
    const struct engine_process *suspect = hang.suspect ?: stacks.suspect ?: &nobody;
    enum severity severity = stalled_s >= HANG_S ? SEVERITY_CRITICAL : SEVERITY_WARNING;
    const char *where = is_open                 ? "up to the window's end"
                        : is_ours               ? "while npuprof's operator window paused the model"
                        : stalled_in_gap(worst) ? "between two steps"
                                                : "inside a step";

    report(evaluation, is_ours ? SEVERITY_INFO : severity, cost,
           EVIDENCE({ "stalls", count }, { "longest_s", stalled_s },
                    { "longest_at_s", seconds(worst->from_ns) },
                    { "between_steps", .json = json_boolean(stalled_in_gap(worst)) },
                    { "usual_step_ms", ms((double)last->usual_ns) },
                    { "kv_usage", last->batch->kv_usage }, PROCESS_EVIDENCE(suspect),
                    { "ranks", .json = hang.ranks }, { "open_spans", .json = spans }),
           "No step ended for %.*f s from %.1f s on: the engine stood still %s.",
           stalled_s < 1 ? 2 : 1, stalled_s, seconds(worst->from_ns), where);
    if (hang.sentence[0] && !is_ours && (hang.suspect || !stacks.odd))
        report_more(evaluation, NULL, "%s", hang.sentence + 1);
    report_stall_stacks(evaluation, &stacks);
}

static const char *check_stall(struct evaluation *evaluation)
{
    const struct step *worst = evaluation->replica->steps.items;
    double count = 0;

    if (evaluation->replica->has_drops)
        return "the scheduler dropped events";
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        evaluation_lose(evaluation, step, (double)own_stall_ns(step));
        count += own_stall_ns(step) > 0;
        if (own_stall_ns(step) > own_stall_ns(worst))
            worst = step;
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    cost.worst_ms = ms((double)own_stall_ns(worst));
    if (evaluation_is_large(evaluation, &cost))
        report_stall(evaluation, worst, count, cost);
    return CHECKED;
}

const struct remedy host_bound_remedies[] = {
    { VLLM, "Remove --enforce-eager", "enforce_eager=true" },
    { VLLM, "Set cudagraph_mode to FULL_DECODE_ONLY in --compilation-config",
      "cudagraph_mode !cudagraph_mode~FULL" },
    { VLLM, "Turn on --async-scheduling", "async_scheduling=false" },
    { SGLANG, "Remove --disable-overlap-schedule", "disable_overlap_schedule=true" },
    { SGLANG, "Remove --disable-cuda-graph", "disable_cuda_graph=true" },
    { SGLANG, "Remove --disable-decode-cuda-graph", "disable_decode_cuda_graph=true" },
    { MINDIE, "Set MINDIE_ASYNC_SCHEDULING_ENABLE=1", "!MINDIE_ASYNC_SCHEDULING_ENABLE=1" },
    { ANY_ENGINE,
      "Graphs, larger batches and a faster core all leave the host less to do per token" },
    { 0 },
};

const struct rule host_rules[] = {
    { "gc_pause", check_gc, NEEDS_REQUESTS, .bar = BAR_PAUSE,
      .explains = SLOWS_ALL " frontend_bound",
      .remedies = REMEDIES({ SGLANG, "POST /freeze_gc after warm-up" },
                           { ANY_ENGINE, "Call gc.freeze() after warm-up, in the workers too" }) },
    { "graph_compile", check_compile, NEEDS_REQUESTS, .bar = BAR_PAUSE, .explains = SLOWS_ALL,
      .remedies = REMEDIES({ ANY_ENGINE, "Warm up with every shape that requests will have; "
                                         "TORCH_LOGS=recompiles says what was new" }) },
    { "host_bound", check_host_bound, NEEDS_STEPS, .bar = BAR_OVERHEAD,
      .cause = CAUSE_LOSS + LOSS_HOST, .explains = SLOWS_ALL, .remedies = host_bound_remedies },
    { "engine_stall", check_stall, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_PAUSE,
      .explains = SLOWS_ALL,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Read the engine's and the driver's logs from that moment. "
                        "Where no rank stands out, HCCL's log names the one that it waits for" }) },
    { 0 },
};
