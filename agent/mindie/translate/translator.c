/* Finds what each message means, and when it can be understood. */
#include <stdlib.h>

#include "parts.h"
#include "proto/clock.h"

#define LIVES_MAX 32768
#define DELIVERY_PATIENCE_NS (10 * NS_PER_S) /* a slow client holds its HTTP thread up */
#define LINK_PATIENCE_NS (500 * NS_PER_MS)
#define PARKED_BYTES_MAX (8u << 20)

enum keeping {
    KEEP_SPAN,
    KEEP_BRIEF_SPAN, /* its requests are counted, not listed: the batch has them */
    KEEP_NOTHING,    /* it comes for every token, and says no more than was understood */
};

static const struct meaning {
    const char *name;
    entrant_handler *for_each_request;
    message_handler *for_message;
    enum keeping keeping;
} meanings[] = {
    { "sendResponse", life_on_response, NULL, KEEP_NOTHING },
    { "AppendSlot", NULL, steps_on_cache, KEEP_NOTHING },
    { "Queue", NULL, steps_on_queue, KEEP_NOTHING },
    { "ReqState", life_on_state, NULL, KEEP_NOTHING },
    { "BatchSchedule", NULL, steps_on_schedule, KEEP_BRIEF_SPAN },
    { "batchFrameworkProcessing", NULL, steps_on_schedule, KEEP_BRIEF_SPAN },
    { "Execute", NULL, NULL, KEEP_BRIEF_SPAN },
    { "modelExec", life_on_execution, NULL, KEEP_BRIEF_SPAN },
    { "forward", NULL, steps_on_forward },
    { "encode", life_on_encode },
    { "httpReq", life_on_arrival },
    { "decodeReq", life_on_remote_arrival },
    { "Enqueue", life_on_enqueue },
    { "DecodeEnd", life_on_delivery },
    { "httpRes", life_on_http_end },
    { "prefillRes", life_on_handover },
    { "Allocate", NULL, steps_on_cache },
    { "Free", NULL, steps_on_cache },
    { "SwapIn", NULL, steps_on_cache },
    { "SwapOut", life_on_swap, steps_on_cache },
    { NULL }, /* any other */
};

/* What always holds is a fact; what a reader could trip over, a warning. */
static const struct {
    const char *key, *text;
} derivations[DERIVED_COUNT] = {
    [DERIVED_STEP_TOKENS] = { "derived.step_tokens",
                              "a response is one token; with speculation, as many as its request's "
                              "`iter` has grown by" },
    [DERIVED_BATCH_END] = { "derived.batch_end", "a batch ends at its first response, or with none "
                                                 "at its prompt's next chunk" },
    [DERIVED_BATCH_TOKENS] = { "warning.batch_tokens",
                               "where MindIE states no tokens for a batch, they are derived: 1 for "
                               "a decode, and the prompt, if that is known, for a prefill" },
    [DERIVED_INPUT_TOKENS] = { "warning.input_tokens",
                               "where MindIE states no input tokens, as for /v1/completions, they "
                               "are derived from the prefill, and lack what the prefix cache "
                               "held" },
    [DERIVED_OUTPUT_TOKENS] = { "warning.output_tokens",
                                "where MindIE states no output tokens, they are derived from the "
                                "steps, and lack a few with speculative decoding" },
    [DERIVED_ABORT] = { "warning.abort",
                        "MindIE states no finish reason; 'abort' is derived, for a request whose "
                        "last output no HTTP thread took" },
    [DERIVED_DEVICE_TIME] = { "derived.device_time",
                              "a step's device time is that of its forward span, around which "
                              "MindIE waits for the device; it leaves out the sampling" },
};

/* An event that waits for a link, or behind one that does. */
struct parked {
    STAILQ_ENTRY(parked) next;
    struct mindie_event event;
    size_t size;
    char strings[];
};

