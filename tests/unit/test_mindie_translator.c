/* Sequences that the stand-in engine lacks. Times are in milliseconds. */
#include <stdio.h>

#include "agent/mindie/translate/translator.h"
#include "base/text.h"
#include "proto/clock.h"
#include "suite.h"

static char ingest[4096];
static struct translator *translator;
static uint64_t batches;

#define NOTE(...) snprintf(ingest + strlen(ingest), sizeof(ingest) - strlen(ingest), __VA_ARGS__)

static int ms(uint64_t ns)
{
    return (int)(ns / NS_PER_MS);
}

static void on_span(const struct mindie_span *span)
{
    if (text_equal(span->name, "plain"))
        NOTE("plain %s; ", span->attributes[span->attribute_count - 1].typed.value.text);
}

static void on_counter(UNUSED void *process, const char *name, UNUSED uint64_t ns, double value)
{
    NOTE("%s=%g; ", name, value);
}

static void on_request(UNUSED void *process, const struct npuprof_request_event *event)
{
    static const char *const kinds[] = { "arrived", "scheduled", "preempted", "finished",
                                         "updated" };

    NOTE("%s %s@%d", event->id, kinds[event->kind], ms(event->time_ns));
    if (event->output_tokens != NPUPROF_UNKNOWN)
        NOTE(" with %u", event->output_tokens);
    if (event->remote_kv_ns)
        NOTE(" pulled %d", ms(event->remote_kv_ns));
    NOTE("%s%s; ", event->reason ? " " : "", event->reason ?: "");
}

static void on_tokens(UNUSED void *process, const char *id, uint64_t time_ns, uint32_t count)
{
    if (count == 1)
        NOTE("%s token@%d; ", id, ms(time_ns));
    else
        NOTE("%s %u tokens@%d; ", id, count, ms(time_ns));
}

static uint64_t on_batch(UNUSED void *process, const struct npuprof_batch *batch,
                         const struct npuprof_member *members, UNUSED size_t count)
{
    NOTE("batch %d %s", (int)++batches, members[0].is_prefill ? "prefill" : "decode");
    if (batch->kv_usage >= 0)
        NOTE(" on %u using %g", batch->scheduler, batch->kv_usage);
    NOTE("; ");
    return batches;
}

static void on_batch_end(UNUSED void *process, uint64_t handle, uint64_t time_ns)
{
    NOTE("end %d@%d; ", (int)handle, ms(time_ns));
}

static void on_fact(UNUSED void *process, UNUSED const char *key, UNUSED const char *value)
{
}

static void on_unreadable(UNUSED void *process)
{
    NOTE("unreadable; ");
}

static void on_step(UNUSED void *process, const struct npuprof_step *step)
{
    NOTE("device %d-%d; ", ms(step->device_start_ns), ms(step->device_end_ns));
}

static void feed_on(uint32_t tid, int time_ms, const char *name, const char *text)
{
    static const struct mindie_sink sink = { on_span,   on_counter,    on_request,
                                             on_tokens, on_batch,      on_batch_end,
                                             on_fact,   on_unreadable, on_step };
    uint64_t ns = time_ms * NS_PER_MS;

    translator = translator ?: translator_new(&sink, NULL);
    translator_set_kv_blocks(translator, 100);
    translator_feed(translator, &(struct mindie_event){ name, "", text, false, ns, ns, tid });
}

static void feed(int time_ms, const char *name, const char *text)
{
    feed_on(1, time_ms, name, text);
}

static const char *finish(int time_ms)
{
    translator_finish(translator, time_ms * NS_PER_MS);
    translator_free(TAKE(translator));
    return ingest;
}

START_TEST(a_prefill_node_is_done_at_its_handover)
{
    feed(1, "httpReq", "^rid^:^a^");
    feed(2, "BatchSchedule", "^rid^:[{^rid^:^a^,^iter^:0}],^batchType^:0");
    feed(5, "sendResponse", "^rid^:^a^,^endFlag^:0");
    feed(6, "prefillRes", "^rid^:^a^");
    feed(9, "sendResponse", "^rid^:^a^,^endFlag^:1");
    ck_assert_str_eq(finish(999),
                     "a arrived@1; batch 1 prefill; end 1@5; a token@5; a finished@6; ");
}
END_TEST

START_TEST(a_decode_nodes_first_response_is_its_pull)
{
    feed(1, "decodeReq", "^rid^:^a^");
    feed(4, "sendResponse", "^rid^:^a^,^endFlag^:0");
    feed(5, "BatchSchedule", "^rid^:[{^rid^:^a^,^iter^:0}],^batchType^:3");
    feed(7, "sendResponse", "^rid^:^a^,^endFlag^:1");
    feed(8, "httpRes", "^rid^:^a^,^replyTokenSize=^:2");
    ck_assert_str_eq(finish(999), "a arrived@1; a updated@4 pulled 3; batch 1 decode; end 1@7; "
                                  "a token@7; a finished@7 with 2; ");
}
END_TEST

