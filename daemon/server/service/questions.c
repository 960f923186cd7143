#include "server/service/questions.h"

#include <malloc.h>
#include <sys/param.h>

#include "base/jobs.h"
#include "base/json.h"
#include "base/text.h"
#include "server/service/call.h"

enum lane {
    LANE_URGENT,
    LANE_QUICK,
    LANE_MEDIUM,   /* sessions that are neither small nor large */
    LANE_SCANS,    /* of large sessions, in constant memory */
    LANE_ANALYSES, /* of large sessions */
    LANE_COUNT
};

static const unsigned lane_threads[LANE_COUNT] = {
    [LANE_URGENT] = 2, [LANE_QUICK] = 4, [LANE_MEDIUM] = 4, [LANE_SCANS] = 2, [LANE_ANALYSES] = 1,
};

struct questions {
    sd_event *event;
    struct store *store;
    struct jobs *lanes[LANE_COUNT];
    LIST_HEAD(, computation) slow; /* those that run or wait for their turn, unless cancelled */
    bool is_closing;
};

struct run_id {
    char text[SESSION_ID_SIZE];
};
typedef VECTOR(struct run_id) run_ids;

/* A computation's sessions, while they are open. */
struct sides {
    struct session_runs own, baseline; /* the latter may be empty */
};

struct computation {
    struct job job;
    struct questions *owner;
    LIST_HEAD(, question) askers;
    enum lane lane;
    const struct product *product;
    json_t *params;
    run_ids ids, baseline_ids;
    bool is_slow;
    char *key; /* equal keys mean equal answers; NULL if a session is still changing */
    atomic_bool is_cancelled;
    int result;
    struct error error;
    json_t *text;
    LIST_ENTRY(computation) link;
};

static void close_side(struct session_runs *runs)
{
    VECTOR_FOREACH (session, runs)
        session_free(*session);
}

static void sides_clear(struct sides *sides)
{
    close_side(&sides->own);
    close_side(&sides->baseline);
}

static int open_side(struct computation *work, const run_ids *ids, struct session_runs *runs,
                     struct error *error)
{
    VECTOR_FOREACH (id, ids) {
        int r = store_open(work->owner->store, id->text, &runs->items[runs->count], error);

        if (r < 0)
            return r;
        if (work->is_slow)
            session_cancel_on(runs->items[runs->count], &work->is_cancelled);
        runs->count++;
    }
    return 0;
}

static int open_sides(struct computation *work, struct sides *sides, struct error *error)
{
    return open_side(work, &work->baseline_ids, &sides->baseline, error)
               ?: open_side(work, &work->ids, &sides->own, error);
}

/* Prints `kept` if there is one, and else computes. */
static int write_text(struct computation *work, const struct sides *sides, const json_t *kept,
                      struct error *error)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    int r;

    if (!out)
        return error_no_memory(error);
    if (kept)
        r = json_print(kept, out) < 0 ? error_no_memory(error) : 0;
    else if (sides->baseline.count)
        r = work->product->write_against(&sides->baseline, &sides->own, work->params, out, error);
    else
        r = work->product->write(sides->own.items[0], work->params, out, error);
    if (fclose(out) == 0 && r >= 0)
        work->text = json_stringn_nocheck(text, size);
    return r < 0 || work->text ? r : error_no_memory(error);
}

/* NULL if one of them is still changing. */
static json_t *fingerprints(const struct session_runs *runs)
{
    json_auto_t *all = json_array();

    VECTOR_FOREACH (session, runs)
        if (json_array_append_new(all, json_string((*session)->fingerprint)) < 0)
            return NULL;
    return TAKE(all);
}

static char *key_of(const struct computation *work, const struct sides *sides)
{
    json_auto_t *key = json_pack("[s, o, o, O]", work->product->name, fingerprints(&sides->own),
                                 fingerprints(&sides->baseline), work->params);

    return key ? json_dumps(key, 0) : NULL;
}

static int find_side(struct store *store, const char *first, const json_t *reruns, run_ids *ids,
                     struct error *error)
{
    for (size_t i = 0; i <= json_array_size(reruns); i++) {
        const char *name = i ? json_string_value(json_array_get(reruns, i - 1)) : first;
        struct run_id id;
        int r = store_resolve(store, name, id.text, error);

        if (r < 0)
            return r;
        if (!vector_push(ids, id))
            return error_no_memory(error);
    }
    return 0;
}

static int find_sessions(struct computation *work, struct question *question, struct error *error)
{
    struct store *store = work->owner->store;
    const json_t *params = question->params;
    int r = find_side(store, question->session, json_at(params, "reruns"), &work->ids, error);

    if (r >= 0 && question->baseline)
        r = find_side(store, question->baseline, json_at(params, "baseline_reruns"),
                      &work->baseline_ids, error);
    if (r >= 0 && work->product->is_file)
        r = store_check_closed(store, work->ids.items[0].text, error);
    if (r >= 0 && question->prepare)
        question->prepare(question, work->ids.items[0].text);
    return r;
}

/* That of the largest. Many small ones are not quick either. */
static enum lane lane_for(const struct product *product, const struct session_runs *runs)
{
    enum lane lane = runs->count > 1 ? LANE_MEDIUM : LANE_QUICK;

    VECTOR_FOREACH (session, runs) {
        if (session_is_large(*session))
            return product->is_analysis ? LANE_ANALYSES : LANE_SCANS;
        if (!session_is_small(*session))
            lane = LANE_MEDIUM;
    }
    return lane;
}

