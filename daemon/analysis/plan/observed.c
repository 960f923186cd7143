#include "analysis/plan/observed.h"

#include "analysis/plan/scheduler.h"
#include "analysis/roster.h"
#include "base/text.h"

#define TRANSIT_MAX_NS (2 * NS_PER_MS) /* any more was a wait for a step to end */
#define CALIBRATION_STEPS 20000        /* of each scheduler */

static struct step_shape shape_of(const struct batch *batch, struct batch_members prefills)
{
    struct step_shape shape = { 0 };

    VECTOR_FOREACH (member, &prefills)
        step_shape_add(&shape, true, member->tokens,
                       (double)count_or_zero(member->sequence_length));
    step_shape_add(&shape, false, batch->decode_tokens,
                   fmax(batch_context_beside(batch, prefills), 0));
    return shape;
}

static int read_steps(struct observed *observed, struct session *session,
                      const struct workload *workload, int instance, struct error *error)
{
    AUTO(roster) roster = NULL;
    int r = roster_new_one_pass(&roster, session, true, error);

    if (r < 0)
        return r;
    SPOOL_FOREACH (batch, &workload->batches) {
        struct observed_step step = { *batch };
        struct batch_members members;

        if (batch->instance != instance || batch->end_ns == TIME_UNKNOWN)
            continue;
        r = roster_members(roster, batch, &members, error);
        if (r < 0)
            return r;
        step.shape = shape_of(batch, members);
        if (!spool_push(&observed->steps, step))
            return error_no_memory(error);
    }
    return 0;
}

static const char intakes_sql[] = "SELECT request, min(scheduler) FROM batch_runs "
                                  "WHERE first_step <= " TEXT_OF(CALIBRATION_STEPS) " GROUP BY 1";

struct intake_reader {
    struct observed *observed;
    const struct workload *workload;
    struct spool_cursor requests;
    int instance;
};

static bool add_intake(void *context, sqlite3_stmt *row)
{
    struct intake_reader *reader = context;
    struct observed *observed = reader->observed;
    ptrdiff_t index = workload_find_request(reader->workload, sqlite3_column_int64(row, 0));
    const struct request *request = index < 0 ? NULL : spool_at(&reader->requests, index);
    struct intake intake = { row_count(row, 1) };

    if (!request || request->instance != reader->instance ||
        !call_of_request(&intake.call, request))
        return true;

    int64_t sent_ns = intake.call.arrived_ns + intake.call.frontend_ns;
    intake.queued_ns = intake.call.has_start ? time_or(request->queued_ns, sent_ns) : sent_ns;
    if (intake.call.has_start)
        observed->transit_ns = clamp(request->scheduled_ns - sent_ns, 0, observed->transit_ns);
    return spool_push(&observed->intakes, intake);
}

static int by_scheduler(const void *a, const void *b)
{
    const struct intake *left = a, *right = b;

    return ORDER(left->scheduler, right->scheduler) ?: ORDER(left->queued_ns, right->queued_ns);
}

int observed_read(struct observed *observed, struct session *session,
                  const struct workload *workload, int instance, struct error *error)
{
    struct intake_reader reader = { observed, workload, spool_open(&workload->requests), instance };

    observed->transit_ns = TRANSIT_MAX_NS;
    observed->has_only_full_outputs = true;
    VECTOR_FOREACH (reason, &workload->reasons)
        observed->has_only_full_outputs &= !text_equal(*reason, "stop");

    int r = read_steps(observed, session, workload, instance, error)
                ?: rows_read(session, intakes_sql, add_intake, &reader, error);
    return r < 0 || spool_sort(&observed->intakes, by_scheduler) ? r : error_no_memory(error);
}

void observed_clear(struct observed *observed)
{
    spool_clear(&observed->steps);
    spool_clear(&observed->intakes);
}

/* How well a model follows the real scheduler. */
struct agreement {
    struct tally same, kv_error;
};

static void compare_step(struct agreement *agreement, const struct scheduler *scheduler,
                         const struct planned_step *planned, const struct observed_step *real)
{
    const float *a = planned ? planned->shape.measures : NULL, *b = real->shape.measures;
    double usage = 1 - ratio(scheduler->free_blocks, engine_blocks(scheduler->engine));

    tally_add(&agreement->same, a && planned->prefills == real->batch.prefill_size &&
                                    a[STEP_PREFILL_TOKENS] == b[STEP_PREFILL_TOKENS] &&
                                    a[STEP_DECODE_TOKENS] == b[STEP_DECODE_TOKENS]);
    tally_add(&agreement->kv_error, fabs(usage - real->batch.kv_usage));
}

