#include "session/record/decode.h"

#include <math.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "proto/clock.h"
#include "session/record/cursor.h"

#define FARTHEST_NS (NS_PER_S * 86400 * 30) /* from the window's start; beyond is rubbish */

static int64_t known(uint32_t count)
{
    return count == RECORD_UNKNOWN ? UNKNOWN : count;
}

static int64_t within_reach(uint64_t difference)
{
    int64_t ns = (int64_t)difference;

    return ns > FARTHEST_NS || ns < -FARTHEST_NS ? UNKNOWN : ns;
}

/* These two give nanoseconds since the window opened, or UNKNOWN. */
static int64_t from_monotonic(const struct decoder *decoder, const struct source *source,
                              uint64_t ns)
{
    return within_reach(ns - (uint64_t)source->clock_offset_ns -
                        (uint64_t)decoder->recording->origin_ns);
}

static int64_t from_ticks(const struct decoder *decoder, const struct source *source,
                          uint64_t ticks)
{
    if (!source->has_counter_ticks)
        return from_monotonic(decoder, source, ticks);
    return within_reach((uint64_t)tick_map_ns(&decoder->ticks, ticks) -
                        (uint64_t)decoder->recording->origin_ns);
}

static struct source_name *find_name(struct source *source, uint32_t number)
{
    return number < source->names.count ? &source->names.items[number] : NULL;
}

static bool is_outside(const struct decoder *decoder, int64_t time_ns)
{
    const struct step_window *steps = &decoder->steps;

    return (steps->start_step && time_ns < 0) ||
           (steps->closed_ns != UNKNOWN && time_ns >= steps->closed_ns);
}

static json_t *take_attribute_value(struct cursor *cursor, const struct record_attribute *attribute)
{
    if (attribute->type == ATTRIBUTE_INTEGER)
        return json_integer(attribute->integer);
    if (attribute->type == ATTRIBUTE_NUMBER)
        return json_number_or_null(attribute->number);
    if (attribute->type != ATTRIBUTE_TEXT || attribute->text_size > RECORD_TEXT_MAX)
        return NULL;

    const char *text = take(cursor, record_pad(attribute->text_size, RECORD_ALIGN));
    AUTO_FREE char *repaired = text ? text_copy(text, attribute->text_size) : NULL;
    return json_string_nocheck(repaired);
}

/* As JSON text; NULL if they are malformed. */
static char *take_attributes(struct cursor *cursor, struct source *source)
{
    json_auto_t *object = json_object();

    while (cursor->at < cursor->end) {
        const struct record_attribute *attribute = take(cursor, sizeof(*attribute));
        const struct source_name *name = attribute ? find_name(source, attribute->name) : NULL;

        if (!name || json_object_set_new_nocheck(object, name->text,
                                                 take_attribute_value(cursor, attribute)) < 0)
            return NULL;
    }
    return json_dumps(object, JSON_COMPACT);
}

static int decode_span(struct decoder *decoder, struct source *source, uint32_t ring,
                       const struct record *record)
{
    const struct record_span *span = (const void *)record;
    __auto_type convert = record_kind(record) == RECORD_NESTED_SPAN ? from_ticks : from_monotonic;
    int64_t start_ns = convert(decoder, source, span->start),
            end_ns = convert(decoder, source, span->end);
    struct source_name *name = find_name(source, record->argument);
    const struct record_proxy_span *proxy =
        record_kind(record) == RECORD_PROXY_SPAN ? (const void *)record : NULL;
    struct source_thread *thread =
        proxy ? spans_thread_by_id(source, proxy->tid) : spans_thread(source, ring);
    struct cursor rest = cursor_after(record, proxy ? sizeof(*proxy) : sizeof(*span));
    AUTO_FREE char *attributes = NULL;

    if (!name || !thread || start_ns == UNKNOWN || end_ns == UNKNOWN)
        return DROP_MALFORMED;
    if (is_outside(decoder, start_ns))
        return FATE_OUTSIDE;
    if (rest.at < rest.end) {
        attributes = take_attributes(&rest, source);
        if (!attributes)
            return DROP_MALFORMED;
    }
    spans_add(&decoder->recording->spans, source, thread, name, start_ns, MAX(start_ns, end_ns),
              attributes);
    return FATE_STORED;
}

