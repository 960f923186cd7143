#include "analysis/diagnosis/explain.h"

#include "analysis/describe.h"
#include "analysis/diagnosis/account.h"
#include "analysis/diagnosis/stages.h"
#include "base/text.h"

#define CULPRITS_MAX 3

const struct param explain_params[] = {
    { "request", PARAM_TEXT, 1, 1024, .help = "the request's id, the engine's or the caller's" },
    { "slowest", PARAM_INTEGER, 1, 100, .help = "this many of the slowest requests instead" },
    { "sort", PARAM_CHOICE, .choices = (const char *const[]){ "e2e", "ttft", NULL },
      .help = "what makes a request the slowest; e2e unless given" },
    { 0 },
};

typedef VECTOR(const struct request_timeline *) timeline_list;

static int64_t life_ns(const struct request_timeline *timeline)
{
    struct time_range life = account_life(timeline);

    return life.end_ns - life.start_ns;
}

/* For a request that never got one, as long as it has waited. */
static int64_t first_token_ns(const struct request_timeline *timeline)
{
    return timeline->life.decode_ns - account_life(timeline).start_ns;
}

static json_t *describe_ms(int64_t time_ns)
{
    return json_real(ms((double)time_ns));
}

static json_t *describe_culprits(const struct deployment *deployment, const blames *all)
{
    json_auto_t *culprits = json_array();

    for (size_t i = 0; i < MIN(all->count, CULPRITS_MAX); i++) {
        const struct request_timeline *timeline = all->items[i].culprit;
        json_t *culprit =
            json_pack("{s:o, s:o, s:o}", "id", deployment_request_name(deployment, timeline),
                      "input_tokens", describe_count(count_or_nan(timeline->request->input_tokens)),
                      "ms", describe_ms(all->items[i].time_ns));

        if (json_array_append_new(culprits, culprit) < 0)
            return NULL;
    }
    return TAKE(culprits);
}

static json_t *describe_part(const struct deployment *deployment, const struct account *account,
                             enum cause cause)
{
    const blames *culprits = &account->blames[cause];
    json_auto_t *part = json_pack("{s:s, s:o}", "cause", cause_names[cause], "ms",
                                  describe_ms(account->time_ns[cause]));
    int r = 0;

    if (cause == CAUSE_PICKUP || cause == CAUSE_QUEUED || cause == CAUSE_PREFILL_STALL) {
        r = json_object_set_new(part, "behind", describe_culprits(deployment, culprits));
    } else if (culprits->count > 0) {
        const struct engine_process *straggler = culprits->items[0].culprit;

        r = json_object_set_new(part, "rank", describe_count(count_or_nan(straggler->rank)));
        if (straggler->node_name)
            r |= json_object_set_new(part, "node", json_string(straggler->node_name));
    }
    if (cause == CAUSE_QUEUED && account->queued_for_prefill_ns != TIME_UNKNOWN)
        r |= json_object_set_new(part, "on_prefill_node_ms",
                                 describe_ms(account->queued_for_prefill_ns));
    return r < 0 ? NULL : TAKE(part);
}

static json_t *describe_parts(const struct deployment *deployment,
                              const struct request_timeline *timeline)
{
    CLEANUP(account_clear) struct account account;
    json_auto_t *parts = json_array();

    if (!account_settle(&account, timeline))
        return NULL;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (account.time_ns[cause] > 0 &&
            json_array_append_new(parts, describe_part(deployment, &account, cause)) < 0)
            return NULL;
    return TAKE(parts);
}

static json_t *describe_timeline(const struct deployment *deployment,
                                 const struct request_timeline *timeline, size_t matches)
{
    const struct request *request = timeline->whole;
    int prefill_node = timeline->prefill ? timeline->prefill->request->node : 0;

    // clang-format off
    return json_pack("{s:o, s:s?, s:s?, s:s?, s:s, s:f, s:o, s:o, s:o, s:I, s:o}",
                     "id", deployment_request_name(deployment, timeline),
                     "instance", deployment_instance_name(deployment, request->instance),
                     "node", deployment_node_name(deployment, request->node),
                     "prefill_node", deployment_node_name(deployment, prefill_node),
                     "outcome", outcome_names[request->outcome],
                     "start_s", seconds(account_life(timeline).start_ns),
                     "e2e_ms", describe_ms(life_ns(timeline)),
                     "input_tokens", describe_count(count_or_nan(request->input_tokens)),
                     "output_tokens", describe_count(count_or_nan(request->output_tokens)),
                     "matches", (json_int_t)matches,
                     "parts", describe_parts(deployment, timeline));
    // clang-format on
}

static int compare_slowness(const void *a, const void *b)
{
    const struct request_timeline *left = *(const struct request_timeline *const *)a,
                                  *right = *(const struct request_timeline *const *)b;

    return ORDER(life_ns(right), life_ns(left)) ?: ORDER(left, right);
}

static int compare_first_tokens(const void *a, const void *b)
{
    return ORDER(first_token_ns(*(const struct request_timeline *const *)b),
                 first_token_ns(*(const struct request_timeline *const *)a))
               ?: compare_slowness(a, b);
}

/* Those with the id, or all if it is NULL. */
static int find_timelines(const struct deployment *deployment, const char *id, timeline_list *ret,
                          struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r =
        session_prepare(deployment->session, &row,
                        "SELECT id FROM request_rows WHERE ?1 IS NULL OR ?1 IN (name, caller_id) "
                        "OR id IN (SELECT id FROM leg_rows WHERE name = ?1)",
                        error);

    if (r >= 0)
        sqlite3_bind_text(row, 1, id, -1, SQLITE_STATIC);
    while (r >= 0 && (r = session_step(deployment->session, row, error)) > 0) {
        const struct request_timeline *timeline =
            deployment_timeline(deployment, sqlite3_column_int64(row, 0));

        if (timeline && !vector_push(ret, timeline))
            return error_no_memory(error);
    }
    return r;
}

static json_t *describe_slowest(const struct deployment *deployment, const timeline_list *timelines,
                                size_t count)
{
    json_auto_t *requests = json_array();

    for (size_t i = 0; i < MIN(timelines->count, count); i++)
        if (json_array_append_new(requests, describe_timeline(deployment, timelines->items[i], 1)) <
            0)
            return NULL;
    return json_pack("{s:O}", "requests", requests);
}

int explain_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    const char *id = params_text(params, "request", NULL);
    int64_t slowest = params_integer(params, "slowest", 1);
    bool is_by_ttft = text_equal(params_text(params, "sort", "e2e"), "ttft");
    AUTO(workload) workload = NULL;
    AUTO(deployment) deployment = NULL;
    AUTO_VECTOR timeline_list timelines = { 0 };

    if (id && json_object_get(params, "slowest"))
        return error_set(error, -EINVAL, "invalid_parameter",
                         "give either a request or a number of slowest ones, not both");

    int r = workload_load(&workload, session, error);
    if (r >= 0)
        r = deployment_new(&deployment, session, workload, error);
    if (r >= 0)
        r = find_timelines(deployment, id, &timelines, error);
    if (r < 0)
        return r;
    if (id && timelines.count == 0)
        return error_set(error, -ENOENT, "no_such_request",
                         "session %s has no request with the id '%.200s'; ask for the slowest to "
                         "see some ids",
                         session->id, id);

    vector_sort(&timelines, is_by_ttft ? compare_first_tokens : compare_slowness);
    *ret = id ? describe_timeline(deployment, timelines.items[0], timelines.count)
              : describe_slowest(deployment, &timelines, slowest);
    return *ret ? 0 : error_no_memory(error);
}
