/* `vllm bench serve` and SGLang's bench_serving, which grew from one script. */
#include "reconcile/reader.h"

struct latency_fields {
    const char *mean, *p50, *p99;
};

#define LATENCY_FIELDS(name)                                        \
    {                                                               \
        "mean_" name "_ms", "median_" name "_ms", "p99_" name "_ms" \
    }

static const struct latency_fields vllm_fields[LATENCY_COUNT] = {
    LATENCY_FIELDS("ttft"),
    LATENCY_FIELDS("tpot"),
    LATENCY_FIELDS("e2el"),
};
static const struct latency_fields sglang_fields[LATENCY_COUNT] = {
    LATENCY_FIELDS("ttft"),
    LATENCY_FIELDS("tpot"),
    LATENCY_FIELDS("e2e_latency"),
};

/* Both write 0 for a latency that they never measured. */
static double read_latency(struct reader *reader, const json_t *run, const char *name)
{
    double ms = reader_field(reader, run, name);

    return ms > 0 ? ms : NAN;
}

/* Details are lists, each with an item for every request that was sent. */
static const json_t *detail(struct reader *reader, const json_t *run, const char *name, size_t i)
{
    const json_t *list = json_object_get(run, name);

    if (list && json_array_size(list) != json_array_size(json_object_get(run, "ttfts")))
        reader->bad_field = name;
    return json_array_get(list, i);
}

static double detail_number(struct reader *reader, const json_t *run, const char *name, size_t i)
{
    return reader_number(reader, detail(reader, run, name, i), name);
}

static double read_e2e_s(struct reader *reader, const json_t *run, size_t i)
{
    const json_t *gaps = detail(reader, run, "itls", i);

    if (json_object_get(run, "latencies") || !json_is_array(gaps))
        return detail_number(reader, run, "latencies", i);

    double sum = detail_number(reader, run, "ttfts", i);
    for (size_t gap = 0; gap < json_array_size(gaps); gap++)
        sum += reader_number(reader, json_array_get(gaps, gap), "itls");
    return sum;
}

static int read_request(struct reader *reader, const json_t *run, size_t i, struct error *error)
{
    struct timed_request request = {
        .number = i,
        .start_s = detail_number(reader, run, "start_times", i),
        .input_tokens = detail_number(reader, run, "input_lens", i),
        .output_tokens = detail_number(reader, run, "output_lens", i),
        .ms = { 1e3 * detail_number(reader, run, "ttfts", i), NAN,
                1e3 * read_e2e_s(reader, run, i) },
    };

    /* A failure does not always leave an error's text, but never has output. */
    if (json_string_length(detail(reader, run, "errors", i)) > 0 || request.output_tokens == 0)
        return 0;
    return timed_requests_add(&reader->test->requests, request, NULL, error);
}

static int read_run(struct reader *reader, const json_t *run, const struct latency_fields *fields,
                    struct error *error)
{
    struct figures *figures = &reader->test->figures;
    size_t sent = json_array_size(json_object_get(run, "ttfts"));
    int r = 0;

    figures->requests = reader_count(reader, run, "completed");
    figures->input_tokens = reader_count(reader, run, "total_input_tokens");
    figures->output_tokens = reader_count(reader, run, "total_output_tokens");
    figures->duration_s = reader_field(reader, run, "duration");
    figures->failed = reader_field(reader, run, "failed");
    if (isnan(figures->failed))
        figures->failed =
            (sent ? (double)sent : reader_field(reader, run, "num_prompts")) - figures->requests;
    if (figures->failed < 0)
        figures->failed = NAN; /* SGLang's conversations: several requests for each prompt */

    for (int i = 0; i < LATENCY_COUNT; i++)
        figures->ms[i] = (struct latency_figures){
            read_latency(reader, run, fields[i].mean),
            read_latency(reader, run, fields[i].p50),
            read_latency(reader, run, fields[i].p99),
        };
    for (size_t i = 0; r >= 0 && i < sent; i++)
        r = read_request(reader, run, i, error);
    return r;
}

static bool vllm_wrote(const json_t *run)
{
    return json_object_get(run, "completed") || json_object_get(run, "total_input_tokens");
}

static int read_vllm(struct reader *reader, const json_t *run, struct error *error)
{
    reader->test->tool = "vllm bench serve";
    reader->test->numbers_its_ids = true;
    return read_run(reader, run, vllm_fields, error);
}

static bool sglang_wrote(const json_t *run)
{
    return json_object_get(run, "total_output_tokens_retokenized") ||
           json_object_get(run, sglang_fields[LATENCY_E2E].mean);
}

static int read_sglang(struct reader *reader, const json_t *run, struct error *error)
{
    reader->test->tool = "SGLang bench_serving";
    return read_run(reader, run, sglang_fields, error);
}

const struct tester tester_vllm = { vllm_wrote, read_vllm };
const struct tester tester_sglang = { sglang_wrote, read_sglang };
