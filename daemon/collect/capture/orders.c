#include "collect/capture/orders.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/random.h>

#include "collect/capture/notes.h"
#include "proto/clock.h"
#include "proto/datagram.h"
#include "session/record/sources.h"

/* A profiler keeps its events in the worker's memory, and makes gigabytes in a minute. */
#define STEPS_DEFAULT 10
#define STEPS_MAX 1000
#define SECONDS_DEFAULT 5.0
#define SECONDS_MAX 60.0

/* A program that states no role may be anything. */
static bool can_obey(const struct start *start, const struct peer *peer)
{
    if (start->kernels)
        return strstr(peer_fact(peer, "role", "worker"), "worker");
    return start->operators.level && peer_fact(peer, "takes_operator_orders", NULL);
}

bool orders_is_chosen(const struct start *start, const struct peer *peer)
{
    const struct operator_options *options = &start->operators;

    if (!can_obey(start, peer))
        return false;
    for (size_t i = 0; i < options->rank_count; i++)
        if (options->ranks[i] == facts_job_rank(peer->facts))
            return true;
    return options->rank_count == 0;
}

static json_t *describe_order(const struct start *start, const char *ticket)
{
    const struct operator_options *options = &start->operators;
    bool has_length = start->num_steps || start->duration_ns;
    int64_t steps = start->num_steps ?: (has_length ? STEPS_MAX : STEPS_DEFAULT);

    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:b, s:b, s:b, s:I, s:f}",
                     "ticket", ticket,
                     "level", options->level,
                     "aic_metrics", options->aic_metrics,
                     "stacks", options->stacks,
                     "shapes", options->shapes,
                     "memory", options->memory,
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

static bool send_order(const struct peer *peer, const struct start *start, const char *ticket)
{
    struct control_order message = { CONTROL_OPERATOR_ORDER };
    json_auto_t *order = describe_order(start, ticket);
    size_t size = json_dumpb(order, message.json, sizeof(message.json), JSON_COMPACT);

    return size > 0 && size < sizeof(message.json) &&
           datagram_send(peer->fd, &message, sizeof(message), -1) == 0;
}

bool orders_give(struct capture *capture, struct peer *peer, uint32_t source)
{
    struct operator_order order = { .process = source + 1,
                                    .credentials = peer->credentials,
                                    .rank = facts_job_rank(peer->facts) };
    char label[PEER_LABEL_SIZE];

    if (!capture->start.operators.level || !orders_is_chosen(&capture->start, peer))
        return false;
    if (make_ticket(order.ticket) && send_order(peer, &capture->start, order.ticket) &&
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
static bool has_worker(const struct capture *capture, const int64_t *rank)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        if (orders_is_chosen(&capture->start, member->peer) &&
            (!rank || *rank == facts_job_rank(member->peer->facts)))
            return true;
    return false;
}

void orders_warn_of_start(struct capture *capture)
{
    const struct start *start = &capture->start;
    const struct operator_options *options = &start->operators;

    if (!options->level && !start->kernels)
        return;
    if (options->level &&
        (start->num_steps > STEPS_MAX || (double)start->duration_ns > SECONDS_MAX * NS_PER_S))
        capture_warn(capture, "operator_limit",
                     "operators are recorded for no more than the first %d steps and %.0f s",
                     STEPS_MAX, SECONDS_MAX);
    if (!options->rank_count && !has_worker(capture, NULL))
        capture_warn(capture, "no_operator_worker",
                     start->kernels ? "no process with the role worker was connected at the start "
                                      "to record kernels"
                                    : "no worker of vLLM or SGLang was connected at the start to "
                                      "record operators; for other programs, see npuprof msprof");
    for (size_t i = 0; i < options->rank_count; i++)
        if (!has_worker(capture, &options->ranks[i]))
            capture_warn(capture, "no_operator_worker",
                         "no worker of rank %jd was connected at the start to record operators",
                         (intmax_t)options->ranks[i]);
}
