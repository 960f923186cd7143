#include <stdarg.h>

#include "analysis/describe.h"
#include "analysis/diagnosis/verdicts.h"
#include "analysis/sentence.h"
#include "base/text.h"

/* From these shares on, a cause is a note and a warning. */
static const struct {
    double note, warning;
} bars[] = {
    [BAR_NONE] = { 0, 0.01 },    [BAR_PAUSE] = { 0.01, 0.03 },   [BAR_FAULT] = { 0.02, 0.05 },
    [BAR_NOISE] = { 0.05, 0.2 }, [BAR_OVERHEAD] = { 0.2, 0.25 }, [BAR_WAIT] = { 0.25, 0.4 },
};

/* Likewise, the longest pause; and without a bar, what one request paid in all. */
#define PAUSE_NOTE_MS 100
#define PAUSE_WARNING_MS 400
#define WARNING_MS 1000

/* A shorter TTFT feels instant whatever it is made of, so shares are of this at least. */
#define INSTANT_MS 250

/*
 * Of the time after admission, or of the time to the first token if that is larger. The latter is
 * short and varies much, so less than an overhead's part of it says nothing.
 */
static double share_of(const struct evaluation *evaluation, const struct cost *cost)
{
    const struct stretch *stretch = evaluation->stretch;
    double ttft_ms = fmax(stretch->entries.ttft_ms, INSTANT_MS * stretch->entries.requests);
    double of_ttft = stretch->weight * ratio(cost->ttft_ms, ttft_ms);
    double of_running = stretch->weight * ratio(cost->running_ms, stretch->running_ms);

    if (stretch->running_ms == 0 && stretch->entries.requests == 0)
        return ratio(cost->lost_ms, ms((double)stretch->busy_ns));
    return fmax(of_running, of_ttft >= bars[BAR_OVERHEAD].note ? of_ttft : 0);
}

bool evaluation_is_large(const struct evaluation *evaluation, const struct cost *cost)
{
    enum bar bar = cost->is_one_function ? BAR_NOISE : evaluation->rule->bar;

    return bar == BAR_NONE || share_of(evaluation, cost) >= bars[bar].note ||
           (bar == BAR_PAUSE && cost->worst_ms >= PAUSE_NOTE_MS);
}

static bool is_only_a_note(const struct evaluation *evaluation, const struct cost *cost)
{
    enum bar bar = evaluation->rule->bar;

    return share_of(evaluation, cost) < bars[bar].warning &&
           (bar > BAR_PAUSE || cost->worst_ms < (bar ? PAUSE_WARNING_MS : WARNING_MS));
}

static json_t *describe_item(const struct evidence *item)
{
    if (item->json)
        return item->json;
    return item->number == round(item->number) ? describe_count(item->number)
                                               : describe_number(round(item->number * 1e4) / 1e4);
}

static json_t *describe_evidence(const struct evaluation *evaluation, const struct evidence *items)
{
    json_auto_t *evidence = json_object();
    const char *node = deployment_node_name(evaluation->deployment, evaluation->replica->node);
    int r = node ? json_object_set_new(evidence, "node", json_string(node)) : 0;

    for (; items->name; items++)
        if (items->json || !text_equal(items->name, "node"))
            r |= json_object_set_new(evidence, items->name, describe_item(items));
    if (evaluation->rule->bar != BAR_NONE)
        r |=
            json_object_set_new(evidence, "threshold", json_real(bars[evaluation->rule->bar].note));
    if (evaluation->replica->dp_rank >= 0)
        r |= json_object_set_new(evidence, "dp_rank", json_integer(evaluation->replica->dp_rank));
    return r < 0 ? NULL : TAKE(evidence);
}

static bool stands_alone(const struct evaluation *evaluation)
{
    enum cause cause = evaluation->rule->cause;
    double lost_ns = 0, left_ns = 0;
    struct step_split split;

    if (cause < CAUSE_LOSS || cause >= CAUSE_LOSS + LOSS_COUNT)
        return false;
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        step_split(step, &split);
        lost_ns += (double)step_lost_ns(step, cause - CAUSE_LOSS);
        left_ns += (double)(split.gap[cause] + split.work[cause]);
    }
    return left_ns > lost_ns / 3;
}

/* A rule that reads more than steps and requests may have found something outside the scope. */
static bool is_finding(const struct evaluation *evaluation, const struct cost *cost)
{
    const struct stretch *stretch = evaluation->stretch;

    return stretch && evaluation_is_large(evaluation, cost) &&
           (!cost->has_range ||
            (cost->start_ns < stretch->range.to_ns && cost->end_ns >= stretch->range.from_ns));
}

