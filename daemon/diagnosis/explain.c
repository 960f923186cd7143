#include "diagnosis/explain.h"

#include "analysis/describe.h"
#include "base/text.h"
#include "diagnosis/account.h"
#include "diagnosis/stages.h"

#define CULPRITS_MAX 3

const struct param explain_params[] = {
    { "request", PARAM_TEXT, 1, 1024, .help = "the request's id, the engine's or the caller's" },
    { "slowest", PARAM_INTEGER, 1, 100, .help = "this many of the slowest requests instead" },
    { "sort", PARAM_CHOICE, .choices = (const char *const[]){ "e2e", "ttft", NULL },
      .help = "what makes a request the slowest; e2e unless given" },
    { 0 },
};

typedef VECTOR(const struct stay *) stay_list;

static int64_t life_ns(const struct stay *stay)
{
    struct stretch life = account_life(stay);

    return life.end_ns - life.start_ns;
}

/* For a request that never got one, as long as it has waited. */
static int64_t first_token_ns(const struct stay *stay)
{
    return stay->life.decode_ns - account_life(stay).start_ns;
}

static json_t *describe_ms(int64_t time_ns)
{
    return json_real(ms((double)time_ns));
}

static json_t *describe_culprits(const struct scene *scene, const blames *all)
{
    json_auto_t *culprits = json_array();

    for (size_t i = 0; i < MIN(all->count, CULPRITS_MAX); i++) {
        const struct stay *stay = all->items[i].culprit;
        json_t *culprit =
            json_pack("{s:o, s:o, s:o}", "id", scene_request_name(scene, stay), "input_tokens",
                      describe_count(count_or_nan(stay->request->input_tokens)), "ms",
                      describe_ms(all->items[i].time_ns));

        if (json_array_append_new(culprits, culprit) < 0)
            return NULL;
    }
    return TAKE(culprits);
}

static json_t *describe_part(const struct scene *scene, const struct account *account,
                             enum cause cause)
{
    const blames *culprits = &account->blames[cause];
    json_auto_t *part = json_pack("{s:s, s:o}", "cause", cause_names[cause], "ms",
                                  describe_ms(account->time_ns[cause]));
    int r = 0;

    if (cause == CAUSE_PICKUP || cause == CAUSE_QUEUED || cause == CAUSE_PREFILL_STALL) {
        r = json_object_set_new(part, "behind", describe_culprits(scene, culprits));
    } else if (culprits->count > 0) {
        const struct actor *laggard = culprits->items[0].culprit;

        r = json_object_set_new(part, "rank", describe_count(count_or_nan(laggard->rank)));
        if (laggard->node_name)
            r |= json_object_set_new(part, "node", json_string(laggard->node_name));
    }
    if (cause == CAUSE_QUEUED && account->queued_for_prefill_ns != TIME_UNKNOWN)
        r |= json_object_set_new(part, "on_prefill_node_ms",
                                 describe_ms(account->queued_for_prefill_ns));
    return r < 0 ? NULL : TAKE(part);
}

static json_t *describe_parts(const struct scene *scene, const struct stay *stay)
{
    CLEANUP(account_clear) struct account account;
    json_auto_t *parts = json_array();

    if (!account_settle(&account, stay))
        return NULL;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (account.time_ns[cause] > 0 &&
            json_array_append_new(parts, describe_part(scene, &account, cause)) < 0)
            return NULL;
    return TAKE(parts);
}

static json_t *describe_stay(const struct scene *scene, const struct stay *stay, size_t matches)
{
    const struct request *request = stay->whole;
    int prefill_node = stay->prefill ? stay->prefill->request->node : 0;

    // clang-format off
    return json_pack("{s:o, s:s?, s:s?, s:s?, s:s, s:f, s:o, s:o, s:o, s:I, s:o}",
                     "id", scene_request_name(scene, stay),
                     "instance", scene_instance_name(scene, request->instance),
                     "node", scene_node_name(scene, request->node),
                     "prefill_node", scene_node_name(scene, prefill_node),
                     "outcome", outcome_names[request->outcome],
                     "start_s", seconds(account_life(stay).start_ns),
                     "e2e_ms", describe_ms(life_ns(stay)),
                     "input_tokens", describe_count(count_or_nan(request->input_tokens)),
                     "output_tokens", describe_count(count_or_nan(request->output_tokens)),
                     "matches", (json_int_t)matches,
                     "parts", describe_parts(scene, stay));
    // clang-format on
}

static int compare_slowness(const void *a, const void *b)
{
    const struct stay *left = *(const struct stay *const *)a,
                      *right = *(const struct stay *const *)b;

    return ORDER(life_ns(right), life_ns(left)) ?: ORDER(left, right);
}

static int compare_first_tokens(const void *a, const void *b)
{
    return ORDER(first_token_ns(*(const struct stay *const *)b),
                 first_token_ns(*(const struct stay *const *)a))
               ?: compare_slowness(a, b);
}

/* Those with the id, or all if it is NULL. */
static int find_stays(const struct scene *scene, const char *id, stay_list *ret,
                      struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r =
        session_prepare(scene->session, &row,
                        "SELECT id FROM request_rows WHERE ?1 IS NULL OR ?1 IN (name, caller_id) "
                        "OR id IN (SELECT id FROM leg_rows WHERE name = ?1)",
                        error);

    if (r >= 0)
        sqlite3_bind_text(row, 1, id, -1, SQLITE_STATIC);
    while (r >= 0 && (r = session_step(scene->session, row, error)) > 0) {
        const struct stay *stay = scene_stay(scene, sqlite3_column_int64(row, 0));

        if (stay && !vector_push(ret, stay))
            return error_no_memory(error);
    }
    return r;
}

static json_t *describe_slowest(const struct scene *scene, const stay_list *stays, size_t count)
{
    json_auto_t *requests = json_array();

    for (size_t i = 0; i < MIN(stays->count, count); i++)
        if (json_array_append_new(requests, describe_stay(scene, stays->items[i], 1)) < 0)
            return NULL;
    return json_pack("{s:O}", "requests", requests);
}

int explain_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    const char *id = params_text(params, "request", NULL);
    int64_t slowest = params_integer(params, "slowest", 1);
    bool is_by_ttft = text_equal(params_text(params, "sort", "e2e"), "ttft");
    AUTO(workload) workload = NULL;
    AUTO(scene) scene = NULL;
    AUTO_VECTOR stay_list stays = { 0 };

    if (id && json_object_get(params, "slowest"))
        return error_set(error, -EINVAL, "invalid_parameter",
                         "give either a request or a number of slowest ones, not both");

    int r = workload_load(&workload, session, error);
    if (r >= 0)
        r = scene_new(&scene, session, workload, error);
    if (r >= 0)
        r = find_stays(scene, id, &stays, error);
    if (r < 0)
        return r;
    if (id && stays.count == 0)
        return error_set(error, -ENOENT, "no_such_request",
                         "session %s has no request with the id '%.200s'; ask for the slowest to "
                         "see some ids",
                         session->id, id);

    vector_sort(&stays, is_by_ttft ? compare_first_tokens : compare_slowness);
    *ret = id ? describe_stay(scene, stays.items[0], stays.count)
              : describe_slowest(scene, &stays, slowest);
    return *ret ? 0 : error_no_memory(error);
}
