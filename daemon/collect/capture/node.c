#include "collect/capture/node.h"

#include <sys/param.h>

#include "base/json.h"
#include "collect/agents/census.h"
#include "collect/agents/stack_poll.h"
#include "collect/capture/kernel_level.h"
#include "collect/capture/notes.h"
#include "collect/sampling/links.h"
#include "proto/clock.h"

#define ENGINE_WINDOWS_MAX 32
#define USER_WINDOWS_MAX 16

struct node {
    struct capture_shared shared;
    struct node_handlers handlers;
    TAILQ_HEAD(, capture) captures, snapshots;
    struct tracker *tracker;
    const struct watch_limits *watch_limits;
    struct stack_polls stack_polls;
    unsigned sample_hz;
};

static void offer_to_captures(struct node *node, struct peer *peer)
{
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        if (members_offer(capture, peer))
            return;
}

/* Any may only now have named its instance, or have become part of another through a namesake. */
static void reassign_peers(struct node *node)
{
    struct peer *peer;

    TAILQ_FOREACH (peer, listener_peers(node->shared.listener), link) {
        if (peer->member && !selection_has(peer->member->selection, peer)) {
            peer_set_window(peer, false, 0);
            capture_note_departure(peer->member->capture, peer->member);
        }
        if (peer->reader)
            offer_to_captures(node, peer);
    }
}

static void on_hello(void *context, struct peer *peer)
{
    struct node *node = context;

    peer->tracked.tracker = node->tracker;
    peer->tracked.clock_offset_ns = peer_clock_offset_ns(peer);
    peer->tracked.connected_ns = peer->connected_ns;
    peer->recorder_stack_hz = node->shared.limits.stack_hz;
    copies_join(listener_peers(node->shared.listener), peer);
    if (node->shared.recorder)
        recorder_note_arrival(node->shared.recorder, peer);
    reassign_peers(node);
    if (!peer->member)
        peer_set_window(peer, false, 0); /* it is waiting to hear either way */
    if (peer->credentials.pid > 0)
        sampler_watch(node->shared.sampler, peer->credentials.pid);
}

static void on_facts(void *context, UNUSED struct peer *peer)
{
    reassign_peers(context);
}

static void on_acknowledge(UNUSED void *context, struct peer *peer)
{
    if (peer->member)
        capture_note_acknowledgement(peer->member->capture);
}

static void on_window_request(void *context, const struct window_request *request)
{
    struct node *node = context;
    struct window_request resolved = *request;

    copies_resolve(listener_peers(node->shared.listener), &resolved);
    reassign_peers(node);
    node->handlers.on_window_request(node->handlers.context, &resolved);
}

static bool is_front(const struct peer *peer)
{
    return strstr(peer_fact(peer, "role", ""), "front");
}

/* With its last process, or its last front end: the workers of a killed server can linger. */
static bool dies_with(struct node *node, const struct selection *engine, const struct peer *leaver)
{
    struct peer *peer;

    if (!leaver->reader || !selection_has(engine, leaver))
        return false;
    TAILQ_FOREACH (peer, listener_peers(node->shared.listener), link)
        if (peer != leaver && peer->reader && selection_has(engine, peer) &&
            (is_front(peer) || !is_front(leaver)))
            return false;
    return true;
}

/* Nobody would stop it, and it would keep out the operator's window and the next engine's. */
static void close_orphaned_windows(struct node *node, const struct peer *leaver)
{
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        if (capture->has_scope && dies_with(node, &capture->selection, leaver))
            capture_stop(capture, "engine_gone", NULL);
}

