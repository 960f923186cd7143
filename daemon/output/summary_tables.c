#include "output/tables.h"

#include "analysis/efficiency/efficiency.h"
#include "analysis/figures.h"
#include "analysis/roster.h"
#include "analysis/throughput.h"
#include "output/csv.h"

#define DISTRIBUTION_HEADER "Metric,Average,Max,Min,P50,P90,P99\n"

/* The vendor prints four decimals. */
static void write_figure(struct csv *csv, double value)
{
    csv_number(csv, round(value * 1e4) / 1e4);
}

static void write_value(struct csv *csv, const char *metric, double value)
{
    csv_text(csv, metric);
    write_figure(csv, value);
    csv_end_row(csv);
}

static void write_distribution(struct csv *csv, const char *metric, struct distribution values)
{
    csv_text(csv, metric);
    write_figure(csv, values.mean);
    write_figure(csv, values.max);
    write_figure(csv, values.min);
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++)
        write_figure(csv, values.percentiles[p]);
    csv_end_row(csv);
}

static void add_gap(void *gaps_ns, const struct token_run *run)
{
    token_gaps_add(gaps_ns, run);
}

static int compute_itl(struct session *session, const struct workload *workload,
                       struct distribution *ret, struct error *error)
{
    struct values gaps_ns = { 0 };
    int r = tokens_visit(session, workload, add_gap, &gaps_ns, error);

    return token_gaps_finish(&gaps_ns, ret) || r < 0 ? r : error_no_memory(error);
}

/* A request's time in batches. Where it is in two at once, that counts once. */
struct execution {
    double ms; /* NAN until its first batch */
    int64_t until_ns;
};

static void execution_add(struct execution *execution, struct batch batch)
{
    batch_follow(&batch, execution->until_ns);
    *execution =
        (struct execution){ fmax(execution->ms, 0) + batch_step_ms(&batch), batch.done_ns };
}

static int sum_steps(struct session *session, const struct workload *workload,
                     struct execution *executions, struct error *error)
{
    AUTO(roster) roster = NULL;
    struct spool_cursor batches = spool_open(&workload->batches);
    int r = roster_new(&roster, session, error);

    for (size_t i = 0; i < workload->requests.count; i++)
        executions[i] = (struct execution){ NAN, TIME_UNKNOWN };
    for (const struct batch *batch; r >= 0 && (batch = spool_next(&batches));) {
        struct batch_members members = { 0 };

        r = roster_members(roster, batch, &members, error);
        for (size_t m = 0; m < members.count && batch->end_ns != TIME_UNKNOWN; m++) {
            ptrdiff_t i = workload_find_request(workload, members.items[m].request);

            if (i >= 0)
                execution_add(&executions[i], *batch);
        }
    }
    return r;
}

/* The time that finished requests spent in batches. */
static int compute_execution(struct session *session, const struct workload *workload,
                             struct distribution *ret, struct error *error)
{
    AUTO_FREE struct execution *executions =
        calloc(workload->requests.count + 1, sizeof(*executions));
    struct values values = { 0 };
    size_t i = 0;
    int r = executions ? sum_steps(session, workload, executions, error) : error_no_memory(error);

    if (r < 0)
        return r;
    SPOOL_FOREACH (request, &workload->requests) {
        if (request->outcome == OUTCOME_FINISHED)
            values_add(&values, executions[i].ms);
        i++;
    }
    return values_finish(&values, ret) ? 0 : error_no_memory(error);
}

static int write_request_rows(struct csv *csv, struct session *session,
                              const struct workload *workload, struct error *error)
{
    struct request_figures figures;
    struct distribution itl_ms, execution_ms;

    if (!request_figures_compute(&figures, workload, SCOPE_WHOLE, LIMITS_NONE))
        return error_no_memory(error);

    int r = compute_itl(session, workload, &itl_ms, error);
    if (r >= 0)
        r = compute_execution(session, workload, &execution_ms, error);
    if (r < 0)
        return r;

    stream_put(csv->stream, DISTRIBUTION_HEADER);
    write_distribution(csv, "first_token_latency (ms)", figures.ttft_ms);
    write_distribution(csv, "subsequent_token_latency (ms)", itl_ms);
    write_distribution(csv, "total_time (ms)", figures.e2e_ms);
    write_distribution(csv, "exec_time (ms)", execution_ms);
    write_distribution(csv, "waiting_time (ms)", figures.queue_ms);
    write_distribution(csv, "input_token_num", figures.input_lengths);
    write_distribution(csv, "generated_token_num", figures.output_lengths);
    return 0;
}

