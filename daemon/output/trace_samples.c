/* Counter tracks: a group for each device, one for the host, and an agent's under its process. */
#include "analysis/counters.h"
#include "output/tracer.h"

#define SIMULATED " (simulated)"

struct counter_track {
    int pid; /* 0 if it is outside the cut */
    char name[256];
};

static int find_process(const struct tracer *tracer, const struct series *series)
{
    VECTOR_FOREACH (process, &tracer->processes)
        if (process->host_pid == series->pid && process->node == series->node)
            return process->pid;
    return 0;
}

/* `groups` holds the pids of the devices and the host so far, by node and name. */
static int find_group(struct tracer *tracer, json_t *groups, const struct series *series)
{
    char name[64] = "host", key[80];

    if (series->pid >= 0)
        return find_process(tracer, series);
    if (series->device >= 0)
        snprintf(name, sizeof(name), "NPU %d%s", series->device,
                 series->is_simulated ? SIMULATED : "");

    snprintf(key, sizeof(key), "%d %s", series->node, name);

    int pid = (int)json_integer_value(json_object_get(groups, key));
    if (!pid) {
        pid = tracer_add_process(tracer, series->node, 0, "%s", name);
        json_object_set_new(groups, key, json_integer(pid));
    }
    return pid;
}

static void name_tracks(struct tracer *tracer, const struct counters *counters,
                        struct counter_track *tracks)
{
    json_auto_t *groups = json_object();

    VECTOR_FOREACH (series, &counters->series) {
        struct counter_track *track = tracks++;
        char device[32] = "";

        /* A process may hold memory on several devices. */
        if (series->pid >= 0 && series->device >= 0)
            snprintf(device, sizeof(device), " on NPU %d", series->device);
        track->pid = find_group(tracer, groups, series);
        snprintf(track->name, sizeof(track->name), "%.200s%s%s", series->metric, device,
                 series->is_simulated ? SIMULATED : "");
    }
}

int trace_samples(struct tracer *tracer, struct error *error)
{
    AUTO(counters) counters = NULL;
    AUTO_STATEMENT row = NULL;

    if (!tracer_has_layer(tracer, "counters"))
        return 0;

    int r = counters_load(&counters, tracer->session, error);
    if (r < 0)
        return r;

    AUTO_FREE struct counter_track *tracks = calloc(counters->series.count + 1, sizeof(*tracks));
    if (!tracks)
        return error_no_memory(error);
    name_tracks(tracer, counters, tracks);

    r = session_prepare(tracer->session, &row, "SELECT series, time_ns, value FROM sample_rows",
                        error);
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0) {
        int64_t id = sqlite3_column_int64(row, 0);
        ptrdiff_t i = rows_find(&counters->series, id);

        if (i >= 0 && tracks[i].pid)
            tracer_counter(tracer, tracks[i].pid, tracks[i].name, row_time(row, 1),
                           row_real(row, 2));
    }
    return r;
}