static void on_gone(void *context, struct peer *peer, const char *problem)
{
    struct node *node = context;
    const struct refusal *refusal =
        problem ? listener_refuse(node->shared.listener, peer, problem) : NULL;
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        capture_warn_of_refusal(capture, refusal);
    if (peer->member)
        capture_note_departure(peer->member->capture, peer->member);
    close_orphaned_windows(node, peer);
    if (node->shared.recorder)
        recorder_note_departure(node->shared.recorder, peer);
    if (peer->reader && peer->credentials.pid > 0)
        sampler_unwatch(node->shared.sampler, peer->credentials.pid);
    node->handlers.on_departure(node->handlers.context, peer);
    stack_polls_take(&node->stack_polls, peer, NULL, 0);
    copies_leave(peer);
    listener_drop(node->shared.listener, peer);
}

static void on_stacks(void *context, struct peer *peer, const char *records, size_t size)
{
    stack_polls_take(&((struct node *)context)->stack_polls, peer, records, size);
}

static const struct peer_handlers peer_handlers = { on_hello,          on_facts, on_acknowledge,
                                                    on_window_request, on_gone,  on_stacks };

static void on_samples(void *context, const struct sample *samples, size_t count)
{
    struct node *node = context;
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        capture_note_samples(capture, samples, count);
    if (node->shared.recorder)
        recorder_note_samples(node->shared.recorder, samples, count);
}

static void on_devices(void *context)
{
    struct node *node = context;
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        capture_note_devices(capture);
    if (node->shared.recorder && node->shared.sampler)
        recorder_note_devices(node->shared.recorder, node->shared.sampler);
}

static void adjust_sampling(struct node *node, bool is_sample_due)
{
    unsigned hz = node->shared.recorder ? node->shared.limits.sample_hz : SAMPLER_IDLE_HZ;
    bool is_recording = node->shared.recorder;
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link) {
        if (!capture_is_recording(capture))
            continue;
        hz = MAX(hz, capture->start.sample_hz);
        is_recording = true;
    }
    links_set_recording(sampler_links(node->shared.sampler), is_recording);
    if (hz != node->sample_hz || is_sample_due)
        sampler_set_rate(node->shared.sampler, node->sample_hz = hz);
}

static void on_capture_change(void *context, struct capture *capture)
{
    struct node *node = context;

    adjust_sampling(node, capture_is_recording(capture));
    if (capture->state != CAPTURE_FINISHED)
        return;
    if (capture->is_snapshot)
        TAILQ_REMOVE(&node->snapshots, capture, link);
    else
        TAILQ_REMOVE(&node->captures, capture, link);
    node->handlers.on_capture_finished(node->handlers.context, capture);
    capture_free(capture);
}

static bool on_order(void *context, struct capture *capture, const struct operator_order *order)
{
    struct node *node = context;

    return node->handlers.on_order(node->handlers.context, capture, order);
}

static bool is_profiled(void *context, int device)
{
    struct node *node = context;
    const struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        if (kernel_level_runs_on(capture, device))
            return true;
    return node->handlers.is_profiled(node->handlers.context, device);
}

int node_new(struct node **ret, sd_event *event, struct store *store,
             const struct node_settings *settings, const struct node_handlers *handlers,
             struct error *error)
{
    AUTO(node) node = malloc(sizeof(*node));

    if (!node)
        return error_no_memory(error);
    *node = (struct node){
        .shared = {
            .event = event,
            .store = store,
            .limits = settings->limits,
            .calibration = clock_pair_now(),
            .on_change = on_capture_change,
            .on_order = on_order,
            .context = node,
        },
        .handlers = *handlers,
        .tracker = calloc(1, sizeof(struct tracker)), /* large, and mostly never touched */
        .watch_limits = settings->watch_limits,
        .captures = TAILQ_HEAD_INITIALIZER(node->captures),
        .snapshots = TAILQ_HEAD_INITIALIZER(node->snapshots),
        .sample_hz = SAMPLER_IDLE_HZ,
    };
    if (!node->tracker)
        return error_no_memory(error);

    int r =
        listener_new(&node->shared.listener, event, &settings->socket, &peer_handlers, node, error);
    r = r
            ?: sampler_new(&node->shared.sampler, event, settings->dcmi,
                           &(struct sampler_sink){ on_samples, on_devices, node, is_profiled },
                           error);
    if (r < 0)
        return r;
    adjust_sampling(node, false);

