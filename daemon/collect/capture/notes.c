#include "collect/capture/notes.h"

#include <stdarg.h>

#include "base/text.h"
#include "collect/capture/host_facts.h"
#include "proto/clock.h"

#define MARKS_MAX 1000
#define REPLY_WARNINGS_MAX 64

void capture_warn(struct capture *capture, const char *code, const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (capture->starter && json_array_size(capture->warnings) < REPLY_WARNINGS_MAX)
        json_array_append_new(capture->warnings, json_string(message));
    if (code && capture->state < CAPTURE_FINISHING && !consumer_is_swamped(capture->consumer))
        consumer_enqueue(capture->consumer,
                         &(struct packet){ PACKET_WARNING, .text = code, .detail = message });
}

/* The summary finds these for itself, so they go only into the start's reply. */
static void warn_about_agents(struct capture *capture)
{
    char label[PEER_LABEL_SIZE];
    struct member *member;
    const char *key;
    json_t *value;

    if (!capture->members.count)
        capture_warn(capture, NULL,
                     "no agent is connected%s, so only counters are recorded; is the npuprof "
                     "package on the engine's PYTHONPATH, and NPUPROF_SOCKET right?",
                     capture->start.instance_count ? " for those instances" : "");
    TAILQ_FOREACH (member, &capture->members.list, link)
        json_object_foreach (member->peer->facts, key, value)
            if (text_after(key, "warning."))
                capture_warn(capture, NULL, "%s: %s", peer_label(member->peer, label),
                             json_string_value(value));
}

static void warn_about_instances(struct capture *capture)
{
    for (size_t i = 0; i < capture->start.instance_count; i++) {
        const char *wanted = capture->start.instances[i];
        bool is_present = false;
        struct member *member;

        TAILQ_FOREACH (member, &capture->members.list, link)
            is_present |= text_equal(peer_fact(member->peer, "instance", ""), wanted) ||
                          text_equal(peer_fact(member->peer, "instance_id", ""), wanted);
        if (!is_present)
            capture_warn(capture, "unknown_instance",
                         "no agent of instance '%s' was connected at the start; 'npuprof agents' "
                         "or GET /agents lists them",
                         wanted);
    }
}

void capture_warn_of_refusal(struct capture *capture, const struct refusal *refusal)
{
    const struct selection *selection = &capture->selection;

    if (refusal && (!selection->scope || selection->scope->uid == refusal->uid))
        capture_warn(capture, "agent_refused", "%s", refusal->error.message);
}

void capture_warn_of_start(struct capture *capture)
{
    const char *problem = sampler_problem(capture->shared->sampler);

    warn_about_agents(capture);
    warn_about_instances(capture);
    orders_warn_of_start(capture);
    capture_warn_of_refusal(capture, listener_refusal(capture->shared->listener));
    if (problem)
        capture_warn(capture, NULL, "%s", problem);
}

void capture_note_samples(struct capture *capture, const struct sample *samples, size_t count)
{
    if (capture_is_recording(capture) && !consumer_is_swamped(capture->consumer))
        consumer_enqueue_samples(capture->consumer, samples, count, members_have_pid,
                                 &capture->members);
}

void capture_note_devices(struct capture *capture)
{
    struct member *member;

    if (!capture_is_recording(capture) || consumer_is_swamped(capture->consumer))
        return;
    host_facts_post_devices(capture->consumer, capture->shared->sampler);
    TAILQ_FOREACH (member, &capture->members.list, link)
        member_set_device(
            member, sampler_device_of(capture->shared->sampler, member->peer->credentials.pid));
}

static double elapsed_s(const struct capture *capture, int64_t now_ns)
{
    return capture->opened_ns
               ? (double)((capture->stopped_ns ?: now_ns) - capture->opened_ns) / NS_PER_S
               : 0;
}

int capture_mark(struct capture *capture, const char *name, json_t **ret, struct error *error)
{
    int64_t now_ns = monotonic_ns();

    if (capture->marks == MARKS_MAX)
        return error_set(error, -EBUSY, "too_many_marks",
                         "a session takes %d marks; start a new one", MARKS_MAX);
    capture->marks++;
    consumer_enqueue(capture->consumer,
                     &(struct packet){ PACKET_MARK, .time_ns = now_ns, .text = name });
    *ret = json_pack("{s:{s:s}, s:{s:s, s:f}}", "session", "id", capture->id, "mark", "name", name,
                     "time_s", elapsed_s(capture, now_ns));
    return 0;
}

json_t *capture_describe(const struct capture *capture)
{
    const struct start *start = &capture->start;
    json_t *labels = json_object();
    char started_at[RFC3339_SIZE];

    for (size_t i = 0; i < start->label_count; i++)
        json_object_set_new(labels, start->labels[i].key, json_string(start->labels[i].value));
    return json_pack("{s:s, s:s?, s:s, s:s, s:f, s:o, s:s?}", "id", capture->id, "name",
                     start->name, "state", "recording", "started_at",
                     text_rfc3339(started_at, capture->opened_unix_ns), "duration_s",
                     elapsed_s(capture, monotonic_ns()), "labels", labels, "opened_by",
                     capture->has_scope ? capture->scope.instance : NULL);
}