static int answer_if_quick(struct computation *work, struct error *error)
{
    CLEANUP(sides_clear) struct sides sides = { 0 };
    int r = find_sessions(work, LIST_FIRST(&work->askers), error);

    if (r >= 0)
        r = open_sides(work, &sides, error);
    if (r < 0)
        return r;

    json_auto_t *kept = cache_load(sides.own.items[0], work->product->cache_entry, work->params);
    enum lane lane =
        MAX(lane_for(work->product, &sides.own), lane_for(work->product, &sides.baseline));
    if (kept || lane == LANE_QUICK)
        return write_text(work, &sides, kept, error);
    if (work->lane != LANE_URGENT)
        work->lane = lane;
    work->is_slow = true;
    work->key = key_of(work, &sides);
    return 0;
}

static void run_quick(struct job *job)
{
    struct computation *work = (struct computation *)job;

    work->result = answer_if_quick(work, &work->error);
}

/* The sessions are opened anew, so that hundreds can wait without holding any. */
static void run_slow(struct job *job)
{
    struct computation *work = (struct computation *)job;
    CLEANUP(sides_clear) struct sides sides = { 0 };

    if (work->is_cancelled)
        return;
    if (work->lane > LANE_MEDIUM)
        jobs_lower_priority();
    work->result =
        open_sides(work, &sides, &work->error) ?: write_text(work, &sides, NULL, &work->error);
    if (work->lane > LANE_MEDIUM)
        malloc_trim(0); /* a large analysis leaves much of the heap free */
}

static void answer(struct question *question, int r, json_t *text, const struct error *error)
{
    LIST_REMOVE(question, link);
    hangup_free(TAKE(question->hangup));
    question->answer(question, r, text, error);
}

static void answer_all(struct computation *work, int r, json_t *text, const struct error *error)
{
    for (struct question *question = LIST_FIRST(&work->askers), *next; question; question = next) {
        next = LIST_NEXT(question, link);
        answer(question, r, text, error);
    }
}

static void finish(struct computation *work)
{
    answer_all(work, work->result, work->text, &work->error);
    json_decref(work->params);
    json_decref(work->text);
    vector_clear(&work->ids);
    vector_clear(&work->baseline_ids);
    free(work->key);
    free(work);
}

static void finish_slow(struct job *job)
{
    struct computation *work = (struct computation *)job;

    if (!work->is_cancelled)
        LIST_REMOVE(work, link);
    finish(work);
}

static void cancel(struct computation *work)
{
    work->is_cancelled = true;
    LIST_REMOVE(work, link);
}

static void refuse_for_shutdown(struct computation *work)
{
    struct error error;
    int r = error_shutting_down(&error);

    answer_all(work, r, NULL, &error);
}

/* One that has only stopped sending looks the same, and may still read why. */
static void on_hangup(void *context)
{
    struct question *question = context;
    struct computation *work = question->computation;
    struct error error;
    int r = error_set(&error, -EINVAL, "client_gone",
                      "the client closed its side of the connection before the answer was ready");

    answer(question, r, NULL, &error);
    if (LIST_EMPTY(&work->askers))
        cancel(work);
}

static struct computation *find_same(const struct computation *work)
{
    struct computation *other;

    LIST_FOREACH (other, &work->owner->slow, link)
        if (work->key && other->key && text_equal(work->key, other->key) &&
            (work->lane != LANE_URGENT || other->lane == LANE_URGENT))
            break;
    return other;
}

static void join_or_begin(struct computation *work)
{
    struct questions *questions = work->owner;
    struct question *question = LIST_FIRST(&work->askers);
    struct computation *same = find_same(work);

    question->hangup = hangup_new(questions->event, question->client_fd, on_hangup, question);
    question->computation = same ?: work;
    if (same) {
        LIST_REMOVE(question, link);
        LIST_INSERT_HEAD(&same->askers, question, link);
        finish(work);
        return;
    }
    work->job = (struct job){ run_slow, finish_slow };
    LIST_INSERT_HEAD(&questions->slow, work, link);
    jobs_submit(questions->lanes[work->lane], &work->job);
}

static void finish_quick(struct job *job)
{
    struct computation *work = (struct computation *)job;

    if (work->is_slow && work->owner->is_closing && work->lane != LANE_URGENT)
        refuse_for_shutdown(work);
    if (work->is_slow && !LIST_EMPTY(&work->askers))
        join_or_begin(work);
    else
        finish(work);
}

void questions_ask(struct questions *questions, struct question *question)
{
    json_auto_t *params = params_select(question->params, question->product->params);
    struct computation *work = params ? malloc(sizeof(*work)) : NULL;
    struct error error;

    if (!work) {
        question->answer(question, error_no_memory(&error), NULL, &error);
        return;
    }
    *work = (struct computation){
        .job = { run_quick, finish_quick },
        .owner = questions,
        .lane = question->is_urgent ? LANE_URGENT : LANE_QUICK,
        .product = question->product,
        .params = TAKE(params),
    };
    LIST_INSERT_HEAD(&work->askers, question, link);
    jobs_submit(questions->lanes[work->lane], &work->job);
}

int questions_new(struct questions **ret, sd_event *event, struct store *store, struct error *error)
{
    AUTO(questions) questions = malloc(sizeof(*questions));

    if (!questions)
        return error_no_memory(error);
    *questions = (struct questions){ event, store };
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        int r = jobs_new(&questions->lanes[lane], event, lane_threads[lane], error);
        if (r < 0)
            return r;
    }
    *ret = TAKE(questions);
    return 0;
}

void questions_free(struct questions *questions)
{
    if (!questions)
        return;
    questions->is_closing = true;
    for (struct computation *work = LIST_FIRST(&questions->slow), *next; work; work = next) {
        next = LIST_NEXT(work, link);
        if (work->lane != LANE_URGENT) {
            refuse_for_shutdown(work);
            cancel(work);
        }
    }
    for (enum lane lane = 0; lane < LANE_COUNT; lane++)
        jobs_free(questions->lanes[lane]);
    free(questions);
}
