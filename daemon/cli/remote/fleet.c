#include "cli/remote/fleet.h"

#include <sys/param.h>
#include <sys/resource.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "proto/clock.h"
#include "session/fleet.h"

#define PATIENCE_NS (10 * NS_PER_S)
#define LONG_PATIENCE_NS (300 * NS_PER_S)

/* The shortest round trip counts. A few are enough unless all of them were slow. */
#define ROUNDS_MIN 8
#define ROUNDS_MAX 32
#define GOOD_BOUND_US 200
#define MEASURING_NS (250 * NS_PER_MS)

const struct param nodes_options[] = {
    { "nodes", PARAM_TEXT, 1, 1 << 20,
      .help = "On all these daemons: HOST[:PORT],..., a file of them, or a DNS name" },
    { "timeout", PARAM_DURATION, 0.01, 3600,
      .help = "With --nodes: how long a node may take to answer" },
    { 0 },
};

const struct param capture_options[] = {
    { "capture", PARAM_TEXT, 1, FLEET_ID_SIZE - 1, .help = "With --nodes: the capture's id" },
    { 0 },
};

void fleet_free(struct fleet *fleet)
{
    if (!fleet)
        return;
    client_pool_free(fleet->pool);
    VECTOR_FOREACH (node, &fleet->nodes) {
        json_decref(node->answer);
        json_decref(node->reading);
        fclosep(&node->download);
    }
    vector_clear(&fleet->nodes);
    node_list_clear(&fleet->list);
    free(fleet);
}

void fleet_allow_descriptors(size_t nodes)
{
    rlim_t needed = 3 * nodes + 64;
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= needed)
        return;
    limit.rlim_cur = needed < limit.rlim_max ? needed : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int fleet_new(struct fleet **ret, const struct invocation *call, struct error *error)
{
    AUTO(fleet) fleet = calloc(1, sizeof(*fleet));

    if (!fleet)
        return error_no_memory(error);
    STAILQ_INIT(&fleet->queue);
    snprintf(fleet->capture, sizeof(fleet->capture), "%s",
             params_text(call->options, "capture", ""));

    int r = node_list_read(&fleet->list, params_text(call->options, "nodes", ""), error)
                ?: client_pool_new(&fleet->pool, fleet->list.count, error);
    if (r < 0)
        return r;
    VECTOR_FOREACH (entry, &fleet->list) {
        entry->target.patience_ns = params_ns(call->options, "timeout", PATIENCE_NS);
        if (!vector_push(&fleet->nodes, (struct fleet_node){ fleet, entry, entry->target }))
            return error_no_memory(error);
    }
    fleet_allow_descriptors(fleet->nodes.count);

    *ret = TAKE(fleet);
    return 0;
}

void fleet_fail(struct fleet_node *node, const char *code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    text_vprint(node->error.message, sizeof(node->error.message), format, arguments);
    va_end(arguments);
    snprintf(node->code, sizeof(node->code), "%s", code);
    node->error.code = node->code;
    node->has_failed = true;
}

static void send_call(struct fleet_node *node, const char *method, const char *route,
                      const json_t *params, client_callback *done)
{
    struct client_request request = { &node->target,  method, route, params,
                                      node->download, done,   node };

    client_pool_send(node->fleet->pool, &request);
}

static void on_reply(void *context, const struct client_reply *reply)
{
    struct fleet_node *node = context;

    node->target.patience_ns = node->entry->target.patience_ns;
    if (reply->result >= 0 || (node->may_refuse && reply->result == -EREMOTEIO))
        node->next(node, reply->body);
    else
        fleet_fail(node, reply->error.code, "%s", reply->error.message);
}

void fleet_ask(struct fleet_node *node, const char *method, const char *route, const json_t *params,
               fleet_step *next)
{
    node->next = next;
    node->may_refuse = false;
    send_call(node, method, route, params, on_reply);
}

