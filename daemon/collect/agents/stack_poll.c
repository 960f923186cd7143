#include "collect/agents/stack_poll.h"

#include "base/json.h"
#include "base/loop.h"
#include "base/text.h"
#include "collect/agents/catalog.h"
#include "proto/clock.h"
#include "proto/datagram.h"
#include "session/record/decode.h"

#define POLLS_MAX 8
#define FRAMES_MAX 65536 /* in one answer */

struct stack_poll {
    struct stack_query query;
    struct alarm *deadline;
    VECTOR(struct peer *) awaited;
    json_t *threads, *warnings;
    size_t frames;
    LIST_ENTRY(stack_poll) link;
};

static void stack_poll_free(struct stack_poll *poll)
{
    if (!poll)
        return;
    alarm_free(poll->deadline);
    vector_clear(&poll->awaited);
    json_decref(poll->threads);
    json_decref(poll->warnings);
    free(poll);
}
DEFINE_AUTO(stack_poll)

static void warn(struct stack_poll *poll, const struct peer *peer, const char *problem)
{
    char label[PEER_LABEL_SIZE];

    json_array_append_new(poll->warnings, json_sprintf("%s: %s", peer_label(peer, label), problem));
}

static void finish(void *context)
{
    AUTO(stack_poll) poll = context;

    LIST_REMOVE(poll, link);
    VECTOR_FOREACH (peer, &poll->awaited)
        warn(poll, *peer,
             "it did not answer within agent_timeout, so the whole process is stopped or gets no "
             "CPU");
    poll->query.answer(poll->query.context, json_pack("{s:O, s:O}", "threads", poll->threads,
                                                      "warnings", poll->warnings));
}

/* A stopped process is asked only once, or its socket would fill. */
static bool ask(struct stack_poll *poll, struct peer *peer)
{
    uint32_t message = CONTROL_ASK_FOR_STACKS;

    if (!peer_fact(peer, FACT_REPORTS_STACKS, NULL)) {
        warn(poll, peer, peer_fact(peer, "warning.stacks", "its agent samples no Python stacks"));
        return true;
    }
    peer->owes_stacks =
        peer->owes_stacks || datagram_send(peer->fd, &message, sizeof(message), -1) == 0;
    return vector_push(&poll->awaited, peer);
}

static bool is_wanted(const struct stack_query *query, const struct peer *peer)
{
    return !json_object_get(query->params, "instances") ||
           params_has_item(query->params, "instances", peer_fact(peer, "instance", ""));
}

static int check_vacancy(const struct stack_polls *polls, struct error *error)
{
    const struct stack_poll *poll;
    size_t count = 0;

    LIST_FOREACH (poll, polls, link)
        count++;
    if (count < POLLS_MAX)
        return 0;
    return error_set(error, -EAGAIN, "busy", "%d callers are waiting for stacks; try again",
                     POLLS_MAX);
}

int stack_polls_start(struct stack_polls *polls, sd_event *event, struct peers *peers,
                      const struct stack_query *query, struct error *error)
{
    AUTO(stack_poll) poll = malloc(sizeof(*poll));
    struct peer *peer;

    if (!poll)
        return error_no_memory(error);
    *poll = (struct stack_poll){ *query, .threads = json_array(), .warnings = json_array() };

    int r = check_vacancy(polls, error) ?: alarm_new(&poll->deadline, event, finish, poll, error);
    if (r < 0)
        return r;
    TAILQ_FOREACH (peer, peers, link) {
        if (peer->reader)
            peer_read_facts(peer);
        if (peer->reader && is_wanted(query, peer) && !ask(poll, peer))
            return error_no_memory(error);
    }
    alarm_set(poll->deadline, poll->awaited.count ? query->timeout_ns : 0);
    LIST_INSERT_HEAD(polls, poll, link);
    TAKE(poll);
    return 0;
}

/* An agent's names, as arrays of texts. */
struct names {
    json_t *spans, *frames;
};

static void names_clear(struct names *names)
{
    json_decref(names->spans);
    json_decref(names->frames);
}

