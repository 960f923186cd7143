#include "collect/sampling/cgroup.h"

#include <math.h>

#include "base/text.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

static bool lists_cpu(const char *controllers)
{
    char padded[128];

    snprintf(padded, sizeof(padded), ",%s,", controllers);
    return strstr(padded, ",cpu,");
}

/*
 * Lines are "ID:CONTROLLERS:PATH". A v1 hierarchy is mounted under its controllers' names, and
 * /sys/fs/cgroup/cpu links to it; it wins over v2's line, which has no controllers.
 */
static bool locate(char *path, size_t size, pid_t pid, struct round *round)
{
    char *rest = round_read(round, "/proc/%d/cgroup", pid) ? round->text : NULL;

    path[0] = '\0';
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");

        if (!line || text_after(line, "/..")) /* outside our cgroup namespace */
            continue;
        if (lists_cpu(controllers))
            return (size_t)snprintf(path, size, "/cpu%s", line) < size;
        if (!controllers[0] && (size_t)snprintf(path, size, "%s", line) >= size)
            path[0] = '\0';
    }
    return path[0];
}

static struct throttling read_level(const char *path, struct round *round)
{
    const char *stat = round_read(round, CGROUP_MOUNT "%s/cpu.stat", path);
    double v2_us = number_after(stat, "throttled_usec ");

    return (struct throttling){
        .periods = number_after(stat, "nr_periods "),
        .throttled_periods = number_after(stat, "nr_throttled "),
        .throttled_ns = isnan(v2_us) ? number_after(stat, "throttled_time ") : v2_us * 1e3,
    };
}

static bool is_worse(struct throttling a, struct throttling b)
{
    return a.periods > 0 &&
           (b.periods == 0 || a.throttled_periods / a.periods > b.throttled_periods / b.periods);
}

struct throttling cgroup_scan(struct cgroup *cgroup, pid_t pid, struct round *round)
{
    struct throttling worst = { 0 };
    char path[sizeof(cgroup->path)];

    if (!locate(path, sizeof(path), pid, round)) {
        cgroup->path[0] = '\0';
        return worst;
    }
    bool has_baseline = text_equal(path, cgroup->path);
    memcpy(cgroup->path, path, sizeof(path));

    for (struct throttling *old = cgroup->levels; old < cgroup->levels + CGROUP_LEVELS; old++) {
        struct throttling now = read_level(path, round);
        struct throttling growth = {
            now.periods - old->periods,
            now.throttled_periods - old->throttled_periods,
            now.throttled_ns - old->throttled_ns,
        };
        char *slash = strrchr(path, '/');

        *old = now;
        if (has_baseline && is_worse(growth, worst))
            worst = growth;
        if (!slash)
            break;
        *slash = '\0';
    }
    return worst;
}