void decode_open_span(struct decoder *decoder, struct source *source, uint32_t ring, uint32_t tid,
                      uint32_t number, uint64_t start_ticks)
{
    struct source_thread *thread = spans_thread(source, ring);
    struct source_name *name = find_name(source, number);
    int64_t start_ns = from_ticks(decoder, source, start_ticks);

    if (!decoder->recording->is_open || !thread || !name || start_ns == UNKNOWN ||
        is_outside(decoder, start_ns))
        return;
    spans_set_thread(thread, tid, NULL);
    spans_add_open(&decoder->recording->spans, source, thread, name, start_ns);
}

static int decode_thread(UNUSED struct decoder *decoder, struct source *source, uint32_t ring,
                         const struct record *record)
{
    struct source_thread *thread = spans_thread(source, ring);

    if (thread)
        spans_set_thread(thread, record->argument, ((const struct record_thread *)record)->name);
    return FATE_NO_EVENT;
}

static int decode_counter(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                          const struct record *record)
{
    const struct record_counter *counter = (const void *)record;
    struct source_name *name = find_name(source, record->argument);
    __auto_type convert = record_kind(record) == RECORD_COUNTER ? from_ticks : from_monotonic;
    int64_t time_ns = convert(decoder, source, counter->ticks);

    if (!name || time_ns == UNKNOWN)
        return DROP_MALFORMED;
    if (is_outside(decoder, time_ns))
        return FATE_OUTSIDE;
    samples_add_counter(&decoder->recording->samples, source, name, time_ns, counter->value);
    return FATE_STORED;
}

/* Its time is UNKNOWN if the stamp is rubbish. */
static struct request_ref ref_at(struct decoder *decoder, struct source *source,
                                 const struct record_stamp *stamp)
{
    return (struct request_ref){
        .instance = source_instance(&decoder->recording->sources, source),
        .source = source->row,
        .source_joined_ns = source->joined_ns - decoder->recording->origin_ns,
        .time_ns = from_monotonic(decoder, source, stamp->time),
    };
}

int decode_update(const struct record *record, struct request_ref *ref,
                  struct request_update *update)
{
    const struct record_request *request = (const void *)record;
    struct cursor rest = cursor_after(record, sizeof(*request));

    *update = (struct request_update){
        .event = record->argument,
        .input_tokens = known(request->input_tokens),
        .output_tokens = known(request->output_tokens),
        .cached_tokens = known(request->cached_tokens),
        .remote_kv_ns = request->remote_kv_ns ? within_reach(request->remote_kv_ns) : UNKNOWN,
        .reason_size = request->reason_size,
        .caller_id_size = request->caller_id_size,
    };
    ref->id_size = request->id_size;
    ref->id = take(&rest, ref->id_size);
    update->reason = take(&rest, update->reason_size);
    update->caller_id = take(&rest, update->caller_id_size);
    if (ref->time_ns == UNKNOWN || !ref->id || !update->reason || !update->caller_id ||
        MAX(ref->id_size, update->caller_id_size) > RECORD_ID_MAX ||
        update->reason_size > RECORD_REASON_MAX)
        return DROP_MALFORMED;
    return record->argument < REQUEST_EVENT_COUNT ? FATE_STORED : DROP_UNKNOWN_KIND;
}

static int decode_request(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                          const struct record *record)
{
    struct request_ref ref = ref_at(decoder, source, (const void *)(record + 1));
    struct request_update update;
    int fate = decode_update(record, &ref, &update);

    if (fate == FATE_STORED)
        requests_update(decoder->recording->requests, &ref, &update);
    return fate;
}

