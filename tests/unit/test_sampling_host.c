/* Host and process counters, from a /proc that the tests write. Expected values are arithmetic. */
#include <fcntl.h>

#include "collect/sampling/machine.h"
#include "collect/sampling/process.h"
#include "sampling_rig.h"

#define HOST (-1)
#define PID 42

static struct machine machine;
static struct process process = { .pid = PID };

/* One round at this time, as the only samples on record. */
static void sample_at(int ms)
{
    struct round round = { .root = rig_root(), .now_ns = ms * NS_PER_MS };

    machine_sample(&machine, &round);
    if (process_sample(&process, &round))
        process_scan(&process, &round);
    rig.samples.count = 0;
    rig_on_samples(NULL, round.samples.items, round.samples.count);
    vector_clear(&round.samples);
}

static void write_stat(char state, int user_ticks, int system_ticks, int start_ticks)
{
    rig_write("proc/42/stat",
              "42 (VLLM::Worker) 1 (x) %c 1 42 42 0 -1 4194560 9 0 0 0 %d %d 500 500 20 0 3 0 %d "
              "99999 %ld 18446744073709551615\n",
              state, user_ticks, system_ticks, start_ticks, (300L << 20) / sysconf(_SC_PAGESIZE));
}

START_TEST(host_cpu_memory_and_pressure)
{
    static const char pressure[] = "some avg10=9.00 avg60=0.00 avg300=0.00 total=%d\n"
                                   "full avg10=0.00 avg60=0.00 avg300=0.00 total=1\n";

    rig_write("proc/meminfo", "MemTotal:  8388608 kB\nMemFree: 1 kB\nMemAvailable:  6291456 kB\n");
    rig_write("proc/stat", "cpu  100 0 100 1000 10 0 0 0 50 0\ncpu0 1 2 3 4 5 6 7 8 9 0\n");
    rig_write("proc/pressure/io", pressure, 5000000);
    sample_at(1000);
    ck_assert_double_eq(latest("host.memory_used_mib", HOST), 2048);
    ck_assert_double_eq(latest("host.memory_total_mib", HOST), 8192);
    ck_assert_uint_eq(rig.samples.count, 2);

    /* 100 busy ticks, a guest's 40 among them, and 300 idle or waiting for I/O. */
    rig_write("proc/stat", "cpu  160 10 120 1250 60 2 3 5 90 0\ncpu0 1 2 3 4 5 6 7 8 9 0\n");
    rig_write("proc/pressure/io", pressure, 5250000);
    sample_at(3000);
    ck_assert_double_eq(latest("host.cpu_pct", HOST), 25);
    ck_assert_double_eq(latest("host.io_pressure_pct", HOST), 12.5);
    ck_assert_uint_eq(count_of("host.cpu_pressure_pct", HOST), 0);
}
END_TEST

START_TEST(unreadable_figures_are_absent)
{
    rig_write("proc/meminfo", "MemTotal:\n77 kB\nMemAvailable: much\n");
    rig_write("proc/stat", "cpu  1 2 3\n4 5 6 7 8 9\n");
    rig_write("proc/42/stat", "42 (cut) S 1");
    sample_at(1000);
    sample_at(2000);
    ck_assert_uint_eq(rig.samples.count, 0);
}
END_TEST

START_TEST(cpu_is_steady_at_50_hz)
{
    for (int ms = 0; ms <= 3000; ms += 20) {
        write_stat('R', ms * 30 / 1000, ms * 7 / 1000, 1); /* 37 % in whole ticks of 10 ms */
        sample_at(1000 + ms);
        if (ms >= 500)
            ck_assert_double_eq_tol(latest("process.cpu_pct", HOST), 37, 4);
    }
    ck_assert_double_eq(latest("process.rss_mib", HOST), 300);
    ck_assert_int_eq(rig.samples.items[0].pid, PID);
}
END_TEST

START_TEST(a_reused_pid_starts_afresh_and_a_zombie_is_gone)
{
    write_stat('S', 10, 0, 1);
    sample_at(1000);
    write_stat('S', 60, 0, 2);
    sample_at(2000);
    ck_assert_uint_eq(count_of("process.cpu_pct", HOST), 0);
    write_stat('S', 260, 50, 2);
    sample_at(3000);
    ck_assert_double_eq(latest("process.cpu_pct", HOST), 250);
    write_stat('Z', 260, 50, 2);
    sample_at(4000);
    ck_assert_uint_eq(rig.samples.count, 0);
}
END_TEST

START_TEST(run_queue_wait_adds_up_threads_that_come_and_go)
{
    write_stat('S', 0, 0, 1);
    rig_write("proc/42/task/42/schedstat", "5 1000000000 1\n");
    rig_write("proc/42/task/43/schedstat", "5 9000000000 1\n");
    sample_at(1000);
    ck_assert_uint_eq(count_of("process.runqueue_wait_pct", HOST), 0);

    rig_write("proc/42/task/42/schedstat", "8 1300000000 2\n");
    unlink(rig_path("proc/42/task/43/schedstat"));
    rig_write("proc/42/task/44/schedstat", "5 100000000 1\n");
    sample_at(3000);
    ck_assert_double_eq(latest("process.runqueue_wait_pct", HOST), 20);
    ck_assert_double_eq(latest("process.busiest_wait_pct", HOST),
                        5); /* 44 ran 5 ns, and 42 ran 3 */

    process_restart_scans(&process);
    sample_at(4000);
    ck_assert_uint_eq(count_of("process.runqueue_wait_pct", HOST), 0);
}
END_TEST

