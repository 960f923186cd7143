#include "analysis/diagnosis/conclusion.h"

#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"
#include "session/cause.h"

/* One side of a ledger. */
struct gist {
    double mean_ms, percent; /* the latter is its largest entry's */
    const char *phrase;      /* NULL if it has none */
};

static struct gist gist_of(const json_t *entries)
{
    const json_t *largest = json_array_get(entries, 0), *entry;
    struct gist gist = { 0 };
    size_t i;

    json_array_foreach (entries, i, entry)
        gist.mean_ms += number_at(entry, "ms");
    if (largest) {
        gist.percent = 100 * number_at(largest, "ms") / gist.mean_ms;
        gist.phrase = cause_phrase(json_string_value(json_at(largest, "cause")));
    }
    return gist;
}

static json_t *tell(const char *judgement, const json_t *ledger)
{
    struct gist ttft = gist_of(json_at(ledger, "ttft_ms"));
    struct gist decode = gist_of(json_at(ledger, "decode_ms"));

    if (!ttft.phrase)
        return sentence_new("%s.", judgement);
    if (!decode.phrase)
        return sentence_new("%s: of a mean TTFT of %.0f ms, %.0f %% goes to %s.", judgement,
                            ttft.mean_ms, ttft.percent, ttft.phrase);
    return sentence_new("%s: of a mean TTFT of %.0f ms, %.0f %% goes to %s, and of %.0f ms of "
                        "decoding, %.0f %% goes to %s.",
                        judgement, ttft.mean_ms, ttft.percent, ttft.phrase, decode.mean_ms,
                        decode.percent, decode.phrase);
}

static json_t *tell_fault(const json_t *finding)
{
    const char *rule = json_string_value(json_at(finding, "rule"));
    double requests = number_at(finding, "requests");

    if (requests == 0)
        return sentence_new("The service is slower than it need be, above all through %s.", rule);
    return sentence_new("The service is slower than it need be, above all through %s, which cost "
                        "%.0f request%s a mean of %.0f ms.",
                        rule, requests, requests == 1 ? "" : "s",
                        number_at(finding, "cost_ms") / requests);
}

int conclusion_add_verdict(json_t *object, const json_t *findings)
{
    static const struct {
        const char *name, *judgement;
    } degraded = { "degraded" }, at_capacity = { "at_capacity", "The service is at its capacity" },
      healthy = { "healthy", "The service is healthy" },
      unknown = { "unknown",
                  "There is no verdict, since no request was seen from its arrival to its "
                  "first token" };
    const json_t *first = json_array_get(findings, 0), *ledger = json_at(object, "ledger");
    __auto_type state = json_array_size(json_at(ledger, "ttft_ms")) ? &healthy : &unknown;

    if (first && !text_equal(json_string_value(json_at(first, "severity")), "info"))
        state = text_equal(json_string_value(json_at(first, "rule")), "queue_saturated")
                    ? &at_capacity
                    : &degraded;

    json_auto_t *verdict =
        json_pack("[o]", state == &degraded ? tell_fault(first) : tell(state->judgement, ledger));
    return json_object_set_new(object, "state", json_string(state->name)) |
           sentences_set(object, "verdict", verdict);
}

/* By a word of the reason, the most useful first. Other reasons are things that the service lacks.
 */
static const struct {
    const char *word, *advice;
} recordings[] = {
    { "no step ran" },
    { "has no requests", "a window in which the engine serves requests" },
    { "no batches", "the engine's batches too" },
    { "dropped events", "again with larger rings (NPUPROF_RING_KIB)" },
    { "too few", "a longer window" },
    { "prefill node", "the prefill node too, and merge the two sessions" },
    { "without device times", "kernels (--level kernel)" },
    { "no NPU operators", "kernels (--level kernel)" },
    { "Level1", "operators at Level1" },
};

static const char *choose_recording(json_t *reasons)
{
    const char *name;
    json_t *reason;

    for (size_t i = 0; i < LENGTH(recordings); i++)
        json_object_foreach (reasons, name, reason)
            if (strstr(json_string_value(reason) ?: "", recordings[i].word))
                return recordings[i].advice;
    return NULL;
}

int conclusion_add_checks(json_t *object, json_t *reasons)
{
    json_auto_t *checks = json_pack("{s:[], s:[], s:s?}", "checked", "not_checked", "record_next",
                                    choose_recording(reasons));
    const char *name;
    json_t *reason;

    json_object_foreach (reasons, name, reason) {
        bool is_checked = json_is_null(reason);
        json_t *entry = is_checked ? json_string(name)
                                   : json_pack("{s:s, s:O}", "rule", name, "reason", reason);

        if (json_array_append_new(json_object_get(checks, is_checked ? "checked" : "not_checked"),
                                  entry) < 0)
            return -1;
    }
    return json_object_update(object, checks);
}
