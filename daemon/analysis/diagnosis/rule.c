#include <stdarg.h>

#include "analysis/describe.h"
#include "analysis/diagnosis/verdicts.h"
#include "base/json.h"
#include "base/text.h"

/* A cause is worth a warning if it took this share of all requests' time, or this long of one's. */
#define WARNING_SHARE 0.01
#define WARNING_MS 1000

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
    if (evaluation->replica->dp_rank >= 0)
        r |= json_object_set_new(evidence, "dp_rank", json_integer(evaluation->replica->dp_rank));
    return r < 0 ? NULL : TAKE(evidence);
}

void report(struct evaluation *evaluation, enum severity severity, struct cost cost,
            const struct evidence *items, const char *title, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, title);
    vsnprintf(text, sizeof(text), title, arguments);
    va_end(arguments);
    if (severity == SEVERITY_WARNING && cost.worst_ms < WARNING_MS &&
        cost_ms(&cost) < WARNING_SHARE * evaluation->replica->request_ms)
        severity = SEVERITY_INFO;

    struct verdict verdict = { evaluation->rule,
                               evaluation->replica,
                               severity,
                               cost,
                               json_text_or_null(text),
                               describe_evidence(evaluation, items) };
    if (verdict.title && verdict.evidence && vector_push(&evaluation->verdicts->all, verdict))
        return;
    json_decref(verdict.title);
    json_decref(verdict.evidence);
    evaluation->is_out_of_memory = true;
}

/* NULL if memory ran out. */
static struct verdict *last_verdict(const struct evaluation *evaluation)
{
    const struct verdicts *verdicts = evaluation->verdicts;

    return evaluation->is_out_of_memory ? NULL : &verdicts->all.items[verdicts->all.count - 1];
}

void report_more(struct evaluation *evaluation, const struct evidence *items, const char *sentence,
                 ...)
{
    struct verdict *verdict = last_verdict(evaluation);
    char text[512];
    va_list arguments;

    for (; items && items->name; items++)
        evaluation->is_out_of_memory |= json_object_set_new(verdict ? verdict->evidence : NULL,
                                                            items->name, describe_item(items)) < 0;
    if (!verdict || !sentence)
        return;
    va_start(arguments, sentence);
    text_vprint(text, sizeof(text), sentence, arguments);
    va_end(arguments);

    AUTO_FREE char *title = text_format("%s %s", json_string_value(verdict->title), text);
    evaluation->is_out_of_memory |= json_string_set(verdict->title, title) < 0;
}

void report_advice(struct evaluation *evaluation, const char *sentence, ...)
{
    struct verdict *verdict = last_verdict(evaluation);
    char text[512];
    va_list arguments;

    if (!verdict || verdict->advice)
        return;
    va_start(arguments, sentence);
    text_vprint(text, sizeof(text), sentence, arguments);
    va_end(arguments);
    verdict->advice = json_string(text);
    evaluation->is_out_of_memory |= !verdict->advice;
}

struct cost evaluation_cost_of(struct evaluation *evaluation, enum loss loss)
{
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        evaluation_lose(evaluation, step, (double)step_lost_ns(step, loss));
    return evaluation_cost(evaluation, PAID_BY_ALL);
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