static void catch_up(struct scheduler *scheduler, struct spool_cursor *intakes,
                     const struct batch *batch)
{
    struct delivery ignored = { 0 };
    const struct intake *intake;

    for (struct planned_step *oldest; (oldest = scheduler_oldest_step(scheduler)) &&
                                      (oldest->end_ns <= batch->start_ns ||
                                       scheduler->begun - scheduler->ended == STEPS_IN_FLIGHT_MAX);)
        scheduler_end_step(scheduler, &ignored);
    for (; (intake = spool_peek(intakes)) && intake->scheduler == batch->scheduler &&
           intake->queued_ns <= batch->start_ns;
         intakes->index++)
        scheduler_enqueue(scheduler, &intake->call);
}

/* The model is asked for a step whenever the real scheduler was, and knows what that one knew. */
static void follow_scheduler(struct agreement *agreement, const struct observed *observed,
                             const observed_steps *steps, int32_t id, const struct engine *engine)
{
    struct spool_cursor intakes = spool_open(&observed->intakes);
    CLEANUP(scheduler_clear) struct scheduler scheduler;
    struct random random = { 0 };

    scheduler_init(&scheduler, engine, &random);
    intakes.index = spool_count_before(&observed->intakes, intake, intake->scheduler < id);
    SPOOL_FOREACH (real, steps) {
        catch_up(&scheduler, &intakes, &real->batch);

        struct planned_step *planned = scheduler_begin_step(&scheduler);
        if (planned)
            planned->end_ns = real->batch.end_ns;
        compare_step(agreement, &scheduler, planned, real);
    }
}

static struct agreement follow(const struct observed *observed, const struct engine *engine)
{
    struct spool_cursor all = spool_open(&observed->steps);
    struct agreement agreement = { 0 };

    for (const struct observed_step *first; (first = spool_peek(&all));) {
        int32_t id = first->batch.scheduler;
        size_t end = spool_count_before(&observed->steps, step, step->batch.scheduler <= id);
        observed_steps opening = observed->steps;

        spool_narrow(&opening, all.index, MIN(end, all.index + CALIBRATION_STEPS));
        follow_scheduler(&agreement, observed, &opening, id, engine);
        all.index = MAX(end, all.index + 1);
    }
    return agreement;
}

/* The chance that each draft is kept, given that a decode with `drafts` keeps `mean` of them. */
static double acceptance_for(double mean, int drafts)
{
    double low = 0, high = 1;

    while (high - low > 1e-6) {
        double chance = (low + high) / 2, kept = 0;

        for (int i = 0; i < drafts; i++)
            kept = chance * (1 + kept);
        *(kept < mean ? &low : &high) = chance;
    }
    return low;
}

static void count_steps(const struct observed *observed, struct engine *engine)
{
    double overlapping = 0, blocking = 0, decodes = 0, drafted = 0, accepted = 0;
    int drafts = (int)engine->knobs[KNOB_DRAFT_TOKENS];

    SPOOL_FOREACH (step, &observed->steps) {
        const struct batch *batch = &step->batch;

        overlapping += batch_is_overlapped(batch) || batch_was_held(batch);
        blocking += batch_was_held(batch);
        decodes += batch->decode_size;
        drafted += (double)count_or_zero(batch->draft_tokens);
        accepted += (double)count_or_zero(batch->accepted_tokens);
    }
    engine->overlaps = 2 * overlapping > (double)observed->steps.count;
    engine->launches_block = 2 * blocking > (double)observed->steps.count;
    if (drafts > 0 && drafted > 0) {
        engine->drafted_share = fmin(drafted / drafts / decodes, 1);
        engine->acceptance = acceptance_for(accepted / decodes / engine->drafted_share, drafts);
    }
}

/*
 * One combination of the traits, by its bits. False if it has one that cannot apply. Where the
 * steps cannot tell, the lowest wins, so 0 is the likeliest.
 */
static bool set_traits(struct engine *engine, const struct observed *observed, unsigned bits)
{
    bool is_sglang = engine->model == &model_sglang;

    engine->overshoots = bits & 1;
    engine->shares_prefixes = bits & 2;
    engine->is_early_sglang = bits & 4;

    bool may_trust = is_sglang && !engine->is_early_sglang && observed->has_only_full_outputs;
    engine->trusts_lengths = may_trust && !(bits & 8);
    return (!engine->overshoots || engine->overlaps) &&
           (!engine->shares_prefixes || engine_caches_prefixes(engine)) &&
           (!engine->is_early_sglang || is_sglang) && (!(bits & 8) || may_trust);
}

double observed_calibrate(const struct observed *observed, struct engine *engine)
{
    double best = -INFINITY, same = NAN;

    count_steps(observed, engine);

    struct engine trial = *engine;
    for (unsigned bits = 0; bits < 16; bits++) {
        if (!set_traits(&trial, observed, bits))
            continue;

        struct agreement agreement = follow(observed, &trial);
        double score = tally_mean(&agreement.same) - fmax(tally_mean(&agreement.kv_error), 0);
        if (score > best) {
            best = score;
            same = tally_mean(&agreement.same);
            *engine = trial;
        }
    }
    return engine->drafted_share > 0 ? NAN : same;
}
