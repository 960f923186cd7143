#include "analysis/diagnosis/explain.h"

#include "analysis/describe.h"
#include "analysis/diagnosis/account.h"
#include "analysis/diagnosis/findings.h"
#include "base/text.h"

#define CULPRITS_MAX 3
#define SLOWEST_MAX 100 /* for users; a report asks for more */

const struct param explain_params[] = {
    { "request", PARAM_TEXT, 1, 1024, .help = "the request's id, the engine's or the caller's" },
    { "serial", PARAM_INTEGER, 1, 1e15, .help = "of several requests with that id, this one" },
    { "slowest", PARAM_INTEGER, 1, SLOWEST_MAX,
      .help = "this many of the slowest requests instead" },
    { "sort", PARAM_CHOICE, .choices = (const char *const[]){ "e2e", "ttft", NULL },
      .help = "what makes a request the slowest; e2e unless given" },
    FILTER_PART_PARAMS,
    { 0 },
};

struct explained {
    struct request_legs request; /* comes first, for the comparisons */
    struct account account;
    struct account_blames culprits;
    int64_t queued_for_prefill_ns; /* of CAUSE_QUEUED, the prefill leg's */
};

/* The slowest requests so far. Once pruned they are in that order. */
struct selection {
    bool is_by_ttft, is_by_id;
    int64_t serial; /* or 0 for any */
    struct range arrivals;
    SPOOL(int64_t) ids; /* the rows that have the id */
    struct spool_cursor next_id;
    size_t wanted, count;
    struct explained items[]; /* room for twice as many as are wanted */
};

static void selection_free(struct selection *selection)
{
    if (!selection)
        return;
    for (size_t i = 0; i < selection->count; i++)
        account_blames_clear(&selection->items[i].culprits);
    spool_clear(&selection->ids);
    free(selection);
}
DEFINE_AUTO(selection)

static int64_t life_ns(const struct request_legs *request)
{
    return request->last.life.end_ns - request_legs_start_ns(request);
}

/* For a request that never got one, as long as it has waited. */
static int64_t first_token_ns(const struct request_legs *request)
{
    return request->last.life.decode_ns - request_legs_start_ns(request);
}

static json_t *describe_ms(int64_t ns)
{
    return json_real(ms((double)ns));
}

static json_int_t serial_of(const struct deployment *deployment, request_key request)
{
    struct spool_cursor requests = spool_open(&deployment->workload->requests);

    return ((const struct request *)spool_at(&requests, request / 2))->id;
}

static json_t *describe_culprits(const struct deployment *deployment, const blames *all)
{
    json_auto_t *culprits = json_array();

    for (size_t i = 0; i < MIN(all->count, CULPRITS_MAX); i++) {
        const struct blame *blame = &all->items[i];
        // clang-format off
        json_t *culprit = json_pack("{s:o, s:I, s:o, s:o}",
            "id", deployment_request_name(deployment, blame->request),
            "serial", serial_of(deployment, blame->request),
            "input_tokens", describe_count(count_or_nan(blame->input_tokens)),
            "ms", describe_ms(blame->time_ns));
        // clang-format on

        if (json_array_append_new(culprits, culprit) < 0)
            return NULL;
    }
    return TAKE(culprits);
}

static int64_t time_ns(const struct account *account, enum cause cause)
{
    return account->ttft_ns[cause] + account->decode_ns[cause];
}

static json_t *describe_part(const struct deployment *deployment, const struct explained *explained,
                             enum cause cause)
{
    const struct account *account = &explained->account;
    const blames *culprits = &explained->culprits.of[cause];
    json_auto_t *part = json_pack("{s:s, s:o}", "cause", cause_words[cause].name, "ms",
                                  describe_ms(time_ns(account, cause)));
    int r = 0;