/* Here and in a batch the list is checked first, so that a record counts wholly or not at all. */
static int decode_tokens(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                         const struct record *record)
{
    const struct record_tokens *tokens = (const void *)record;
    struct cursor rest = cursor_after(record, sizeof(*tokens)), trial = rest;
    struct request_ref ref = ref_at(decoder, source, &tokens->stamp);

    if (ref.time_ns == UNKNOWN)
        return DROP_MALFORMED;
    for (uint32_t i = 0; i < record->argument; i++)
        if (!take_output(&trial, &ref))
            return DROP_MALFORMED;

    const struct record_output *output;
    for (uint32_t i = 0; i < record->argument && (output = take_output(&rest, &ref)); i++)
        requests_add_tokens(decoder->recording->requests, &ref, output->tokens);
    return FATE_STORED;
}

static int64_t known_step(uint64_t engine_step)
{
    return engine_step && engine_step <= INT64_MAX ? (int64_t)engine_step : UNKNOWN;
}

static int64_t known_graph(uint32_t graph_mode)
{
    return graph_mode == GRAPH_UNKNOWN ? UNKNOWN : graph_mode == GRAPH_REPLAYED;
}

static struct batch_state state_of(const struct record_batch *batch)
{
    return (struct batch_state){
        .engine_step = known_step(batch->engine_step),
        .running = known(batch->running),
        .waiting = known(batch->waiting),
        .kv_blocks = known(batch->kv_blocks),
        .draft_tokens = known(batch->draft_tokens),
        .is_graph = known_graph(batch->graph_mode),
        .kv_usage = batch->kv_usage >= 0 && batch->kv_usage <= 1 ? batch->kv_usage : NAN,
    };
}

/* The last step's tokens may follow its end, so only a later step closes the window. */
static int pass_over_step(struct decoder *decoder, int64_t time_ns)
{
    if (decoder->steps.is_done)
        decoder->steps.closed_ns = time_ns;
    return FATE_OUTSIDE;
}

static int decode_batch(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                        const struct record *record)
{
    const struct record_batch *begun = (const void *)record;
    struct batches *batches = &decoder->recording->batches;
    struct cursor rest = cursor_after(record, sizeof(*begun)), trial = rest;
    struct request_ref ref = ref_at(decoder, source, &begun->stamp);
    struct batch_state state = state_of(begun);

    if (ref.time_ns == UNKNOWN)
        return DROP_MALFORMED;
    for (uint32_t i = 0; i < record->argument; i++)
        if (!take_member(&trial, &ref))
            return DROP_MALFORMED;
    state.held_by = take_hold(&trial);
    if (decoder->steps.num_steps &&
        batches_steps(batches, source->row, begun->scheduler) >= decoder->steps.num_steps)
        return pass_over_step(decoder, ref.time_ns);

    struct pending_batch *batch =
        batches_begin(batches, source->row, begun->scheduler, begun->handle, ref.time_ns, &state);
    if (!batch)
        return DROP_LIMIT;

    const struct record_member *member;
    for (uint32_t i = 0; i < record->argument && (member = take_member(&rest, &ref)); i++)
        batches_add_member(batches, batch, &ref, member->tokens, known(member->sequence_length),
                           member->is_prefill);
    return FATE_STORED;
}

static int decode_batch_end(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                            const struct record *record)
{
    const struct record_batch_end *end = (const void *)record;
    struct step_window *steps = &decoder->steps;
    int64_t end_ns = from_monotonic(decoder, source, end->stamp.time);

    if (end_ns == UNKNOWN)
        return DROP_MALFORMED;

    int64_t step = batches_end(&decoder->recording->batches, source->row, end->handle, end_ns,
                               known(record->argument));
    if (!step && decoder->is_midstream && !steps->is_done)
        return FATE_OUTSIDE;
    if (!step)
        return steps->start_step || steps->num_steps ? pass_over_step(decoder, end_ns)
                                                     : DROP_MALFORMED;
    steps->is_done |= step == steps->num_steps;
    if (step == steps->num_steps)
        decoder->recording->kernels.closed_ns = end_ns;
    return FATE_STORED;
}

