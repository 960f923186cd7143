#include "collect/capture/orders.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/params.h"
#include "base/text.h"
#include "collect/capture/notes.h"

#include "proto/datagram.h"
#include "session/record/sources.h"

/* A profiler keeps its events in the worker's memory, and makes gigabytes in a minute. */
#define STEPS_DEFAULT 10
#define STEPS_MAX 1000
#define SECONDS_DEFAULT 5.0
#define SECONDS_MAX 60.0

#define refuse(error, ...) error_set(error, -EINVAL, "invalid_parameter", __VA_ARGS__)

static bool is_wanted(const json_t *params)
{
    return !text_equal(params_text(params, "level", "service"), "service");
}

static const char *depth(const json_t *params)
{
    const char *level = params_text(params, "level", "");

    return text_equal(level, "operator") ? "Level1" : level;
}

static bool has_core_counters(const json_t *params)
{
    return text_equal(depth(params), "Level1") || text_equal(depth(params), "Level2");
}

static int check_ranks(const json_t *ranks, struct error *error)
{
    json_t *rank;
    size_t i;

    json_array_foreach (ranks, i, rank)
        if (json_string_value(rank)[strspn(json_string_value(rank), "0123456789")])
            return refuse(error, "'ranks' must be a list of numbers, such as 0,1");
    return 0;
}

int orders_check(const json_t *params, struct error *error)
{
    static const char *const options[] = { "aic_metrics", "stacks", "shapes", "memory", "ranks" };

    for (size_t i = 0; i < LENGTH(options); i++) {
        const json_t *value = json_object_get(params, options[i]);

        if (value && !json_is_false(value) && !is_wanted(params))
            return refuse(error, "'%s' needs level=operator", options[i]);
    }
    if (!is_wanted(params))
        return 0;
    if (params_integer(params, "start_step", 0))
        return refuse(error, "'start_step' does not go with an operator level; use 'delay'");
    if (!has_core_counters(params) &&
        !text_equal(params_text(params, "aic_metrics", "AiCoreNone"), "AiCoreNone"))
        return refuse(error, "'aic_metrics' needs level=operator, Level1 or Level2");
    return check_ranks(json_object_get(params, "ranks"), error);
}

/* Each data-parallel replica counts its ranks from 0, but HCCL and its profiles count through. */
static int64_t job_rank(const struct peer *peer)
{
    int64_t rank = facts_number(peer->facts, "job_rank");

    return rank >= 0 ? rank : facts_number(peer->facts, "rank");
}

static bool is_rank_of(const struct peer *peer, const json_t *rank)
{
    return strtoll(json_string_value(rank), NULL, 10) == job_rank(peer);
}

static bool is_chosen(const json_t *params, const struct peer *peer)
{
    json_t *ranks = json_object_get(params, "ranks"), *rank;
    size_t i;

    if (!is_wanted(params) || !peer_fact(peer, "takes_operator_orders", NULL))
        return false;
    json_array_foreach (ranks, i, rank)
        if (is_rank_of(peer, rank))
            return true;
    return !ranks;
}

static json_t *describe_order(const json_t *params, const char *ticket)
{
    bool has_length = json_object_get(params, "num_steps") || json_object_get(params, "duration");
    int64_t steps = params_integer(params, "num_steps", has_length ? STEPS_MAX : STEPS_DEFAULT);
    const char *metrics = has_core_counters(params) ? "PipeUtilization" : "AiCoreNone";

    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:b, s:b, s:b, s:I, s:f}",
                     "ticket", ticket,
                     "level", depth(params),
                     "aic_metrics", params_text(params, "aic_metrics", metrics),
                     "stacks", params_flag(params, "stacks", false),
                     "shapes", params_flag(params, "shapes", false),
                     "memory", params_flag(params, "memory", false),
                     "steps", (json_int_t)MIN(steps, STEPS_MAX),
                     "seconds", has_length ? SECONDS_MAX : SECONDS_DEFAULT);
    // clang-format on
}

static bool make_ticket(char ticket[static TICKET_SIZE])
{
    uint64_t halves[2];

    if (getrandom(halves, sizeof(halves), GRND_NONBLOCK) != sizeof(halves))
        return false;
    snprintf(ticket, TICKET_SIZE, "%016" PRIx64 "%016" PRIx64, halves[0], halves[1]);
    return true;
}

static bool send_order(const struct peer *peer, const json_t *params, const char *ticket)
{
    struct control_order message = { CONTROL_OPERATOR_ORDER };
    json_auto_t *order = describe_order(params, ticket);
    size_t size = json_dumpb(order, message.json, sizeof(message.json), JSON_COMPACT);

    return size > 0 && size < sizeof(message.json) &&
           datagram_send(peer->fd, &message, sizeof(message), -1) == 0;
}

bool orders_give(struct capture *capture, struct peer *peer, uint32_t source)
{
    struct operator_order order = { .process = source + 1,
                                    .credentials = peer->credentials,
                                    .rank = job_rank(peer) };
    char label[PEER_LABEL_SIZE];

    if (!is_chosen(capture->params, peer))
        return false;
    if (make_ticket(order.ticket) && send_order(peer, capture->params, order.ticket) &&
        capture->shared->on_order(capture->shared->context, capture, &order))
        return true;
    capture_warn(capture, "no_operator_order",
                 "%s records no operators: it takes no messages, or too many captures are still "
                 "being parsed",
                 peer_label(peer, label));
    return false;
}

void orders_note_facts(struct capture *capture, const struct operator_order *order, json_t *facts)
{
    const char *key;
    json_t *value;

    if (capture->state < CAPTURE_FINISHING && !consumer_is_swamped(capture->consumer))
        json_object_foreach (facts, key, value)
            consumer_enqueue(capture->consumer,
                             &(struct packet){ PACKET_FACT, (uint32_t)order->process - 1,
                                               .text = key, .detail = json_string_value(value) });
    json_decref(facts);
}

/* `rank` may be NULL, for any. */
static bool has_worker(const struct capture *capture, const json_t *rank)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        if (is_chosen(capture->params, member->peer) && (!rank || is_rank_of(member->peer, rank)))
            return true;
    return false;
}

void orders_warn_of_start(struct capture *capture)
{
    json_t *ranks = json_object_get(capture->params, "ranks"), *rank;
    size_t i;

    if (!is_wanted(capture->params))
        return;
    if (params_integer(capture->params, "num_steps", 0) > STEPS_MAX ||
        params_number(capture->params, "duration", 0) > SECONDS_MAX)
        capture_warn(capture, "operator_limit",
                     "operators are recorded for no more than the first %d steps and %.0f s",
                     STEPS_MAX, SECONDS_MAX);
    if (!ranks && !has_worker(capture, NULL))
        capture_warn(capture, "no_operator_worker",
                     "no worker of vLLM or SGLang was connected at the start to record operators; "
                     "for other programs, see npuprof msprof");
    json_array_foreach (ranks, i, rank)
        if (!has_worker(capture, rank))
            capture_warn(capture, "no_operator_worker",
                         "no worker of rank %s was connected at the start to record operators",
                         json_string_value(rank));
}