void fleet_ask_patiently(struct fleet_node *node, const char *method, const char *route,
                         const json_t *params, fleet_step *next)
{
    node->target.patience_ns = MAX(node->target.patience_ns, LONG_PATIENCE_NS);
    fleet_ask(node, method, route, params, next);
}

void fleet_try(struct fleet_node *node, const char *method, const char *route, const json_t *params,
               fleet_step *next)
{
    node->next = next;
    node->may_refuse = true;
    send_call(node, method, route, params, on_reply);
}

void fleet_done(UNUSED struct fleet_node *node, UNUSED json_t *answer)
{
}

int fleet_run(struct fleet *fleet, fleet_step *first, struct error *error)
{
    VECTOR_FOREACH (node, &fleet->nodes)
        if (!node->has_failed)
            first(node, NULL);
    return client_pool_run(fleet->pool, error);
}

/* The daemon read its clock between our two readings. Each rounding adds a microsecond. */
static void note_round_trip(struct fleet_node *node, const struct client_reply *reply)
{
    int64_t half_ns = (reply->received_ns - reply->sent_ns) / 2;
    int64_t middle_ns = reply->sent_ns + half_ns, bound_us = half_ns / NS_PER_US + 3;
    int64_t unix_ns = clock_ns(CLOCK_REALTIME) - (clock_ns(CLIENT_CLOCK) - middle_ns);

    if (bound_us >= params_integer(node->reading, "bound_us", INT64_MAX))
        return;
    json_decref(node->reading);
    // clang-format off
    node->reading = json_pack("{s:O, s:O, s:s, s:I, s:I, s:I}",
                              "clock", json_object_get(reply->body, "clock"),
                              "monotonic_us", json_object_get(reply->body, "monotonic_us"),
                              "reference", clock_name(),
                              "reference_us", (json_int_t)(middle_ns / NS_PER_US),
                              "reference_unix_us", (json_int_t)(unix_ns / NS_PER_US),
                              "bound_us", (json_int_t)bound_us);
    // clang-format on
}

static bool is_measured(const struct fleet_node *node)
{
    bool is_good = params_integer(node->reading, "bound_us", 0) <= GOOD_BOUND_US;

    return node->rounds >= (is_good ? ROUNDS_MIN : ROUNDS_MAX) ||
           (node->rounds > 1 && monotonic_ns() - node->measuring_since_ns > MEASURING_NS);
}

static void give_turns(struct fleet *fleet);

static void on_round_trip(void *context, const struct client_reply *reply)
{
    struct fleet_node *node = context;

    node->rounds++;
    if (reply->result >= 0)
        note_round_trip(node, reply);
    if (reply->result >= 0 && !is_measured(node)) {
        send_call(node, "GET", "/clock", NULL, on_round_trip);
        return;
    }
    node->fleet->measuring--;
    give_turns(node->fleet);
    if (reply->result >= 0 || reply->result == -EREMOTEIO)
        node->after_measuring(node, NULL);
    else
        fleet_fail(node, reply->error.code, "%s", reply->error.message);
}

/* A few at a time: an answer that waits for us to read others' lengthens its round trip. */
static void give_turns(struct fleet *fleet)
{
    while (fleet->measuring < 3 + fleet->nodes.count / 32 && !STAILQ_EMPTY(&fleet->queue)) {
        struct fleet_node *node = STAILQ_FIRST(&fleet->queue);

        STAILQ_REMOVE_HEAD(&fleet->queue, link);
        fleet->measuring++;
        node->rounds = 0;
        node->measuring_since_ns = monotonic_ns();
        send_call(node, "GET", "/clock", NULL, on_round_trip);
    }
}

void fleet_measure(struct fleet_node *node, fleet_step *next)
{
    json_decref(TAKE(node->reading));
    node->after_measuring = next;
    STAILQ_INSERT_TAIL(&node->fleet->queue, node, link);
    give_turns(node->fleet);
}