    if (cause == CAUSE_PICKUP || cause == CAUSE_QUEUED || cause == CAUSE_PREFILL_STALL) {
        r = json_object_set_new(part, "behind", describe_culprits(deployment, culprits));
    } else if (culprits->count > 0) {
        const struct engine_process *straggler = culprits->items[0].rank;

        r = json_object_set_new(part, "rank", describe_count(count_or_nan(straggler->rank)));
        if (straggler->node_name)
            r |= json_object_set_new(part, "node", json_string(straggler->node_name));
    }
    if (cause == CAUSE_QUEUED && explained->request.has_prefill)
        r |= json_object_set_new(part, "on_prefill_node_ms",
                                 describe_ms(explained->queued_for_prefill_ns));
    return r < 0 ? NULL : TAKE(part);
}

static json_t *describe_parts(const struct deployment *deployment,
                              const struct explained *explained)
{
    json_auto_t *parts = json_array();

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (time_ns(&explained->account, cause) > 0 &&
            json_array_append_new(parts, describe_part(deployment, explained, cause)) < 0)
            return NULL;
    return TAKE(parts);
}

static json_t *describe_request(const struct deployment *deployment,
                                const struct explained *explained, size_t matches)
{
    const struct request_legs *legs = &explained->request;
    const struct request *request = &legs->whole;

    // clang-format off
    return json_pack("{s:o, s:I, s:s?, s:s?, s:s?, s:s, s:f, s:o, s:o, s:o, s:I, s:o}",
                     "id", deployment_request_name(deployment, legs->last.request),
                     "serial", (json_int_t)request->id,
                     "instance", deployment_instance_name(deployment, request->instance),
                     "node", deployment_node_name(deployment, request->node),
                     "prefill_node", deployment_node_name(deployment, legs->prefill_node),
                     "outcome", outcome_names[request->outcome],
                     "start_s", seconds(request_legs_start_ns(legs)),
                     "e2e_ms", describe_ms(life_ns(legs)),
                     "input_tokens", describe_count(count_or_nan(request->input_tokens)),
                     "output_tokens", describe_count(count_or_nan(request->output_tokens)),
                     "matches", (json_int_t)matches,
                     "parts", describe_parts(deployment, explained));
    // clang-format on
}

static json_t *describe_slowest(const struct deployment *deployment,
                                const struct selection *selection)
{
    json_auto_t *requests = json_array();

    for (size_t i = 0; i < selection->count; i++)
        if (json_array_append_new(requests, describe_request(deployment, &selection->items[i], 1)) <
            0)
            return NULL;
    return json_pack("{s:O}", "requests", requests);
}

static int compare_lives(const void *a, const void *b)
{
    const struct request_legs *left = a, *right = b;

    return ORDER(life_ns(right), life_ns(left)) ?: ORDER(left->whole.id, right->whole.id);
}

static int compare_first_tokens(const void *a, const void *b)
{
    return ORDER(first_token_ns(b), first_token_ns(a)) ?: compare_lives(a, b);
}

static void prune(struct selection *selection)
{
    qsort(selection->items, selection->count, sizeof(*selection->items),
          selection->is_by_ttft ? compare_first_tokens : compare_lives);
    selection->count = MIN(selection->count, selection->wanted);
}

static void select_request(void *context, const struct request_legs *request)
{
    struct selection *selection = context;
    const int64_t *id = spool_skip(&selection->next_id, int64_t, each, *each < request->whole.id);

    if ((selection->is_by_id && (!id || *id != request->whole.id)) ||
        (selection->serial && selection->serial != request->whole.id) ||
        !range_holds(selection->arrivals, request->whole.start_ns))
        return;
    selection->items[selection->count++].request = *request;
    if (selection->count == 2 * selection->wanted)
        prune(selection);
}

static int find_ids(struct selection *selection, struct session *session, const char *id,
                    struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row,
                            "SELECT id FROM request_rows WHERE ?1 IN (name, caller_id) "
                            "OR id IN (SELECT id FROM leg_rows WHERE name = ?1) ORDER BY id",
                            error);

    if (r >= 0)
        sqlite3_bind_text(row, 1, id, -1, SQLITE_STATIC);
    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (!spool_push(&selection->ids, sqlite3_column_int64(row, 0)))
            return error_no_memory(error);
    return r;
}

