/* Writes what the translator finds straight into the recording, as the daemon would from a ring. */
#include <math.h>

#include "base/json.h"
#include "base/text.h"
#include "import/service_profiler.h"

static int64_t known(uint32_t count)
{
    return count == NPUPROF_UNKNOWN ? UNKNOWN : count;
}

static int64_t since_origin(const struct raw_file *file, uint64_t time_ns)
{
    return (int64_t)time_ns - file->recording->origin_ns;
}

static struct request_ref ref_of(struct raw_file *file, const char *id, size_t size,
                                 uint64_t time_ns)
{
    return (struct request_ref){
        .instance = source_instance(&file->recording->sources, file->source),
        .source = file->source->row,
        .id = id,
        .id_size = size,
        .time_ns = since_origin(file, time_ns),
    };
}

static json_t *value_of(const struct npuprof_attribute *attribute)
{
    if (attribute->type == NPUPROF_TEXT)
        return json_text_or_null(attribute->value.text);
    return attribute->type == NPUPROF_INTEGER ? json_integer(attribute->value.integer)
                                              : json_number_or_null(attribute->value.number);
}

static char *attributes_of(const struct mindie_span *span)
{
    json_auto_t *object = json_object();

    for (size_t i = 0; i < span->attribute_count; i++)
        json_object_set_new(object, span->attributes[i].name, value_of(&span->attributes[i].typed));
    return span->attribute_count ? json_dumps(object, JSON_COMPACT) : NULL;
}

static void add_span(const struct mindie_span *span)
{
    const struct mindie_event *event = span->event;
    struct raw_file *file = event->process;
    struct source_thread *thread = spans_thread_by_id(file->source, event->tid);
    AUTO_FREE char *name = text_copy(span->name, strlen(span->name));
    AUTO_FREE char *attributes = attributes_of(span);

    if (!thread || !name) {
        writer_fail_for_memory(file->recording->writer);
        return;
    }
    spans_add(&file->recording->spans, file->source, thread, &(struct source_name){ name },
              since_origin(file, event->start_ns), since_origin(file, event->end_ns), attributes);
}

static struct source_name *find_name(struct source *source, const char *text)
{
    VECTOR_FOREACH (name, &source->names)
        if (text_equal(name->text, text))
            return name;
    return NULL;
}

static void add_counter(void *process, const char *text, uint64_t time_ns, double value)
{
    struct raw_file *file = process;

    if (!find_name(file->source, text))
        source_add_name(&file->recording->sources, file->source, text);

    struct source_name *name = find_name(file->source, text);
    if (name)
        samples_add_counter(&file->recording->samples, file->source, name,
                            since_origin(file, time_ns), value);
}

static void add_request(void *process, const struct npuprof_request_event *event)
{
    struct raw_file *file = process;
    struct request_ref ref = ref_of(file, event->id, strlen(event->id), event->time_ns);
    struct request_update update = {
        .event = event->kind,
        .input_tokens = known(event->input_tokens),
        .output_tokens = known(event->output_tokens),
        .cached_tokens = known(event->cached_tokens),
        .remote_kv_ns = event->remote_kv_ns ? (int64_t)event->remote_kv_ns : UNKNOWN,
        .reason = event->reason,
        .reason_size = strlen(event->reason ?: ""),
    };

    requests_update(file->recording->requests, &ref, &update);
}

static void add_tokens(void *process, const char *id, uint64_t time_ns, uint32_t count)
{
    struct raw_file *file = process;
    struct request_ref ref = ref_of(file, id, strlen(id), time_ns);

    requests_add_tokens(file->recording->requests, &ref, count);
}

static void count_drop(struct raw_file *file, enum drop_cause cause)
{
    file->source->receipt.stored--;
    file->source->receipt.dropped[cause]++;
}

static uint64_t begin_batch(void *process, const struct npuprof_batch *given,
                            const struct npuprof_member *members, size_t count)
{
    struct raw_file *file = process;
    struct batches *batches = &file->recording->batches;
    struct batch_state state = {
        .engine_step = UNKNOWN,
        .running = known(given->running),
        .waiting = known(given->waiting),
        .kv_blocks = known(given->kv_blocks),
        .draft_tokens = UNKNOWN,
        .is_graph = UNKNOWN,
        .kv_usage = given->kv_usage >= 0 ? given->kv_usage : NAN,
    };
    struct pending_batch *batch =
        batches_begin(batches, file->source->row, given->scheduler, ++file->batches,
                      since_origin(file, given->start_ns), &state);

    if (!batch)
        count_drop(file, DROP_LIMIT);
    for (const struct npuprof_member *member = members; batch && count--; member++) {
        struct request_ref ref = ref_of(file, member->id, member->id_size, given->start_ns);

        batches_add_member(batches, batch, &ref, member->tokens, known(member->sequence_length),
                           member->is_prefill);
    }
    return file->batches;
}

static void end_batch(void *process, uint64_t handle, uint64_t time_ns)
{
    struct raw_file *file = process;

    batches_end(&file->recording->batches, file->source->row, handle, since_origin(file, time_ns),
                UNKNOWN);
}

static void describe(void *process, const char *key, const char *value)
{
    struct raw_file *file = process;

    source_set_fact(&file->recording->sources, file->source, key, value);
}

static void count_unreadable(void *process)
{
    count_drop(process, DROP_MALFORMED);
}

static void add_step(void *process, const struct npuprof_step *given)
{
    struct raw_file *file = process;
    struct rank_step step = rank_step_at(since_origin(file, given->host_start_ns));

    step.host_end_ns = since_origin(file, given->host_end_ns);
    step.device_start_ns = since_origin(file, given->device_start_ns);
    step.device_end_ns = since_origin(file, given->device_end_ns);
    rank_steps_add(file->recording->writer, file->recording->finder, file->source, &step);
}

const struct mindie_sink raw_file_sink = {
    add_span,  add_counter, add_request,      add_tokens, begin_batch,
    end_batch, describe,    count_unreadable, add_step,
};