START_TEST(each_data_parallel_rank_has_its_own_cache_and_batches)
{
    feed_on(1, 1, "AppendSlot", "^deviceBlock=^:75,^scope#dp^:0");
    feed_on(2, 1, "AppendSlot", "^deviceBlock=^:50,^scope#dp^:1");
    feed_on(2, 1, "AppendSlot", "^deviceBlock=^:50,^scope#dp^:1");
    feed_on(1, 2, "BatchSchedule", "^rid^:[^a^],^batchType^:1");
    feed_on(2, 3, "BatchSchedule", "^rid^:[^b^],^batchType^:1");
    feed_on(3, 4, "sendResponse", "^rid^:^b^");
    ck_assert_str_eq(finish(999), "mindie.kv_free_blocks=75; mindie.kv_free_blocks.dp1=50; "
                                  "batch 1 decode on 1 using 0.25; batch 2 decode on 0 using 0.5; "
                                  "end 2@4; b token@4; ");
}
END_TEST

START_TEST(a_batch_that_nobody_answers_does_not_last_until_the_next)
{
    feed(1, "BatchSchedule", "^rid^:[^a^],^batchType^:1");
    feed(60000, "BatchSchedule", "^rid^:[{^rid^:^b^,^iter^:0}]");
    feed(60003, "BatchSchedule", "^rid^:[{^rid^:^b^,^iter^:0}]");
    feed(60007, "sendResponse", "^rid^:^b^");
    ck_assert_str_eq(finish(60007), "batch 1 decode; batch 2 prefill; batch 3 prefill; "
                                    "end 2@60003; end 3@60007; b token@60007; ");
}
END_TEST

START_TEST(a_swap_and_a_recomputation_are_one_preemption_each)
{
    feed(1, "sendResponse", "^rid^:^a^");
    feed(2, "SwapOut", "^rid^:^a^");
    feed(3, "SwapOut", "^rid^:^a^");
    feed(4, "BatchSchedule", "^rid^:[^a^],^batchType^:1");
    feed(5, "BatchSchedule", "^rid^:[^a^],^batchType^:0");
    ck_assert_str_eq(finish(9), "a token@1; a preempted@2; batch 1 decode; a preempted@5; "
                                "batch 2 prefill; ");
}
END_TEST

START_TEST(an_end_just_before_the_windows_is_not_taken_for_an_abort)
{
    feed(1, "httpReq", "^rid^:[^a^,^b^,^c^]");
    feed(2, "sendResponse", "^rid^:[^a^,^b^],^endFlag^:1");
    feed(3, "DecodeEnd", "^rid^:^a^,^replyTokenSize=^:1");
    feed(20000, "sendResponse", "^rid^:^c^,^endFlag^:1");
    ck_assert_str_eq(finish(20001), "a arrived@1; b arrived@1; c arrived@1; a token@2; "
                                    "a finished@2 with 1; b finished@2 abort; ");
}
END_TEST

START_TEST(a_number_with_no_link_is_an_id_in_the_end)
{
    feed(1, "modelExec", "^rid^:[{^rid^:7,^iter^:3}],");
    feed(2, "plain", "^rid^:7,");
    ck_assert_str_eq(ingest, "");
    feed(900, "modelExec", "^rid^:[{^rid^:7,^iter^:4}],");
    ck_assert_str_eq(finish(901), "plain 7; 7 token@1; 7 token@900; ");
}
END_TEST

START_TEST(each_dialect_spells_an_id_in_its_own_way)
{
    feed(1, "plain", "{\"rid\":\"a\"}\\n\",\"type\":2}");
    feed(2, "plain", "{\"rid\": \"a\\\"\\u56fe\\ud83d\\ude00\", \"x\": NaN}");
    feed(3, "", "^rid^:^a^b\"^,^name^:^plain^,");
    feed(4, "", "{\"name\": \"plain\", \"domain\": \"D\", \"msg\": \"{\\\"rid\\\": \\\"w\\\"}\"}");
    feed(5, "plain", "{\"rid\":[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]}");
    ck_assert_str_eq(finish(9), "plain a\"}\\n; plain a\"图😀; plain a^b\"; plain w; unreadable; ");
}
END_TEST

START_TEST(only_a_synchronous_forward_times_the_device)
{
    const char *const texts[] = { "{\"blocks\": [3]}", "{\"async\": true}", "{}" };

    feed(1, "plain", "{\"rid\": \"a\"}");
    for (size_t i = 0; i < LENGTH(texts); i++)
        translator_feed(translator,
                        &(struct mindie_event){ "forward", "ModelExecute", texts[i], true,
                                                (i + 2) * NS_PER_MS, 7 * NS_PER_MS });
    ck_assert_str_eq(finish(9), "plain a; device 2-7; ");
}
END_TEST

SUITE("mindie_translator", only_a_synchronous_forward_times_the_device,
      a_prefill_node_is_done_at_its_handover, a_decode_nodes_first_response_is_its_pull,
      each_data_parallel_rank_has_its_own_cache_and_batches,
      a_batch_that_nobody_answers_does_not_last_until_the_next,
      a_swap_and_a_recomputation_are_one_preemption_each,
      an_end_just_before_the_windows_is_not_taken_for_an_abort,
      a_number_with_no_link_is_an_id_in_the_end, each_dialect_spells_an_id_in_its_own_way)
