#include "collect/sampling/machine.h"

#include <string.h>

/* Words of the first line of /proc/stat. Guests' time is part of USER and NICE. */
enum {
    USER = 1,
    NICE,
    SYSTEM,
    IDLE,
    IOWAIT,
    IRQ,
    SOFTIRQ,
    STEAL
};

static const struct {
    const char *file;
    enum metric_id metric;
} pressures[] = {
    { "cpu", METRIC_HOST_CPU_PRESSURE },
    { "memory", METRIC_HOST_MEMORY_PRESSURE },
    { "io", METRIC_HOST_IO_PRESSURE },
};

/* Counters that are not read at one instant can put a share a little over the whole. */
static double capped(double percent)
{
    return percent > 100 ? 100 : percent;
}

static void sample_cpu(struct machine *machine, struct round *round)
{
    const char *stat = round_read(round, "/proc/stat");
    double total = 0;

    for (int word = USER; word <= STEAL; word++)
        total += number_at(stat, word);

    double busy = total - number_at(stat, IDLE) - number_at(stat, IOWAIT);
    round_add(round, METRIC_HOST_CPU, 0,
              capped(ratio_update(&machine->cpu, round->now_ns, busy, total)));
}

static void sample_memory(struct round *round)
{
    const char *info = round_read(round, "/proc/meminfo");
    double total_kib = number_after(info, "MemTotal:");

    round_add(round, METRIC_HOST_MEMORY_USED, 0,
              (total_kib - number_after(info, "MemAvailable:")) / 1024);
    round_add(round, METRIC_HOST_MEMORY_TOTAL, 0, total_kib / 1024);
}

static void sample_pressure(struct machine *machine, struct round *round)
{
    for (size_t i = 0; i < LENGTH(pressures); i++) {
        const char *text = round_read(round, "/proc/pressure/%s", pressures[i].file);
        const char *some = text ? strstr(text, "total=") : NULL;
        double stalled_ns = number_after(some, "total=") * 1e3;

        round_add(
            round, pressures[i].metric, 0,
            capped(ratio_update(&machine->pressure[i], round->now_ns, stalled_ns, round->now_ns)));
    }
}

void machine_sample(struct machine *machine, struct round *round)
{
    sample_cpu(machine, round);
    sample_memory(round);
    sample_pressure(machine, round);
}
