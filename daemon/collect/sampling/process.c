#include "collect/sampling/process.h"

#include <dirent.h>
#include <limits.h>
#include <math.h>

#include "proto/clock.h"

/* Words of /proc/PID/stat, counted from the one after the command's name. */
enum {
    STAT_USER = 11,
    STAT_SYSTEM = 12,
    STAT_START = 19,
    STAT_RSS = 21
};
enum {
    SCHEDSTAT_RUN,
    SCHEDSTAT_WAIT
};

struct waits {
    double total_ns, of_busiest_ns;
};

void process_clear(struct process *process)
{
    vector_clear(&process->threads);
    *process = (struct process){ .pid = process->pid };
}

bool process_sample(struct process *process, struct round *round)
{
    const char *stat = round_read(round, "/proc/%d/stat", process->pid);
    const char *name_end = stat ? strrchr(stat, ')') : NULL; /* the name may hold anything */

    if (!name_end || strncmp(name_end, ") Z", 3) == 0)
        return false;

    const char *words = name_end + 1;
    if (number_at(words, STAT_START) != process->start_ticks) {
        process_clear(process);
        process->start_ticks = number_at(words, STAT_START);
    }

    double ticks = number_at(words, STAT_USER) + number_at(words, STAT_SYSTEM);
    double cpu_ns = ticks * NS_PER_S / sysconf(_SC_CLK_TCK);
    round_add(round, METRIC_PROCESS_CPU, process->pid,
              ratio_update(&process->cpu, round->now_ns, cpu_ns, round->now_ns));
    round_add(round, METRIC_PROCESS_RSS, process->pid,
              number_at(words, STAT_RSS) * sysconf(_SC_PAGESIZE) / (1 << 20));
    return true;
}

static int compare_tids(const void *a, const void *b)
{
    return ((const struct thread_wait *)a)->tid - ((const struct thread_wait *)b)->tid;
}

static thread_waits read_threads(pid_t pid, struct round *round)
{
    thread_waits threads = { 0 };
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/proc/%d/task", round->root, pid);
    DIR *folder = opendir(path);
    if (!folder)
        return threads;

    for (struct dirent *entry; (entry = readdir(folder));) {
        pid_t tid = strtol(entry->d_name, NULL, 10);
        const char *text =
            tid > 0 ? round_read(round, "/proc/%d/task/%d/schedstat", pid, tid) : NULL;

        /* A kernel that does not keep these figures prints zeroes. */
        if (number_at(text, SCHEDSTAT_RUN) > 0)
            (void)vector_push(&threads, (struct thread_wait){ tid, number_at(text, SCHEDSTAT_RUN),
                                                              number_at(text, SCHEDSTAT_WAIT) });
    }
    closedir(folder);
    if (threads.count)
        qsort(threads.items, threads.count, sizeof(*threads.items), compare_tids);
    return threads;
}

/* Thread by thread, because one that ends takes its count with it. */
static struct waits waits_between(const thread_waits *before, const thread_waits *after)
{
    struct waits waits = { 0 };
    double most_run_ns = -1;

    if (!before->count || !after->count)
        return (struct waits){ NAN, NAN };
    VECTOR_FOREACH (thread, after) {
        const struct thread_wait *old =
            bsearch(thread, before->items, before->count, sizeof(*thread), compare_tids);
        bool is_same = old && old->wait_ns <= thread->wait_ns;
        double run_ns = thread->run_ns - (is_same ? old->run_ns : 0);
        double wait_ns = thread->wait_ns - (is_same ? old->wait_ns : 0);

        waits.total_ns += wait_ns;
        if (run_ns > most_run_ns)
            most_run_ns = run_ns, waits.of_busiest_ns = wait_ns;
    }
    return waits;
}

void process_scan(struct process *process, struct round *round)
{
    AUTO_VECTOR thread_waits before = process->threads;
    double elapsed_ns = process->scanned_ns ? (double)(round->now_ns - process->scanned_ns) : NAN;

    process->scanned_ns = round->now_ns;
    process->threads = read_threads(process->pid, round);

    struct waits waits = waits_between(&before, &process->threads);
    round_add(round, METRIC_PROCESS_RUNQUEUE_WAIT, process->pid, 100 * waits.total_ns / elapsed_ns);
    round_add(round, METRIC_PROCESS_BUSIEST_WAIT, process->pid,
              100 * waits.of_busiest_ns / elapsed_ns);

    struct throttling throttling = cgroup_scan(&process->cgroup, process->pid, round);
    if (!isnan(elapsed_ns) && throttling.periods > 0) {
        round_add(round, METRIC_PROCESS_THROTTLED_PERIODS, process->pid,
                  100 * throttling.throttled_periods / throttling.periods);
        round_add(round, METRIC_PROCESS_THROTTLED_TIME, process->pid,
                  100 * throttling.throttled_ns / elapsed_ns);
    }
}

void process_restart_scans(struct process *process)
{
    process->scanned_ns = 0;
}