bool mindie_has_domain(const char *domains, const char *domain)
{
    size_t size = strlen(domain);

    for (const char *at = domains; at && *at; at = strchr(at, ';') + 1)
        if (strncmp(at, domain, size) == 0 && at[size] == ';')
            return true;
    return !domains;
}

bool mindie_is_setting(const char *key)
{
    static const char *const keys[] = {
        MINDIE_KV_BLOCKS_KEY, "dpRankId", "hostIpList",  "hostname", "isMaster",
        "masterIP",           "msRole",   "npuBlockNum", "ppid",     "rankHostIp",
        "reservedBlockNum",   "Role",
    };

    for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

struct translator *translator_new(const struct mindie_sink *sink, const char *domains)
{
    struct translator *translator = calloc(1, sizeof(*translator));

    if (!translator)
        return NULL;
    translator->sink = sink;
    translator->domains = domains;
    ledger_init(&translator->ledger);
    TAILQ_INIT(&translator->ending);
    STAILQ_INIT(&translator->parked);
    memset(translator->gauges, 0xff, sizeof(translator->gauges)); /* NPUPROF_UNKNOWN */
    return translator;
}

static void unpark_first(struct translator *translator)
{
    struct parked *parked = STAILQ_FIRST(&translator->parked);

    STAILQ_REMOVE_HEAD(&translator->parked, next);
    translator->parked_bytes -= parked->size;
    free(parked);
}

void translator_free(struct translator *translator)
{
    if (!translator)
        return;
    while (translator->ledger.count)
        ledger_remove(&translator->ledger, TAILQ_FIRST(&translator->ledger.by_use));
    while (!STAILQ_EMPTY(&translator->parked))
        unpark_first(translator);
    free(translator);
}

void translator_set_kv_blocks(struct translator *translator, uint32_t blocks)
{
    translator->kv_blocks = blocks;
}

void translator_note(struct translator *translator, void *process, enum derivation derivation)
{
    if (!translator->is_noted[derivation])
        translator->sink->describe(process, derivations[derivation].key,
                                   derivations[derivation].text);
    translator->is_noted[derivation] = true;
}

static const struct meaning *meaning_of(const struct message *message)
{
    const struct meaning *meaning = meanings;

    while (meaning->name && strcmp(meaning->name, message->name) != 0)
        meaning++;
    return meaning;
}

static void visit_requests(struct translator *translator, const struct message *message,
                           entrant_handler *handler)
{
    struct datum rid = message_field(message, "rid");
    struct entrant entrant;

    while (entrant_next(&rid, &entrant)) {
        struct life *life = ledger_enter(&translator->ledger, entrant.id, message->event->process);

        if (life && handler)
            handler(translator, message, &entrant, life);
        if (life && !life->story.is_probe)
            life->story.is_known = true;
    }
}

static void forget_beyond(struct translator *translator, size_t count, uint64_t now_ns)
{
    while (translator->ledger.count > count) {
        struct life *life = TAILQ_FIRST(&translator->ledger.by_use);

        life_settle(translator, life, now_ns);
        ledger_remove(&translator->ledger, life);
    }
}

/* A span that began before the window has no start. The C++ client leaves out its name too. */
static bool is_cut(const struct message *message)
{
    return message->event->is_span && (!message->event->start_ns || !message->name[0]);
}

static void translate(struct translator *translator, const struct message *message)
{
    const struct meaning *meaning = meaning_of(message);

    forget_beyond(translator, LIVES_MAX, message->event->end_ns);
    if (is_cut(message)) {
        /* It may be an httpReq, whose request is then no health check. */
        if (strcmp(message->domain, "Request") == 0 || !message->domain[0])
            visit_requests(translator, message, NULL);
        return;
    }
    if (meaning->for_each_request)
        visit_requests(translator, message, meaning->for_each_request);
    if (meaning->for_message)
        meaning->for_message(translator, message);
    if (meaning->keeping != KEEP_NOTHING)
        span_keep(translator, message, meaning->keeping == KEEP_SPAN);
}

static bool is_number(const char *id)
{
    return !id[strspn(id, "0123456789")];
}

/* MindIE 2's engine numbers its requests, and may use a number before the server has linked it. */
static bool lacks_link(struct translator *translator, const struct message *message)
{
    const struct meaning *meaning = meaning_of(message);
    struct datum rid = message_field(message, "rid");
    struct entrant entrant;

    if (translator->has_responses && !translator->has_links)
        return false;
    if (meaning->for_message != steps_on_schedule &&
        (!meaning->for_each_request || strcmp(message->domain, "Request") == 0))
        return false;
    while (entrant_next(&rid, &entrant))
        if (is_number(entrant.id) && !ledger_find(&translator->ledger, entrant.id))
            return true;
    return false;
}

static bool park(struct translator *translator, const struct mindie_event *event)
{
    size_t size = sizeof(struct parked) + strlen(event->name) + strlen(event->domain) +
                  strlen(event->text) + 3;
    struct parked *parked = malloc(size);

    if (!parked)
        return false;
    *parked = (struct parked){ .event = *event, .size = size };

    char *name = parked->strings, *domain = stpcpy(name, event->name) + 1,
         *text = stpcpy(domain, event->domain) + 1;
    stpcpy(text, event->text);
    parked->event.name = name;
    parked->event.domain = domain;
    parked->event.text = text;
    STAILQ_INSERT_TAIL(&translator->parked, parked, next);
    translator->parked_bytes += size;
    return true;
}

static void release_parked(struct translator *translator, uint64_t now_ns, bool has_new_link)
{
    for (struct parked *parked; (parked = STAILQ_FIRST(&translator->parked)); has_new_link = true) {
        bool is_overdue = now_ns >= parked->event.end_ns + LINK_PATIENCE_NS ||
                          translator->parked_bytes > PARKED_BYTES_MAX;

        if (!is_overdue && !has_new_link)
            return;
        message_read(&translator->message, &parked->event);
        if (!is_overdue && lacks_link(translator, &translator->message))
            return;
        translate(translator, &translator->message);
        unpark_first(translator);
    }
}

/* The new C++ client gives every instant the type of a link, so one is known by its fields. */
static bool take_link(struct translator *translator, struct message *message)
{
    char id[MESSAGE_ID_SIZE], number[MESSAGE_ID_SIZE];

    datum_copy(message_field(message, "from"), id, sizeof(id));
    datum_copy(message_field(message, "to"), number, sizeof(number));
    if (message->event->is_span || !id[0] || !number[0] ||
        (message->name[0] && strcmp(message->name, "Link") != 0))
        return false;
    forget_beyond(translator, LIVES_MAX, message->event->end_ns);
    ledger_link(&translator->ledger, number, id, message->event->process);
    translator->has_links = true;
    stpcpy(message->name, "Link");
    span_keep(translator, message, true);
    return true;
}

void translator_advance(struct translator *translator, uint64_t now_ns)
{
    release_parked(translator, now_ns, false);
    for (struct life *life; (life = TAILQ_FIRST(&translator->ending)) &&
                            now_ns >= life->story.ended_ns + DELIVERY_PATIENCE_NS;)
        life_settle(translator, life, now_ns);
}

void translator_feed(struct translator *translator, const struct mindie_event *event)
{
    struct message *message = &translator->message;

    translator_advance(translator, event->end_ns);
    if (!message_read(message, event)) {
        translator->sink->unreadable(event->process);
        return;
    }
    /* Older clients do not ask about domains. */
    if (message->domain[0] && !mindie_has_domain(translator->domains, message->domain))
        return;
    if (take_link(translator, message)) {
        release_parked(translator, event->end_ns, true);
        return;
    }

    bool must_wait = !STAILQ_EMPTY(&translator->parked) || lacks_link(translator, message);
    if (!must_wait || !park(translator, event))
        translate(translator, message);
}

void translator_finish(struct translator *translator, uint64_t now_ns)
{
    release_parked(translator, UINT64_MAX, false);
    forget_beyond(translator, 0, now_ns);
}