START_TEST(cgroup_v1_throttling)
{
    static const char file[] = "sys/fs/cgroup/cpu/docker/a:b/cpu.stat";

    write_stat('S', 0, 0, 1);
    rig_write("proc/42/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/a:b\n0::/other\n");
    rig_write(file, "nr_periods 1000\nnr_throttled 900\nthrottled_time 7000000000\n");
    sample_at(1000);
    rig_write(file, "nr_periods 1010\nnr_throttled 902\nthrottled_time 7050000000\n");
    sample_at(2000);
    ck_assert_double_eq(latest("process.throttled_periods_pct", HOST), 20);
    ck_assert_double_eq(latest("process.throttled_time_pct", HOST), 5);
}
END_TEST

START_TEST(cgroup_v2_throttling_by_a_parents_quota)
{
    static const char stat[] = "usage_usec 5\nnr_periods %d\nnr_throttled %d\nthrottled_usec %d\n";

    write_stat('S', 0, 0, 1);
    rig_write("proc/42/cgroup", "0::/pod/box\n");
    rig_write("sys/fs/cgroup/pod/box/cpu.stat", stat, 0, 0, 0);
    rig_write("sys/fs/cgroup/pod/cpu.stat", stat, 50, 5, 1000);
    sample_at(1000);
    sample_at(2000);
    ck_assert_uint_eq(count_of("process.throttled_periods_pct", HOST), 0); /* as with no quota */

    rig_write("sys/fs/cgroup/pod/box/cpu.stat", stat, 10, 0, 0);
    rig_write("sys/fs/cgroup/pod/cpu.stat", stat, 60, 9, 301000);
    sample_at(3000);
    ck_assert_double_eq(latest("process.throttled_periods_pct", HOST), 40);
    ck_assert_double_eq(latest("process.throttled_time_pct", HOST), 30);

    /* Another group's history is not this process's. */
    rig_write("proc/42/cgroup", "0::/old\n");
    rig_write("sys/fs/cgroup/old/cpu.stat", stat, 9000, 9000, 9000);
    sample_at(4000);
    ck_assert_uint_eq(count_of("process.throttled_periods_pct", HOST), 0);
}
END_TEST

static size_t process_samples_in_later_rounds(void)
{
    rig.samples.count = 0;
    RUN_UNTIL(count_of("host.memory_used_mib", HOST) >= 1); /* it may have been under way */
    rig.samples.count = 0;
    RUN_UNTIL(count_of("host.memory_used_mib", HOST) >= 2);
    return count_of("process.rss_mib", HOST);
}

START_TEST(the_real_proc_is_sampled_while_any_watch_remains)
{
    rig_start_at("none", SAMPLING_DIR, "");
    ASSERT_JSON(driver_field("state"), "'off'");
    sampler_watch(rig.sampler, getpid());
    sampler_watch(rig.sampler, getpid());
    RUN_UNTIL(count_of("process.cpu_pct", HOST) && count_of("host.cpu_pct", HOST));
    ck_assert_double_eq(latest("host.memory_total_mib", HOST),
                        (double)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / (1 << 20));

    sampler_unwatch(rig.sampler, getpid());
    ck_assert_uint_eq(process_samples_in_later_rounds(), 2);
    sampler_unwatch(rig.sampler, getpid());
    ck_assert_uint_eq(process_samples_in_later_rounds(), 0);
}
END_TEST

START_TEST(a_read_that_blocks_stalls_neither_the_loop_nor_the_devices)
{
    rig_write("proc/meminfo", "MemTotal: 2048 kB\nMemAvailable: 1024 kB\n");
    ck_assert_int_eq(mkfifo(rig_path("proc/stat"), 0600), 0);
    AUTO_CLOSE int writer = open(rig_path("proc/stat"), O_RDWR | O_CLOEXEC);

    simulate("");
    RUN_UNTIL(count_of("npu.health", 0) >= 10);
    ck_assert_uint_eq(count_of("host.memory_used_mib", HOST), 0);

    unlink(rig_path("proc/stat"));
    closep(&writer);
    RUN_UNTIL(count_of("host.memory_used_mib", HOST) >= 2);
}
END_TEST

START_TEST(the_manual_lists_each_metric_as_the_table_has_it)
{
    static char manual[65536];
    AUTO_FCLOSE FILE *file = fopen(SOURCE_DIR "/docs/monitoring.md", "re");

    ck_assert_uint_gt(fread(manual, 1, sizeof(manual) - 1, file), 0);
    for (const struct metric *metric = metrics; metric < metrics + METRIC_COUNT; metric++) {
        char row[256];

        snprintf(row, sizeof(row), "| `%s` | %s | %s |", metric->name, metric->unit, metric->help);
        ck_assert_msg(strstr(manual, row), "docs/monitoring.md lacks %s", row);
    }
}
END_TEST

SUITE("sampling_host", host_cpu_memory_and_pressure, unreadable_figures_are_absent,
      cpu_is_steady_at_50_hz, a_reused_pid_starts_afresh_and_a_zombie_is_gone,
      run_queue_wait_adds_up_threads_that_come_and_go, cgroup_v1_throttling,
      cgroup_v2_throttling_by_a_parents_quota, the_real_proc_is_sampled_while_any_watch_remains,
      a_read_that_blocks_stalls_neither_the_loop_nor_the_devices,
      the_manual_lists_each_metric_as_the_table_has_it)
