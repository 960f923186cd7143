/* What MindIE reports: each line is an event. Its first byte picks the call and the thread. */
#include "agent/mindie/translate/translator.h"
#include "proto/clock.h"
#include "proto/records.h"
#include "tests/fuzz/fuzz.h"

static uint64_t batches, last_ended;

static void require_id(const char *id, size_t size)
{
    REQUIRE(size > 0 && size <= RECORD_ID_MAX && strlen(id) == size);
}

static void on_span(const struct mindie_span *span)
{
    REQUIRE(span->name[0] && span->event->start_ns);
    REQUIRE(span->attribute_count <= MINDIE_ATTRIBUTES_MAX);
    for (size_t i = 0; i < span->attribute_count; i++) {
        const struct mindie_attribute *attribute = &span->attributes[i];

        if (attribute->typed.type == NPUPROF_TEXT)
            REQUIRE(!mindie_is_private(attribute->name) &&
                    strlen(attribute->typed.value.text) <= RECORD_TEXT_MAX);
    }
}

static void on_counter(UNUSED void *process, const char *name, uint64_t time_ns, double value)
{
    REQUIRE(name[0] && time_ns && value >= 0);
}

static void on_request(UNUSED void *process, const struct npuprof_request_event *event)
{
    require_id(event->id, strlen(event->id));
    REQUIRE(event->time_ns);
}

static void on_tokens(UNUSED void *process, const char *id, uint64_t time_ns, uint32_t count)
{
    require_id(id, strlen(id));
    REQUIRE(count > 0);
    REQUIRE(time_ns);
}

static uint64_t on_batch(UNUSED void *process, const struct npuprof_batch *batch,
                         const struct npuprof_member *members, size_t count)
{
    REQUIRE(count > 0 && batch->kv_usage <= 1);
    for (size_t i = 0; i < count; i++) {
        require_id(members[i].id, members[i].id_size);
        REQUIRE(members[i].tokens != NPUPROF_UNKNOWN);
    }
    return ++batches;
}

static void on_batch_end(UNUSED void *process, uint64_t handle, uint64_t time_ns)
{
    REQUIRE(handle && handle <= batches && handle != last_ended && time_ns);
    last_ended = handle;
}

static void on_fact(UNUSED void *process, const char *key, const char *value)
{
    REQUIRE(key[0] && value[0]);
}

static void on_unreadable(UNUSED void *process)
{
}

static void on_step(UNUSED void *process, const struct npuprof_step *step)
{
    REQUIRE(step->host_start_ns && step->device_end_ns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct mindie_sink sink = { on_span,   on_counter,    on_request,
                                             on_tokens, on_batch,      on_batch_end,
                                             on_fact,   on_unreadable, on_step };
    struct translator *translator = translator_new(&sink, size % 4 ? NULL : "Request;Engine;");
    AUTO_FREE char *lines = terminated(data, size);
    uint64_t now_ns = NS_PER_S;

    translator_set_kv_blocks(translator, 100);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && line[0];) {
        AUTO_FREE char *text = strdup(line + 1); /* so that a read past its end is seen */

        now_ns += line[0] & 8 ? 6 * NS_PER_S : NS_PER_MS;
        translator_feed(translator, &(struct mindie_event){ "", "", text, line[0] & 1, now_ns - 1,
                                                            now_ns, .tid = line[0] & 6 });
    }
    translator_finish(translator, now_ns);
    translator_free(translator);
    return 0;
}
