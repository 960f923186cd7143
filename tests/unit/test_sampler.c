/* How the sampler keeps going when the driver, or the process that holds it, does not. */
#include <sys/prctl.h>
#include <sys/wait.h>

#include "collect/sampling/npu.h"
#include "sampling_rig.h"

#define CLOCK "npu.aicore_freq_mhz"

static bool is_in_state(int id, const char *state)
{
    return is_json(device_field(id, "state"), state);
}

/* How many children `parent` has, and the first. */
static size_t list_children(pid_t parent, pid_t *ret_first)
{
    char path[64], text[256] = "", *end;
    size_t count = 0;

    snprintf(path, sizeof(path), "/proc/%d/task/%d/children", parent, parent);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    ck_assert_ptr_nonnull(file);
    if (fgets(text, sizeof(text), file))
        for (*ret_first = strtol(text, &end, 10), count = 1; strtol(end, &end, 10) > 0;)
            count++;
    return count;
}

static void run_for_more(size_t readings, int id)
{
    size_t wanted = count_of(CLOCK, id) + readings;

    RUN_UNTIL(count_of(CLOCK, id) >= wanted);
}

static void expect_one_child_again(void)
{
    pid_t child;

    RUN_UNTIL(has_read_every_device() && list_children(getpid(), &child) == 1);
    ck_assert_ptr_null(sampler_problem(rig.sampler));
}

START_TEST(a_blocked_device_leaves_the_others_their_rate)
{
    simulate("cards=3");
    play("cards=3 block@1");
    RUN_UNTIL(is_in_state(1, "'unresponsive'"));
    ASSERT_HAS(rig_problem(), "NPU 1 gives no samples: the NPU driver did not answer");
    ASSERT_JSON(device_field(1, "metrics"), "{}");
    ASSERT_JSON(driver_field("state"), "'degraded'");

    /* At one reading for each timeout, this would outlast the rig's patience. */
    size_t readings = count_of(CLOCK, 1);
    run_for_more(50, 2);
    ck_assert_uint_eq(count_of(CLOCK, 1), readings);

    play("cards=3");
    expect_one_child_again();
}
END_TEST

START_TEST(a_slow_device_is_read_apart)
{
    simulate("cards=2 only=voltage delay_ms=700@0");
    RUN_UNTIL(count_of(CLOCK, 1) > count_of(CLOCK, 0) + 20);
    run_for_more(1, 0);
    ck_assert_ptr_null(sampler_problem(rig.sampler));
}
END_TEST

START_TEST(a_device_that_keeps_crashing_does_not_hide_anothers_recovery)
{
    simulate("cards=3");
    play("cards=3 crash@0 crash@1");
    RUN_UNTIL(strstr(rig_problem(), "2 NPUs give no samples"));
    ASSERT_HAS(rig_problem(), "died: Aborted");
    play("cards=3 crash@0");
    run_for_more(1, 1);
    ASSERT_JSON(device_field(0, "state"), "'unresponsive'");

    /* Well again, device 1 leaves the quarantine although the process there never lasts. */
    run_for_more(200, 1);
}
END_TEST

START_TEST(a_card_that_failed_at_init_joins_when_it_returns)
{
    simulate("cards=3 vanish@1");
    ck_assert_uint_eq(device_count(), 2);
    ASSERT_HAS(rig_problem(), "could not start 1 of its cards");

    play("cards=3");
    RUN_UNTIL(device_count() == 3);
    expect_one_child_again();
    run_for_more(5, 1);

    size_t count;
    ck_assert_int_eq(sampler_devices(rig.sampler, &count)[1].id, 1);
}
END_TEST

START_TEST(init_is_retried_until_it_works)
{
    play("init_error=-8005");
    rig_start("sim");
    RUN_UNTIL(json_integer_value(driver_field("failures")) == 2);
    play("init_delay_ms=300");
    expect_one_child_again();
}
END_TEST

START_TEST(a_restart_that_blocks_is_reported)
{
    simulate("cards=2");
    play("cards=2 crash@0 init_delay_ms=600000");
    RUN_UNTIL(strstr(rig_problem(), "slow to restart"));
    RUN_UNTIL(is_in_state(1, "'unresponsive'"));
    ASSERT_JSON(device_field(1, "metrics"), "{}");
}
END_TEST

START_TEST(retries_back_off)
{
    int64_t start_ns = monotonic_ns();

    rig_start("/nowhere/libdcmi.so");
    RUN_UNTIL(json_integer_value(driver_field("failures")) == 4);
    ck_assert_int_ge(monotonic_ns() - start_ns, (250 + 500 + 1000) * NS_PER_MS);
}
END_TEST

START_TEST(the_child_has_none_of_the_daemons_signal_settings)
{
    char path[64], status[4096] = "";
    pid_t child = 0, next = 0;

    simulate("");
    ck_assert_uint_eq(list_children(getpid(), &child), 1);
    snprintf(path, sizeof(path), "/proc/%d/status", child);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    ck_assert_uint_gt(fread(status, 1, sizeof(status) - 1, file), 0);
    ASSERT_HAS(status, "SigBlk:\t0000000000000000");
    ck_assert_uint_eq(strtoull(strstr(status, "SigIgn:") + 7, NULL, 16) & INT32_MAX, 0);

    kill(child, SIGHUP);
    RUN_UNTIL(list_children(getpid(), &next) == 1 && next != child);
    run_for_more(2, 0);
}
END_TEST