void report(struct evaluation *evaluation, enum severity severity, struct cost cost,
            const struct evidence *items, const char *title, ...)
{
    json_auto_t *evidence = describe_evidence(evaluation, items);
    va_list arguments;

    evaluation->has_reported = true;
    evaluation->has_verdict = false;
    if (!is_finding(evaluation, &cost))
        return;
    va_start(arguments, title);
    json_auto_t *sentence = json_pack("[o]", sentence_vnew(title, arguments));
    va_end(arguments);
    if (severity == SEVERITY_WARNING && is_only_a_note(evaluation, &cost))
        severity = SEVERITY_INFO;
    evaluation->has_verdict = sentence && evidence && vector_reserve(&evaluation->verdicts->all, 1);
    evaluation->is_out_of_memory |=
        !evaluation->has_verdict ||
        !vector_push(&evaluation->verdicts->all,
                     (struct verdict){ evaluation->rule, evaluation->replica,
                                       evaluation->stretch->phase, severity, cost, TAKE(sentence),
                                       TAKE(evidence), .stands_alone = stands_alone(evaluation) });
}

struct cost evaluation_cost(struct evaluation *evaluation, enum payers payers)
{
    if (!evaluation->stretch)
        return (struct cost){ 0 };
    return cost_of_steps(evaluation->replica, evaluation->lost_ns, evaluation->stretch->payers,
                         payers);
}

/* NULL if memory ran out. */
static struct verdict *last_verdict(const struct evaluation *evaluation)
{
    const struct verdicts *verdicts = evaluation->verdicts;

    return evaluation->has_verdict ? &verdicts->all.items[verdicts->all.count - 1] : NULL;
}

void report_more(struct evaluation *evaluation, const struct evidence *items, const char *sentence,
                 ...)
{
    struct verdict *verdict = last_verdict(evaluation);
    va_list arguments;

    for (; items && items->name; items++)
        if (!verdict)
            json_decref(items->json);
        else if (json_object_set_new(verdict->evidence, items->name, describe_item(items)) < 0)
            evaluation->is_out_of_memory = true;
    if (!verdict || !sentence)
        return;
    va_start(arguments, sentence);
    evaluation->is_out_of_memory |=
        json_array_append_new(verdict->title, sentence_vnew(sentence, arguments)) < 0;
    va_end(arguments);
}

void report_advice(struct evaluation *evaluation, const char *sentence, ...)
{
    struct verdict *verdict = last_verdict(evaluation);
    va_list arguments;

    if (!verdict || verdict->advice)
        return;
    va_start(arguments, sentence);
    verdict->advice = sentence_vnew(sentence, arguments);
    va_end(arguments);
    evaluation->is_out_of_memory |= !verdict->advice;
}

void report_only_that_advice(struct evaluation *evaluation)
{
    struct verdict *verdict = last_verdict(evaluation);

    if (verdict)
        verdict->is_advice_whole = verdict->advice;
}

struct cost evaluation_cost_of(struct evaluation *evaluation, enum loss loss)
{
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        evaluation_lose(evaluation, step, (double)step_lost_ns(step, loss));
    return evaluation_cost(evaluation, PAID_BY_ALL);
}

/* Every engine makes requests wait for the step in flight, so that is never more than a note. */
const char *check_wait(struct evaluation *evaluation)
{
    enum cause cause = evaluation->rule->cause;
    struct cost cost = evaluation_entry(evaluation);
    double share = evaluation_ttft_share(evaluation, &cost);

    report(evaluation, cause == CAUSE_PICKUP ? SEVERITY_INFO : SEVERITY_WARNING, cost,
           EVIDENCE({ "mean_wait_ms", cost_mean_ms(&cost) }, { "longest_wait_ms", cost.worst_ms },
                    { "ttft_share", share }),
           "%.0f %% of TTFT went to %s, a mean of %.0f ms for %ld requests.", 100 * share,
           cause_words[cause].phrase, cost_mean_ms(&cost), (long)cost.requests);
    return CHECKED;
}

bool evaluation_is_first_of_instance(const struct evaluation *evaluation)
{
    for (const struct replica *other = evaluation->deployment->replicas.items;
         other < evaluation->replica; other++)
        if (replica_is_sibling(other, evaluation->replica))
            return false;
    return true;
}

const char *process_name(const struct engine_process *process,
                         char buffer[static PROCESS_NAME_SIZE])
{
    int size;

    if (process->rank >= 0)
        size = snprintf(buffer, PROCESS_NAME_SIZE, "rank %d", process->rank);
    else if (process->is_scheduler || process->is_front)
        size = snprintf(buffer, PROCESS_NAME_SIZE, "the %s",
                        process->is_scheduler ? "scheduler" : "API server");
    else
        size = snprintf(buffer, PROCESS_NAME_SIZE, "process %d", process->pid);
    if (process->node_name)
        snprintf(buffer + size, PROCESS_NAME_SIZE - size, " on %s", process->node_name);
    return buffer;
}