static bool is_served_by(const struct request_legs *request, int replica)
{
    return request->last.replica == replica ||
           (request->has_prefill && request->prefill.replica == replica);
}

static bool account_legs(struct explained *explained, struct accountant *accountant, int replica)
{
    const struct request_legs *request = &explained->request;
    int64_t queued_ns = time_ns(&explained->account, CAUSE_QUEUED);

    if (request->has_prefill && request->prefill.replica == replica) {
        account_add_leg(&explained->account, accountant, &request->prefill, &explained->culprits);
        explained->queued_for_prefill_ns = time_ns(&explained->account, CAUSE_QUEUED) - queued_ns;
    }
    if (request->last.replica == replica)
        account_add_leg(&explained->account, accountant, &request->last, &explained->culprits);
    return !explained->culprits.is_out_of_memory;
}

/* `index` is -1 for the requests that no replica is known to have served. */
static int account_replica(struct deployment *deployment, struct selection *selection, int index,
                           struct error *error)
{
    static const struct replica nobody;
    CLEANUP(accountant_clear) struct accountant accountant = { 0 };
    struct replica *replica = index < 0 ? NULL : &deployment->replicas.items[index];
    bool has_any = false;

    for (size_t i = 0; i < selection->count; i++)
        has_any |= is_served_by(&selection->items[i].request, index);

    int r = has_any && replica ? findings_claim(deployment, replica, error) : 0;
    if (!has_any || r < 0)
        return r;

    bool is_whole = accountant_begin(&accountant, replica ?: &nobody);
    for (size_t i = 0; is_whole && i < selection->count; i++)
        is_whole = account_legs(&selection->items[i], &accountant, index);
    return is_whole ? 0 : error_no_memory(error);
}

static int explain(struct session *session, const char *id, struct selection *selection,
                   json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(deployment) deployment = NULL;
    AUTO(counters) counters = NULL;
    AUTO(gauges) gauges = NULL;
    int r = workload_load(&workload, session, error);

    if (r >= 0 && id)
        r = find_ids(selection, session, id, error);
    if (r >= 0)
        r = deployment_new(&deployment, session, workload, error);
    if (r >= 0)
        r = deployment_add_requests(deployment, select_request, selection, error);
    if (r < 0)
        return r;
    prune(selection);
    if (id && selection->count == 0)
        return error_set(error, -ENOENT, "no_such_request",
                         "session %s has no request with the id '%.200s'%s; ask for the slowest to "
                         "see some ids",
                         session->id, id,
                         !selection->ids.count ? ""
                         : selection->serial   ? " and that serial"
                                               : " in that part of it");
    r = findings_load_gauges(&gauges, &counters, session, error);
    deployment->gauges = gauges;
    for (int index = -1; r >= 0 && index < (int)deployment->replicas.count; index++)
        r = account_replica(deployment, selection, index, error);
    if (r < 0)
        return r;

    json_auto_t *answer = id ? describe_request(deployment, selection->items, selection->ids.count)
                             : describe_slowest(deployment, selection);
    r = answer ? workload_check(workload, error) : error_no_memory(error);
    if (r >= 0)
        *ret = TAKE(answer);
    return r;
}

int explain_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    const char *id = params_text(params, "request", NULL);
    size_t wanted = params_integer(params, "slowest", 1);
    AUTO(selection) selection =
        calloc(1, sizeof(*selection) + 2 * wanted * sizeof(struct explained));

    if (!selection)
        return error_no_memory(error);
    if (id && json_object_get(params, "slowest"))
        return error_set(error, -EINVAL, "invalid_parameter",
                         "give either a request or a number of slowest ones, not both");
    selection->serial = params_integer(params, "serial", 0);
    if (selection->serial && !id)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "a serial chooses among the requests with one id; give the request too");
    selection->is_by_ttft = text_equal(params_text(params, "sort", "e2e"), "ttft");
    selection->is_by_id = id;
    selection->next_id = spool_open(&selection->ids);
    selection->wanted = wanted;

    int r = filter_part(session, params, &selection->arrivals, error);
    return r < 0 ? r : explain(session, id, selection, ret, error);
}