START_TEST(a_hung_child_dies_with_its_parent)
{
    int status;

    play("cards=2 hang@1");
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0) {
        ck_assert_msg(getenv("QEMU_LD_PREFIX"), "only qemu-user has no subreapers");
        return;
    }
    pid_t daemon = fork();
    if (daemon == 0) {
        rig_start("sim");
        while (count_of(CLOCK, 0) == 0)
            sd_event_run(rig.event, 10000);
        _exit(0);
    }
    ck_assert_int_eq(waitpid(daemon, NULL, 0), daemon);
    ck_assert_int_gt(wait(&status), 0);
    ck_assert(WIFSIGNALED(status));
}
END_TEST

/* In the place of npuprof-sampler: sends each message when it may, and then stays. */
static void impersonate(const struct wire_hello *hello, const struct wire_reading *reading,
                        size_t reading_size)
{
    AUTO_FCLOSE FILE *file = fopen(rig_path("messages"), "we");

    fwrite(hello, sizeof(*hello), 1, file);
    fwrite(reading, reading_size, 1, file);
    fflush(file);
    rig_write("npuprof-sampler",
              "#!/bin/sh\ndd if=\"$3/messages\" bs=%zu status=none >&3\nexec sleep 600\n",
              sizeof(*hello));
    chmod(rig_path("npuprof-sampler"), 0700);
    rig_start_at("sim", rig_root(), rig_root());
}

static void expect_rejection(struct wire_hello hello, struct wire_reading reading, size_t size)
{
    impersonate(&hello, &reading, size);
    RUN_UNTIL(strstr(rig_problem(), "malformed"));
    ck_assert_uint_eq(rig.samples.count, 0);
}

START_TEST(malformed_messages_end_the_child)
{
    const struct wire_hello good = { WIRE_VERSION, .device_count = 1 };
    const struct wire_reading sound = { .asked = UINT32_MAX };
    const size_t size = sizeof(sound);

    expect_rejection((struct wire_hello){ WIRE_VERSION + 1, .device_count = 1 }, sound, size);
    expect_rejection((struct wire_hello){ WIRE_VERSION, .device_count = 65 }, sound, size);
    expect_rejection((struct wire_hello){ WIRE_VERSION, .device_count = 1, .devices[0].id = -1 },
                     sound, size);
    expect_rejection(good, sound, size - 1);
    expect_rejection(good, (struct wire_reading){ .id = 1 }, size);
    expect_rejection(good, (struct wire_reading){ .end_ns = INT64_MAX }, size);
    expect_rejection(good, (struct wire_reading){ .details.process_count = 65 }, size);
    expect_rejection(good, (struct wire_reading){ .details.fault_count = 129 }, size);
}
END_TEST

START_TEST(the_childs_values_and_texts_are_checked_again)
{
    struct wire_hello hello = { WIRE_VERSION, .device_count = 1 };
    struct wire_reading reading = { .asked = UINT32_MAX, .start_ns = 1, .end_ns = 1 };

    memset(hello.devices[0].model, 0xff, sizeof(hello.devices[0].model));
    for (int id = 0; id < DEVICE_METRIC_COUNT; id++)
        reading.values[id] = INFINITY;
    reading.values[METRIC_AICORE_FREQ] = 1234;
    impersonate(&hello, &reading, sizeof(reading));

    RUN_UNTIL(rig.samples.count > 0);
    ck_assert_uint_eq(rig.samples.count, 1);
    ck_assert_double_eq(latest(CLOCK, 0), 1234);
    ck_assert_uint_eq(strspn(json_string_value(device_field(0, "model")), "?"), 95);
    ASSERT_JSON(device_field(0, "metrics"), "{}"); /* far too old to show */
}
END_TEST

START_TEST(a_missing_program_is_named)
{
    rig_start_at("sim", "/nowhere", rig_root());
    RUN_UNTIL(strstr(rig_problem(), "cannot run /nowhere/npuprof-sampler: No such file"));
}
END_TEST

static size_t samples_at(struct npu *npu, int second, double utilization, double watts)
{
    struct sample samples[DEVICE_METRIC_COUNT];
    struct wire_reading reading = {
        .start_ns = second * NS_PER_S,
        .asked = 1 << METRIC_AICORE_UTIL | 1 << METRIC_POWER | 1 << METRIC_HBM_TOTAL,
        .values = { [METRIC_AICORE_UTIL] = utilization,
                    [METRIC_POWER] = watts,
                    [METRIC_HBM_TOTAL] = 65536 },
    };

    npu_update(npu, &reading);
    return npu_samples(npu, &reading, samples);
}

START_TEST(sensors_that_stop_under_load_give_no_samples)
{
    struct npu npu;

    npu_init(&npu, &(struct wire_device){ 0 }, false);
    ck_assert_uint_eq(samples_at(&npu, 100, 70, 250), 3);
    ck_assert_uint_eq(samples_at(&npu, 109, 70, 250), 3);
    ck_assert_uint_eq(samples_at(&npu, 110, 70, 250), 0);
    ck_assert_int_eq(npu.state, NPU_FROZEN);
    ck_assert_uint_eq(samples_at(&npu, 111, 70, 250.1), 3);

    /* An idle chip may well hold still. */
    ck_assert_uint_eq(samples_at(&npu, 112, 0, 90), 3);
    ck_assert_uint_eq(samples_at(&npu, 999, 0, 90), 3);
}
END_TEST

SUITE("sampler", a_blocked_device_leaves_the_others_their_rate, a_slow_device_is_read_apart,
      a_device_that_keeps_crashing_does_not_hide_anothers_recovery,
      a_card_that_failed_at_init_joins_when_it_returns, init_is_retried_until_it_works,
      a_restart_that_blocks_is_reported, retries_back_off,
      the_child_has_none_of_the_daemons_signal_settings, a_hung_child_dies_with_its_parent,
      malformed_messages_end_the_child, the_childs_values_and_texts_are_checked_again,
      a_missing_program_is_named, sensors_that_stop_under_load_give_no_samples)