static void keep_name(void *context, enum catalog_kind kind, const char *key,
                      UNUSED const char *value)
{
    struct names *names = context;
    json_t *list = kind == CATALOG_NAME ? names->spans : names->frames;

    if ((kind == CATALOG_NAME || kind == CATALOG_FRAME_NAME) &&
        json_array_size(list) <= CATALOG_NAMES_MAX)
        json_array_append_new(list, json_text_or_null(key));
}

static struct names read_names(struct peer *peer)
{
    struct names names = { json_pack("[s]", UNNAMED), json_pack("[s]", UNNAMED) };
    uint32_t size = arena_reader_catalog_size(peer->reader);
    AUTO_FREE char *entries = arena_reader_copy_catalog(peer->reader, 0, size);

    if (entries)
        catalog_visit(entries, size, keep_name, &names);
    return names;
}

static json_t *describe_frames(const struct record_frame *frames, size_t depth, const json_t *names)
{
    json_t *list = json_array(), *unnamed = json_array_get(names, 0);

    for (const struct record_frame *frame = frames + depth; frame-- > frames;)
        json_array_append_new(list,
                              json_pack("{s:O, s:O, s:o}", "name",
                                        json_array_get(names, frame->function) ?: unnamed, "file",
                                        json_array_get(names, frame->file) ?: unnamed, "line",
                                        frame->line ? json_integer(frame->line) : json_null()));
    return list;
}

static json_t *describe_thread(const struct peer *peer, const struct record_stack *sample,
                               const struct names *names, json_t *frames)
{
    // clang-format off
    return json_pack("{s:s?, s:s?, s:o, s:i, s:I, s:s?, s:o, s:O?, s:o}",
                     "instance", peer_fact(peer, "instance", NULL),
                     "role", peer_fact(peer, "role", NULL),
                     "rank", json_count_or_null(facts_number(peer->facts, "rank")),
                     "pid", peer->credentials.pid,
                     "tid", (json_int_t)sample->header.argument,
                     "state", record_state_names[sample->state],
                     "holds_gil", sample->gil_hold == GIL_UNKNOWN ? json_null() : json_boolean(sample->gil_hold == GIL_HELD),
                     "span", json_array_get(names->spans, sample->span),
                     "frames", frames);
    // clang-format on
}

static void add_threads(struct stack_poll *poll, struct peer *peer, const char *records,
                        size_t size)
{
    CLEANUP(names_clear) struct names names = read_names(peer);
    const struct record_frame *frames;
    size_t offset = 0, depth;

    if (!size)
        warn(poll, peer, peer_fact(peer, "warning.stacks", "none of its threads is sampled"));
    for (const struct record *record; (record = decode_next(records, size, &offset)) &&
                                      (frames = stack_frames(record, &depth));) {
        poll->frames += depth;
        if (!depth || poll->frames > FRAMES_MAX) {
            warn(poll, peer,
                 depth ? "the answer is full; choose instances"
                       : "a stack changed under each attempt to read it; ask again");
            continue;
        }
        json_array_append_new(poll->threads,
                              describe_thread(peer, (const void *)record, &names,
                                              describe_frames(frames, depth, names.frames)));
    }
}

static bool stop_awaiting(struct stack_poll *poll, const struct peer *peer)
{
    VECTOR_FOREACH (each, &poll->awaited)
        if (*each == peer) {
            *each = poll->awaited.items[--poll->awaited.count];
            return true;
        }
    return false;
}

void stack_polls_take(struct stack_polls *polls, struct peer *peer, const char *records,
                      size_t size)
{
    struct stack_poll *poll;

    peer->owes_stacks = false;
    LIST_FOREACH (poll, polls, link) {
        if (!stop_awaiting(poll, peer))
            continue;
        if (records)
            add_threads(poll, peer, records, size);
        else
            warn(poll, peer, "it left before it had answered");
        if (!poll->awaited.count)
            alarm_set(poll->deadline, 0);
    }
}