static double prefill_size(const struct batch *batch)
{
    return batch->prefill_size > 0 ? (double)batch->prefill_size : NAN;
}

static double decode_size(const struct batch *batch)
{
    return batch->decode_size > 0 ? (double)batch->decode_size : NAN;
}

/* The table has no row for mixed batches, whose time is mostly their prefill's. */
static double prefill_ms(const struct batch *batch)
{
    return batch->prefill_size > 0 ? batch_step_ms(batch) : NAN;
}

static double decode_ms(const struct batch *batch)
{
    return batch_kind(batch) == BATCH_DECODE ? batch_step_ms(batch) : NAN;
}

static int write_batch_rows(struct csv *csv, UNUSED struct session *session,
                            const struct workload *workload, struct error *error)
{
    static const struct {
        const char *metric;
        double (*measure)(const struct batch *batch);
    } rows[] = {
        { "prefill_batch_num", prefill_size },
        { "decode_batch_num", decode_size },
        { "prefill_exec_time (ms)", prefill_ms },
        { "decode_exec_time (ms)", decode_ms },
    };

    stream_put(csv->stream, DISTRIBUTION_HEADER);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct values values = { 0 };
        struct distribution distribution;

        SPOOL_FOREACH (batch, &workload->batches)
            values_add(&values, rows[i].measure(batch));
        if (!values_finish(&values, &distribution))
            return error_no_memory(error);
        write_distribution(csv, rows[i].metric, distribution);
    }
    return 0;
}

static size_t list_whole(void *whole, UNUSED const struct batch *batch,
                         struct efficiency *ret[static EFFICIENCY_GROUPS_MAX])
{
    ret[0] = whole;
    return 1;
}

/* These follow the vendor's rows, where they are known. */
static int write_efficiency_rows(struct csv *csv, struct session *session,
                                 const struct workload *workload, struct error *error)
{
    static const char *const figures[] = { "tflops", "gb_per_s", "compute_share",
                                           "bandwidth_share" };
    struct efficiency whole = { 0 };
    char metric[64];
    int r =
        efficiency_scan(session, workload, (struct peaks){ NAN, NAN }, list_whole, &whole, error);
    if (r < 0)
        return r;

    json_auto_t *efficiency = efficiency_describe(&whole);
    for (const char *const *kind = batch_kind_names; *kind; kind++)
        for (size_t i = 0; i < LENGTH(figures); i++) {
            const json_t *value = json_object_get(json_object_get(efficiency, *kind), figures[i]);

            snprintf(metric, sizeof(metric), "%s_%s%s", *kind, figures[i],
                     whole.platform.is_simulated ? " (simulated)" : "");
            if (json_is_number(value))
                write_value(csv, metric, json_number_value(value));
        }
    return efficiency ? 0 : error_no_memory(error);
}

static int write_service_rows(struct csv *csv, struct session *session,
                              const struct workload *workload, struct error *error)
{
    struct throughput throughput;
    int r = throughput_measure(&throughput, session, workload, SCOPE_WHOLE, error);

    if (r < 0)
        return r;

    int64_t input = throughput.work.input_tokens, output = throughput.work.output_tokens;
    stream_put(csv->stream, "Metric,Value\n");
    write_value(csv, "total_input_token_num", (double)input);
    write_value(csv, "total_generated_token_num", (double)output);
    write_value(csv, "generate_token_speed (token/s)", throughput_rate(&throughput, output));
    write_value(csv, "generate_all_token_speed (token/s)",
                throughput_rate(&throughput, input + output));
    return write_efficiency_rows(csv, session, workload, error);
}

static int write_table(struct session *session, FILE *out,
                       int (*write_rows)(struct csv *, struct session *, const struct workload *,
                                         struct error *),
                       struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(stream) stream = NULL;
    int r = workload_load(&workload, session, error);

    if (r >= 0)
        r = stream_new(&stream, out, STREAM_PLAIN, error);
    if (r >= 0)
        r = write_rows(&(struct csv){ stream }, session, workload, error);
    if (r >= 0)
        r = workload_check(workload, error);
    return r < 0 ? r : stream_finish(stream, error);
}

int table_write_request_summary(struct session *session, UNUSED const json_t *params, FILE *out,
                                struct error *error)
{
    return write_table(session, out, write_request_rows, error);
}

int table_write_batch_summary(struct session *session, UNUSED const json_t *params, FILE *out,
                              struct error *error)
{
    return write_table(session, out, write_batch_rows, error);
}

int table_write_service_summary(struct session *session, UNUSED const json_t *params, FILE *out,
                                struct error *error)
{
    return write_table(session, out, write_service_rows, error);
}