    *ret = TAKE(node);
    return 0;
}

void node_free(struct node *node)
{
    if (!node)
        return;
    if (node->tracker)
        node->tracker->watch.limits = NULL; /* what settles now is too late to be saved */
    recorder_free(node->shared.recorder);
    listener_free(node->shared.listener);
    sampler_free(node->shared.sampler);
    free(node->tracker);
    free(node);
}

void node_set_limits(struct node *node, const struct capture_limits *limits)
{
    struct peer *peer;

    node->shared.limits = *limits;
    adjust_sampling(node, false);
    TAILQ_FOREACH (peer, listener_peers(node->shared.listener), link) {
        bool has_changed = peer->recorder_stack_hz != limits->stack_hz;

        peer->recorder_stack_hz = limits->stack_hz;
        if (has_changed && peer->sequence && !peer->member)
            peer_set_window(peer, false, 0);
    }
}

static int start_recorder(struct node *node, const struct recorder_settings *settings,
                          struct error *error)
{
    struct capture_shared *shared = &node->shared;
    struct peer *peer;
    int r = recorder_new(&shared->recorder, shared->event, settings, node->tracker, error);

    if (r < 0)
        return r;
    node->tracker->watch =
        (struct watch){ node->watch_limits, node->handlers.on_trigger, node->handlers.context };
    TAILQ_FOREACH (peer, listener_peers(shared->listener), link) {
        if (!peer->reader)
            continue;
        recorder_note_arrival(shared->recorder, peer);
        if (!peer->member)
            peer_set_window(peer, false, 0);
    }
    recorder_note_devices(shared->recorder, shared->sampler);
    return 0;
}

static void stop_recorder(struct node *node)
{
    struct peer *peer;

    node->tracker->watch.limits = NULL;
    recorder_free(TAKE(node->shared.recorder));
    TAILQ_FOREACH (peer, listener_peers(node->shared.listener), link)
        if (peer->window && !(peer->member && capture_is_recording(peer->member->capture)))
            peer_set_window(peer, false, 0);
}

int node_set_recorder(struct node *node, const struct recorder_settings *settings,
                      struct error *error)
{
    int r = 0;

    if (node->shared.recorder && settings->span_ns)
        recorder_resize(node->shared.recorder, settings);
    else if (node->shared.recorder)
        stop_recorder(node);
    else if (settings->span_ns)
        r = start_recorder(node, settings, error);
    adjust_sampling(node, false);
    return r;
}

struct capture *node_first_capture(struct node *node)
{
    return TAILQ_FIRST(&node->captures);
}

struct capture *node_find_capture(struct node *node, const struct engine_scope *scope)
{
    struct capture *capture;

    TAILQ_FOREACH (capture, &node->captures, link)
        if (!scope || (capture->has_scope && scope_equal(scope, &capture->scope)))
            return capture;
    return NULL;
}

static int check_vacancy(struct node *node, const struct engine_scope *scope, struct error *error)
{
    struct capture *capture;
    unsigned count = 0, own = 0;

    TAILQ_FOREACH (capture, &node->captures, link) {
        if (!scope || !capture->has_scope || scope_equal(scope, &capture->scope))
            return error_set(
                error, -EBUSY, "already_recording",
                "session %s is open; end it first, with 'npuprof stop' or POST /stop_profile%s",
                capture->id, scope && !capture->has_scope ? " to npuprofd's own port" : "");
        count++;
        own += capture->scope.uid == scope->uid;
    }
    if (count == ENGINE_WINDOWS_MAX || own == USER_WINDOWS_MAX)
        return error_set(error, -EBUSY, "too_many_windows",
                         "engines may have %d windows open, and one user's %d; stop one first",
                         ENGINE_WINDOWS_MAX, USER_WINDOWS_MAX);
    return 0;
}