/* Makes a time of 0 UNKNOWN. False if it is rubbish, or comes before `*latest_ns`. */
static bool take_step_time(int64_t *ret, uint64_t time, int64_t origin_ns, int64_t *latest_ns)
{
    *ret = time ? within_reach(time - (uint64_t)origin_ns) : UNKNOWN;
    if (time && (*ret == UNKNOWN || *ret < *latest_ns))
        return false;
    *latest_ns = MAX(*latest_ns, *ret);
    return true;
}

bool decode_rank_step(const struct record *record, int64_t origin_ns, struct rank_step *ret)
{
    const struct record_step *step = (const void *)record;
    int64_t host_ns = UNKNOWN, device_ns = UNKNOWN;

    *ret = (struct rank_step){
        .engine_step = known_step(step->engine_step),
        .is_graph = known_graph(step->graph_mode),
        .padded_tokens = known(record->argument),
        .is_dummy = step->is_dummy,
    };
    return step->host_start &&
           take_step_time(&ret->host_start_ns, step->host_start, origin_ns, &host_ns) &&
           take_step_time(&ret->host_prepared_ns, step->host_prepared, origin_ns, &host_ns) &&
           take_step_time(&ret->host_launched_ns, step->host_launched, origin_ns, &host_ns) &&
           take_step_time(&ret->host_end_ns, step->host_end, origin_ns, &host_ns) &&
           take_step_time(&ret->device_start_ns, step->device_start, origin_ns, &device_ns) &&
           take_step_time(&ret->device_launched_ns, step->device_launched, origin_ns, &device_ns) &&
           take_step_time(&ret->device_end_ns, step->device_end, origin_ns, &device_ns);
}

static int decode_step(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                       const struct record *record)
{
    struct recording *recording = decoder->recording;
    struct rank_step step;

    if (!decode_rank_step(record, recording->origin_ns + source->clock_offset_ns, &step))
        return DROP_MALFORMED;
    if (is_outside(decoder, step.host_start_ns))
        return FATE_OUTSIDE;
    rank_steps_add(recording->writer, recording->finder, source, &step);
    return FATE_STORED;
}

/* One that is held is no part of the receipt yet: see kernels.h. */
static int decode_kernel(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                         const struct record *record)
{
    const struct record_kernel *task = (const void *)record;
    const struct record_collective *call =
        record_kind(record) == RECORD_COLLECTIVE ? (const void *)record : NULL;
    struct live_kernel kernel = {
        from_monotonic(decoder, source, task->start),
        from_monotonic(decoder, source, task->end),
        { call ? call->count : 0, record->argument, call ? call->data_type : task->task_type,
          call != NULL },
        call ? call->group : 0,
        task->stream,
    };

    if (!decoder->recording->takes_kernels)
        return FATE_OUTSIDE;
    if (kernel.start_ns == UNKNOWN || kernel.end_ns < kernel.start_ns ||
        !find_name(source, MAX(record->argument, MAX(task->task_type, kernel.group))))
        return DROP_MALFORMED;
    if (decoder->steps.start_step && kernel.start_ns < 0)
        return FATE_OUTSIDE;
    return kernels_hold(&decoder->recording->kernels, source, task->device, &kernel) ? FATE_OUTSIDE
                                                                                     : DROP_LIMIT;
}

static int decode_stack(struct decoder *decoder, struct source *source, UNUSED uint32_t ring,
                        const struct record *record)
{
    const struct record_stack *sample = (const void *)record;
    struct recording *recording = decoder->recording;
    int64_t start_ns = from_monotonic(decoder, source, sample->start);
    int64_t time_ns = start_ns == UNKNOWN ? 0 : start_ns + sample->offset_ns;

    stacks_follow(&recording->stacks, source, sample);
    if (recording->is_open && time_ns >= 0 && !is_outside(decoder, time_ns))
        stacks_add(&recording->stacks, source, sample, start_ns);
    return FATE_NO_EVENT;
}

