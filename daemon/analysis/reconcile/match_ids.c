/*
 * guidellm keeps the id of each response. `vllm bench serve` keeps none, but asks for PREFIX0,
 * PREFIX1 and so on, with a prefix that it does not save and may use again in the next run.
 * vLLM turns an id X into chatcmpl-X or cmpl-X-0, and newer versions add -XXXXXXXX to that.
 */
#include <ctype.h>

#include "analysis/reconcile/match.h"
#include "base/text.h"

#define RANDOM_SUFFIX_SIZE 9
#define NUMBER_DIGITS_MAX 9

struct served_id {
    const struct timed_request *request;
    size_t size;   /* of the part that counts: the response's id, or its prefix */
    size_t number; /* what follows the prefix */
    bool is_joined;
};

typedef VECTOR(struct served_id) served_ids;

/* The size of the id that the client saw. */
static size_t response_id_size(const char *id)
{
    const char *last = strrchr(id, '-');
    bool is_chat = text_after(id, "chatcmpl-"), is_completion = text_after(id, "cmpl-");

    if (!is_chat && !is_completion)
        return strlen(id);

    bool is_random = strlen(last) == RANDOM_SUFFIX_SIZE && last != strchr(id, '-') &&
                     strspn(last + 1, "0123456789abcdef") == RANDOM_SUFFIX_SIZE - 1;
    size_t size = is_random ? (size_t)(last - id) : strlen(id);
    return is_completion && strncmp(id + size - 2, "-0", 2) == 0 ? size - 2 : size;
}

static int compare_texts(const void *a, const void *b)
{
    const struct served_id *x = a, *y = b;

    if (x->size != y->size)
        return x->size < y->size ? -1 : 1;
    return memcmp(x->request->id, y->request->id, x->size);
}

static int compare_texts_then_arrivals(const void *a, const void *b)
{
    const struct served_id *x = a, *y = b;

    return compare_texts(a, b) ?: (x->request > y->request) - (x->request < y->request);
}

/* False if the id does not end with a number. */
static bool split_number(struct served_id *id)
{
    size_t end = id->size;

    while (id->size > 0 && isdigit((unsigned char)id->request->id[id->size - 1]))
        id->size--;
    id->number = strtoul(id->request->id + id->size, NULL, 10);
    return id->size < end && end - id->size <= NUMBER_DIGITS_MAX;
}

static bool list_ids(served_ids *ids, const timed_requests *served, bool are_numbered)
{
    VECTOR_FOREACH (request, served) {
        struct served_id id = { request, response_id_size(request->id) };

        if ((!are_numbered || split_number(&id)) && !vector_push(ids, id))
            return false;
    }
    if (ids->count > 0)
        qsort(ids->items, ids->count, sizeof(*ids->items), compare_texts_then_arrivals);
    return true;
}

static bool is_repeated(const served_ids *ids, const struct served_id *id)
{
    return (id > ids->items && compare_texts(id - 1, id) == 0) ||
           (id + 1 < ids->items + ids->count && compare_texts(id, id + 1) == 0);
}

/* A client that sends one X-Request-Id with every call gets one id back, which joins nothing. */
static bool join_response_ids(struct match *match, const struct load_test *test,
                              const served_ids *ids)
{
    VECTOR_FOREACH (request, &test->requests) {
        struct served_id key = { request, request->id ? response_id_size(request->id) : 0 };
        struct served_id *found =
            request->id ? bsearch(&key, ids->items, ids->count, sizeof(key), compare_texts) : NULL;

        if (!found || found->is_joined || is_repeated(ids, found))
            continue;
        found->is_joined = true;
        if (!vector_push(&match->pairs, (struct pair){ request, found->request }))
            return false;
    }
    return true;
}

/* The requests with one prefix, up to where a number comes again. */
struct id_run {
    const struct served_id *first, *end;
    size_t agreeing;  /* how many have the client's count of output tokens */
    double misfit_ms; /* how far their latencies, and the time they took together, are off */
};

struct slot {
    const struct timed_request *client;
    const struct served_id *seen_in; /* the first id of the last run that had this number */
};

static struct id_run next_run(const struct served_id *first, const struct served_id *end,
                              struct slot *slots, size_t slot_count, double duration_s)
{
    struct id_run run = { first, first };
    double end_s = NAN;

    for (; run.end < end && compare_texts(first, run.end) == 0; run.end++) {
        if (run.end->number >= slot_count)
            continue;

        struct slot *slot = &slots[run.end->number];
        const struct timed_request *server = run.end->request;
        if (slot->seen_in == first)
            break;
        slot->seen_in = first;
        if (slot->client && slot->client->output_tokens == server->output_tokens) {
            run.agreeing++;
            end_s = fmax(end_s, timed_request_end_s(server));
            run.misfit_ms += fmax(0, fabs(slot->client->ms[TIMING_E2E] - server->ms[TIMING_E2E]));
        }
    }
    run.misfit_ms += 1e3 * fmax(0, fabs(end_s - first->request->start_s - duration_s));
    return run;
}

static bool join_numbered_ids(struct match *match, const struct load_test *test,
                              const served_ids *ids)
{
    size_t slot_count = test->requests.items[test->requests.count - 1].number + 1;
    AUTO_FREE struct slot *slots = calloc(slot_count, sizeof(*slots));
    const struct served_id *end = ids->items + ids->count;
    struct id_run best = { 0 };

    if (!slots)
        return false;
    VECTOR_FOREACH (request, &test->requests)
        slots[request->number].client = request;
    for (struct id_run run = { .end = ids->items }; run.end < end;) {
        run = next_run(run.end, end, slots, slot_count, test->figures.duration_s);
        if (run.agreeing > best.agreeing ||
            (run.agreeing == best.agreeing && run.misfit_ms <= best.misfit_ms))
            best = run;
    }

    /* A random id can end with a small number too, and any run has the numbers of any other. */
    size_t possible = (size_t)fmin((double)(best.end - best.first), (double)test->requests.count);
    if (best.agreeing < 2 || 2 * best.agreeing < possible)
        return true;
    for (const struct served_id *id = best.first; id < best.end; id++)
        if (id->number < slot_count && slots[id->number].client &&
            !vector_push(&match->pairs, (struct pair){ slots[id->number].client, id->request }))
            return false;
    return true;
}

bool match_ids(struct match *match, const struct load_test *test, const timed_requests *served)
{
    AUTO_VECTOR served_ids ids = { 0 };

    if (!list_ids(&ids, served, test->numbers_its_ids))
        return false;
    if (ids.count == 0 || test->requests.count == 0)
        return true;
    return (test->numbers_its_ids ? join_numbered_ids : join_response_ids)(match, test, &ids);
}