static int check_recorder(const struct node *node, struct error *error)
{
    if (node->shared.recorder)
        return 0;
    return error_set(error, -EBUSY, "recorder_off",
                     "the flight recorder is off, so the past is not kept; 'npuprof recorder on' "
                     "turns it on, and so does recorder in the configuration, or --recorder 30s");
}

int node_start(struct node *node, const struct start *start, const struct engine_scope *scope,
               struct waiter *waiter, struct error *error)
{
    enum session_opener opener = scope ? OPENER_ENGINE : OPENER_OPERATOR;
    struct capture *capture;
    int r = start->before_ns ? check_recorder(node, error) : 0;

    r = r ?: check_vacancy(node, scope, error);
    r = r ?: capture_new(&capture, &node->shared, start, opener, scope, error);
    if (r < 0)
        return r;
    TAILQ_INSERT_TAIL(&node->captures, capture, link);
    capture_start(capture, waiter);
    return 0;
}

int node_snapshot(struct node *node, const struct start *start, bool is_triggered,
                  struct waiter *waiter, struct error *error)
{
    enum session_opener opener = is_triggered ? OPENER_TRIGGER : OPENER_OPERATOR;
    struct capture *capture;

    if (node_last_snapshot(node) && !is_triggered)
        return error_set(error, -EBUSY, "already_saving",
                         "the recorder is being saved as session %s; try again in a moment",
                         node_last_snapshot(node)->id);

    int r = check_recorder(node, error);
    r = r ?: capture_new(&capture, &node->shared, start, opener, NULL, error);
    if (r < 0)
        return r;
    TAILQ_INSERT_HEAD(&node->snapshots, capture, link);
    capture_snapshot(capture, is_triggered, waiter);
    return 0;
}

const struct capture *node_last_snapshot(const struct node *node)
{
    return TAILQ_FIRST(&node->snapshots);
}

bool node_is_busy(const struct node *node)
{
    return node_last_snapshot(node) || !TAILQ_EMPTY(&node->captures) ||
           !LIST_EMPTY(&node->stack_polls);
}

int node_poll_stacks(struct node *node, const json_t *params,
                     void (*answer)(void *context, json_t *result), void *context,
                     struct error *error)
{
    struct stack_query query = { params, node->shared.limits.agent_timeout_ns, answer, context };

    return stack_polls_start(&node->stack_polls, node->shared.event,
                             listener_peers(node->shared.listener), &query, error);
}

json_t *node_describe_recorder(const struct node *node)
{
    return node->shared.recorder ? recorder_describe(node->shared.recorder) : json_null();
}

const char *node_socket(const struct node *node)
{
    return listener_path(node->shared.listener);
}

struct peers *node_peers(struct node *node)
{
    return listener_peers(node->shared.listener);
}

const struct sampler *node_sampler(const struct node *node)
{
    return node->shared.sampler;
}

struct models *node_models(struct node *node)
{
    tracker_settle(node->tracker, monotonic_ns());
    return &node->tracker->models;
}

json_t *node_describe_agents(struct node *node)
{
    return census_describe_agents(listener_peers(node->shared.listener), node->shared.sampler);
}

json_t *node_describe_engines(struct node *node)
{
    return census_describe_engines(listener_peers(node->shared.listener));
}

unsigned node_count_agents(struct node *node)
{
    return census_count_agents(listener_peers(node->shared.listener));
}

json_t *node_warnings(const struct node *node)
{
    const struct refusal *refusal = listener_refusal(node->shared.listener);
    const char *problems[] = { sampler_problem(node->shared.sampler),
                               refusal ? refusal->error.message : NULL };
    json_t *warnings = json_array();

    for (size_t i = 0; i < LENGTH(problems); i++)
        if (problems[i])
            json_array_append_new(warnings, json_text_or_null(problems[i]));
    return warnings;
}