static const struct kind {
    int (*decode)(struct decoder *decoder, struct source *source, uint32_t ring,
                  const struct record *record);
    size_t size; /* at least */
    bool is_ordered;
} kinds[] = {
    [RECORD_THREAD] = { decode_thread, sizeof(struct record_thread) },
    [RECORD_NESTED_SPAN] = { decode_span, sizeof(struct record_span) },
    [RECORD_SPAN] = { decode_span, sizeof(struct record_span) },
    [RECORD_COUNTER] = { decode_counter, sizeof(struct record_counter) },
    [RECORD_REQUEST] = { decode_request, sizeof(struct record_request), true },
    [RECORD_TOKENS] = { decode_tokens, sizeof(struct record_tokens), true },
    [RECORD_BATCH] = { decode_batch, sizeof(struct record_batch), true },
    [RECORD_BATCH_END] = { decode_batch_end, sizeof(struct record_batch_end), true },
    [RECORD_PROXY_SPAN] = { decode_span, sizeof(struct record_proxy_span) },
    [RECORD_PROXY_COUNTER] = { decode_counter, sizeof(struct record_counter) },
    [RECORD_STEP] = { decode_step, sizeof(struct record_step) },
    [RECORD_KERNEL] = { decode_kernel, sizeof(struct record_kernel) },
    [RECORD_COLLECTIVE] = { decode_kernel, sizeof(struct record_collective) },
    [RECORD_STACK] = { decode_stack, sizeof(struct record_stack) },
};

static const struct kind *kind_of(const struct record *record)
{
    return &kinds[record_kind(record) < LENGTH(kinds) ? record_kind(record) : 0];
}

const struct record *decode_next(const char *bytes, size_t size, size_t *offset)
{
    const struct record *record = (const void *)(bytes + *offset);

    if (size - *offset < sizeof(*record))
        return NULL;

    size_t length = record_size(record);
    if (length < MAX(sizeof(*record), kind_of(record)->size) || length > size - *offset ||
        length % RECORD_ALIGN)
        return NULL;
    *offset += length;
    return record;
}

bool decode_is_ordered(const struct record *record)
{
    return kind_of(record)->is_ordered;
}

static void open_at_start_step(struct decoder *decoder, const struct source *source,
                               const struct record_batch *batch)
{
    uint64_t step = batch->engine_step ?: (uint64_t)++decoder->steps.steps_passed;
    int64_t now_ns = monotonic_ns();
    int64_t since_now_ns =
        within_reach(batch->stamp.time - (uint64_t)source->clock_offset_ns - (uint64_t)now_ns);

    if (step >= (uint64_t)decoder->steps.start_step && since_now_ns != UNKNOWN)
        recording_open(decoder->recording, now_ns + since_now_ns,
                       clock_ns(CLOCK_REALTIME) + since_now_ns);
}

int decode_record(struct decoder *decoder, struct source *source, uint32_t ring,
                  const struct record *record)
{
    const struct kind *kind = kind_of(record);

    if (!kind->decode)
        return record_kind(record) == RECORD_PADDING ? FATE_NO_EVENT : DROP_UNKNOWN_KIND;
    if (!decoder->recording->is_open && record_kind(record) == RECORD_BATCH)
        open_at_start_step(decoder, source, (const void *)record);
    if (!decoder->recording->is_open && record_kind(record) != RECORD_THREAD &&
        record_kind(record) != RECORD_STACK)
        return FATE_OUTSIDE;
    if (kind->is_ordered && decoder->steps.closed_ns != UNKNOWN)
        return FATE_OUTSIDE;
    return kind->decode(decoder, source, ring, record);
}
