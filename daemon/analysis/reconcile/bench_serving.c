/* `vllm bench serve` and SGLang's bench_serving, which grew from one script. */
#include "analysis/reconcile/result.h"

struct latency_fields {
    const char *mean, *p50, *p99;
};

#define LATENCY_FIELDS(name)                                        \
    {                                                               \
        "mean_" name "_ms", "median_" name "_ms", "p99_" name "_ms" \
    }

static const struct latency_fields vllm_fields[TIMING_COUNT] = {
    LATENCY_FIELDS("ttft"),
    LATENCY_FIELDS("tpot"),
    LATENCY_FIELDS("e2el"),
};
static const struct latency_fields sglang_fields[TIMING_COUNT] = {
    LATENCY_FIELDS("ttft"),
    LATENCY_FIELDS("tpot"),
    LATENCY_FIELDS("e2e_latency"),
};

/* A request's gaps between chunks, of which a file has millions. */
static json_t *add_up_gaps(const json_t *gaps)
{
    struct result_file scratch = { 0 };
    double sum = 0;

    if (!json_is_array(gaps))
        return json_null();
    for (size_t i = 0; i < json_array_size(gaps); i++) {
        double gap = result_number(&scratch, json_array_get(gaps, i), "itls");

        sum += gap >= 0 ? gap : INFINITY;
    }
    return isfinite(sum) ? json_real(sum) : json_string("");
}

static json_t *has_text(const json_t *text)
{
    return json_boolean(json_string_length(text) > 0);
}

static const struct result_list lists[] = {
    { "start_times/#" },
    { "input_lens/#" },
    { "output_lens/#" },
    { "ttfts/#" },
    { "latencies/#" },
    { "itls/#/#" },
    { "itls/#", add_up_gaps },
    { "errors/#", has_text },
    { 0 },
};

/* Details are lists, each with an item for every request that was sent. */
static const json_t *detail(struct result_file *result, const json_t *run, const char *name,
                            size_t i)
{
    const json_t *list = json_object_get(run, name);

    if (list && json_array_size(list) != json_array_size(json_object_get(run, "ttfts")))
        result->bad_field = name;
    return json_array_get(list, i);
}

static double detail_number(struct result_file *result, const json_t *run, const char *name,
                            size_t i)
{
    return result_number(result, detail(result, run, name, i), name);
}

static double read_e2e_s(struct result_file *result, const json_t *run, size_t i)
{
    if (json_object_get(run, "latencies"))
        return detail_number(result, run, "latencies", i);
    return detail_number(result, run, "ttfts", i) + detail_number(result, run, "itls", i);
}

static int read_request(struct result_file *result, const json_t *run, size_t i,
                        struct error *error)
{
    struct timed_request request = {
        .number = i,
        .start_s = detail_number(result, run, "start_times", i),
        .input_tokens = detail_number(result, run, "input_lens", i),
        .output_tokens = detail_number(result, run, "output_lens", i),
        .ms = { 1e3 * detail_number(result, run, "ttfts", i), NAN,
                1e3 * read_e2e_s(result, run, i) },
    };

    /* A failure does not always leave an error's text, but never has output. */
    if (json_is_true(detail(result, run, "errors", i)) || request.output_tokens == 0)
        return 0;
    return timed_requests_add(&result->test->requests, request, NULL, error);
}

static int read_run(struct result_file *result, const json_t *run,
                    const struct latency_fields *fields, struct error *error)
{
    struct figures *figures = &result->test->figures;
    size_t sent = json_array_size(json_object_get(run, "ttfts"));
    double prompts = sent ? (double)sent : result_field(result, run, "num_prompts");
    int r = 0;

    figures->requests = result_count_field(result, run, "completed");
    figures->input_tokens = result_count_field(result, run, "total_input_tokens");
    figures->output_tokens = result_count_field(result, run, "total_output_tokens");
    figures->duration_s = result_field(result, run, "duration");
    figures->failed = result_field(result, run, "failed");
    if (isnan(figures->failed) && prompts >= figures->requests) /* a conversation has several */
        figures->failed = prompts - figures->requests;

    for (int i = 0; i < TIMING_COUNT; i++)
        figures->ms[i] = (struct latency_figures){
            result_field(result, run, fields[i].mean),
            result_field(result, run, fields[i].p50),
            result_field(result, run, fields[i].p99),
        };
    for (size_t i = 0; r >= 0 && i < sent; i++)
        r = read_request(result, run, i, error);
    return r;
}

static bool vllm_wrote(const json_t *run)
{
    return json_object_get(run, "completed") || json_object_get(run, "total_input_tokens");
}

static int read_vllm(struct result_file *result, const json_t *run, struct error *error)
{
    result->test->tool = "vllm bench serve";
    result->test->numbers_its_ids = true;
    return read_run(result, run, vllm_fields, error);
}

static bool sglang_wrote(const json_t *run)
{
    return json_object_get(run, "total_output_tokens_retokenized") ||
           json_object_get(run, sglang_fields[TIMING_E2E].mean);
}

static int read_sglang(struct result_file *result, const json_t *run, struct error *error)
{
    result->test->tool = "SGLang bench_serving";
    return read_run(result, run, sglang_fields, error);
}

const struct tester tester_vllm = { vllm_wrote, read_vllm, lists };
const struct tester tester_sglang = { sglang_wrote, read_sglang, lists };