bool fleet_adopt(struct fleet_node *node, const json_t *sessions)
{
    const char *wanted = node->fleet->capture;

    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        const char *capture = params_text(json_at(session, "labels"), LABEL_CAPTURE, NULL);

        if (!capture || (wanted[0] && !text_equal(capture, wanted)))
            continue;
        snprintf(node->session, sizeof(node->session), "%s", params_text(session, "id", ""));
        snprintf(node->capture, sizeof(node->capture), "%s", capture);
        node->place = strtol(params_text(json_at(session, "labels"), LABEL_PLACE, ""), NULL, 10);
        node->was_open = text_equal(params_text(session, "state", ""), "recording");
        return true;
    }
    return false;
}

bool fleet_adopt_stored(struct fleet_node *node, const json_t *listing)
{
    const char *wanted = node->fleet->capture;

    if (fleet_adopt(node, json_at(listing, "sessions")))
        return true;
    fleet_fail(node, "no_such_session", "it has no session of %s%s",
               wanted[0] ? "capture " : "a capture that was started with --nodes", wanted);
    return false;
}

/* An id begins with its time. */
static bool is_later(const struct fleet_node *a, const struct fleet_node *b)
{
    return a->was_open != b->was_open ? a->was_open : strcmp(a->capture, b->capture) > 0;
}

void fleet_settle(struct fleet *fleet)
{
    const struct fleet_node *latest = NULL;

    VECTOR_FOREACH (node, &fleet->nodes)
        if (!latest || is_later(node, latest))
            latest = node;
    if (latest && !fleet->capture[0])
        memcpy(fleet->capture, latest->capture, sizeof(fleet->capture));
    VECTOR_FOREACH (node, &fleet->nodes) {
        if (!node->has_failed && !text_equal(node->capture, fleet->capture))
            fleet_fail(node, "no_such_session", "its latest capture is %s, not %s", node->capture,
                       fleet->capture);
        for (const struct fleet_node *other = fleet->nodes.items; !node->has_failed && other < node;
             other++)
            if (!other->has_failed && text_equal(other->session, node->session) &&
                other->place == node->place)
                fleet_fail(node, "same_session", "it is the same daemon as %s", other->entry->name);
    }
}

size_t fleet_count_failures(const struct fleet *fleet)
{
    size_t count = 0;

    VECTOR_FOREACH (node, &fleet->nodes)
        count += node->has_failed;
    return count;
}

int fleet_report(const struct fleet *fleet, struct error *error)
{
    size_t failures = fleet_count_failures(fleet);
    const struct fleet_node *first = fleet->nodes.items;

    terminal_progress_end();
    VECTOR_FOREACH (node, &fleet->nodes)
        if (node->has_failed && fleet->nodes.count > 1)
            say(stderr, "npuprof: node %s: %s", node->entry->name, node->error.message);
    if (failures < fleet->nodes.count)
        return failures > 0 ? EXIT_INCONCLUSIVE : 0;
    return error_set(error, -EIO, "all_nodes_failed", "%s %s: %.350s",
                     failures > 1 ? "every node failed; the first is" : "node", first->entry->name,
                     first->error.message);
}

static json_t *describe_node(const struct fleet_node *node, const char *key)
{
    double bound_us = params_number(node->reading, "bound_us", 0);

    // clang-format off
    return json_pack("{s:s, s:s, s:o, s:o?, s:o?, s:O?}",
                     "name", node->entry->name,
                     "url", node->entry->target.url,
                     "session", json_text_or_null(node->session[0] ? node->session : NULL),
                     "clock_bound_ms", node->reading ? json_real(bound_us / 1000) : NULL,
                     "error", node->has_failed ? json_of_error(&node->error) : NULL,
                     key, node->has_failed ? NULL : node->answer);
    // clang-format on
}

json_t *fleet_describe(const struct fleet *fleet, const char *key)
{
    json_t *nodes = json_array();

    VECTOR_FOREACH (node, &fleet->nodes)
        json_array_append_new(nodes, describe_node(node, key));
    return json_pack("{s:o, s:o}", "capture",
                     json_text_or_null(fleet->capture[0] ? fleet->capture : NULL), "nodes", nodes);
}
