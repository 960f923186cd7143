#include "analysis/plan/service.h"

#include "analysis/plan/forecast.h"
#include "analysis/plan/room.h"
#include "base/json.h"

#define REQUESTS_MIN 10
#define STEPS_MIN 30
#define NOTICEABLE_MS 3

static const struct {
    const char *path, *name;
    double error_max;
    bool is_latency;
} checks[] = {
    { "throughput/output_tokens_per_s", "throughput", 0.1 },
    { "tpot_ms/mean", "mean TPOT", 0.15, true },
    { "e2e_ms/mean", "mean end-to-end time", 0.2, true },
    { "ttft_ms/p50", "median TTFT", 0.35, true },
};

static const char settings_sql[] =
    "SELECT substr(key, 9), value FROM process_facts JOIN processes p ON p.id = process "
    "WHERE instance = ?1 AND key GLOB 'setting.*'";

/* A scheduler that took another's place is not one more replica. */
static const char size_sql[] =
    "WITH own AS (SELECT s.id, joined_ns, left_ns FROM schedulers s "
    "  JOIN processes p ON p.id = s.process WHERE instance = ?1 LIMIT 1024) "
    "SELECT 'kv_blocks', min(kv_blocks) FROM batch_rows WHERE scheduler IN (SELECT id FROM own) "
    "UNION ALL SELECT 'replicas', max((SELECT count(*) FROM own b "
    "  WHERE b.joined_ns <= a.joined_ns AND (b.left_ns > a.joined_ns) IS NOT FALSE)) FROM own a";

int service_measure(struct throughput *ret_part, json_t **ret, struct session *session,
                    const struct workload *workload, struct scope scope, struct error *error)
{
    struct request_figures figures;
    int r = throughput_measure(ret_part, session, workload, scope, error);

    if (r >= 0 && !(request_figures_compute(&figures, workload, scope, LIMITS_NONE) &&
                    (*ret = forecast_describe(&figures, ret_part))))
        return error_no_memory(error);
    return r;
}

static int learn_engine(struct service *service, struct error *error)
{
    json_auto_t *size = NULL;
    int r =
        rows_pairs(service->session, settings_sql, service->instance_id, &service->settings, error)
            ?: rows_pairs(service->session, size_sql, service->instance_id, &size, error);

    if (r < 0)
        return r;

    const char *obstacle = engine_read(&service->engine, service->settings,
                                       number_at(size, "kv_blocks"), number_at(size, "replicas"));
    return obstacle ? error_cannot_tell(error, "%s", obstacle) : 0;
}

int service_learn(struct service *service, struct session *session, const struct workload *workload,
                  const struct throughput *part, struct error *error)
{
    CLEANUP(observed_clear) struct observed observed = { 0 };
    int instance = part->scope.instance;

    service->session = session;
    service->instance_id = workload->instances.items[instance].id;

    int r = learn_engine(service, error)
                ?: observed_read(&observed, session, workload, instance, error);
    if (r < 0)
        return r;
    if (!load_read(&service->load, workload, part))
        return error_no_memory(error);
    if (service->load.sample.count < REQUESTS_MIN || observed.steps.count < STEPS_MIN)
        return error_cannot_tell(error,
                                 "a plan needs %d whole requests and %d steps, and there are "
                                 "%zu and %zu; record a longer load",
                                 REQUESTS_MIN, STEPS_MIN, service->load.sample.count,
                                 observed.steps.count);

    if ((int64_t)engine_blocks(&service->engine) * engine_block_size(&service->engine) <
        service->load.longest_sequence - 1)
        return error_cannot_tell(error, "a request is longer than the KV cache, as with sliding "
                                        "windows, which are not modelled");

    service->same_steps = observed_calibrate(&observed, &service->engine);
    service->transit_ns = observed.transit_ns;
    service->timing = timing_new(&observed, &service->engine);
    if (!service->timing)
        return error_no_memory(error);

    struct spool_cursor steps = spool_open(&observed.steps);
    const struct observed_step *first = spool_peek(&steps);
    return room_read(&service->engine, session, service->instance_id, first->batch.scheduler,
                     error);
}

void service_clear(struct service *service)
{
    json_decref(service->settings);
    load_clear(&service->load);
    timing_free(service->timing);
}

static int check_errors(const json_t *measured, const json_t *errors, struct error *error)
{
    for (size_t i = 0; i < LENGTH(checks); i++) {
        double off = number_at(errors, checks[i].path);
        bool is_noticeable = !checks[i].is_latency || fabs(off) > 1 ||
                             fabs(off) * number_at(measured, checks[i].path) > NOTICEABLE_MS;

        if (fabs(off) > checks[i].error_max && is_noticeable)
            return error_cannot_tell(
                error,
                "the replay does not match the session: its %s is off by "
                "%+.0f %%. Something besides the scheduler and the steps' sizes "
                "set the times; see what `npuprof diagnose` finds",
                checks[i].name, 100 * off);
    }
    return 0;
}

int service_verify(const struct service *service, const json_t *measured, json_t **ret_replayed,
                   json_t **ret_errors, struct error *error)
{
    int r = forecast_usual(service, &(struct scenario){ service->engine }, ret_replayed, error);

    if (r < 0)
        return r;
    *ret_errors = forecast_errors(measured, *ret_replayed);
    return *ret_errors ? check_errors(measured, *ret_errors, error) : error_no_memory(error);
}
