/* The binding, through the real child process and dlopen, against the simulator. */
#include "sampling_rig.h"

#define SIMULATOR SAMPLING_DIR "/libdcmi-sim.so"

static double total_of(const char *metric)
{
    double total = 0;

    for (int id = 0; id < (int)device_count(); id++)
        total += count_of(metric, id) ? latest(metric, id) : 0;
    return total;
}

static void expect_refusal(const char *dcmi, const char *reason)
{
    rig_start(dcmi);
    RUN_UNTIL(is_json(driver_field("state"), "'unavailable'"));
    ASSERT_HAS(rig_problem(), reason);
    ck_assert_uint_eq(device_count(), 0);
}

START_TEST(a_910b3_gives_each_counter_in_its_unit)
{
    static const struct {
        const char *metric;
        double value, tolerance;
    } expected[] = {
        { "npu.aicore_freq_mhz", 1800 }, { "npu.aicore_util_pct", 100 },
        { "npu.vector_util_pct", 40 },   { "npu.hbm_used_mib", 58000 },
        { "npu.hbm_total_mib", 65536 },  { "npu.hbm_freq_mhz", 1600 },
        { "npu.hbm_bandwidth_pct", 60 }, { "npu.hbm_temperature_c", 63 },
        { "npu.power_w", 330, 1 },       { "npu.temperature_c", 67 },
        { "npu.voltage_v", 0.81 },       { "npu.health", 0 },
        { "npu.throttle_mask", 0 },      { "npu.ecc_corrected", 7 },
        { "npu.ecc_uncorrected", 0 },
    };

    simulate("load=100 ecc=7");
    ck_assert_uint_eq(device_count(), 8);
    for (size_t i = 0; i < LENGTH(expected); i++)
        ck_assert_double_eq_tol(latest(expected[i].metric, 7), expected[i].value,
                                expected[i].tolerance + 1e-9);
    ck_assert_uint_eq(json_object_size(device_field(7, "metrics")), LENGTH(expected));
    ASSERT_JSON(device_field(7, "model"), "'910B3'");
    ASSERT_JSON(device_field(7, "rated_mhz"), "1800");
    ASSERT_JSON(device_field(7, "pci_address"), "'0000:88:00.0'");
    ck_assert_str_eq(sampler_driver_version(rig.sampler), "25.2.3-sim");
    ck_assert_ptr_null(sampler_problem(rig.sampler));
}
END_TEST

START_TEST(chips_that_share_a_card_report_its_power_once)
{
    simulate("chip=A3 load=100");
    ck_assert_uint_eq(device_count(), 16);
    ck_assert_double_eq_tol(total_of("npu.power_w"), 8 * 700, 8.1);
    ck_assert_uint_eq(count_of("npu.power_w", 5), 0);
    ASSERT_JSON(device_field(5, "card"), "2");
    ASSERT_JSON(device_field(5, "chip"), "1");
    ASSERT_JSON(device_field(5, "model"), "'Ascend910_9392'");
}
END_TEST

START_TEST(a_310p_has_sparse_cards_ddr_and_power_from_its_mcu)
{
    simulate("chip=310P load=100");
    ASSERT_JSON(device_field(3, "card"), "224");
    ck_assert_double_eq_tol(total_of("npu.power_w"), 2 * 140, 2.1);
    ck_assert_double_eq(latest("npu.ddr_total_mib", 3), 44280);
    ck_assert_double_eq(latest("npu.ddr_used_mib", 3), 36000);
    ck_assert_double_eq(latest("npu.ecc_corrected", 3), 0);
    VECTOR_FOREACH (sample, &rig.samples)
        ck_assert_ptr_null(strstr(sample->metric, "hbm"));
    ASSERT_JSON(device_field(3, "throttle_reasons"), "null");
}
END_TEST

START_TEST(a_950_is_read_through_the_second_family)
{
    simulate("chip=950 first_id=8 load=0 load=30@9");
    ck_assert_double_eq(latest("npu.aicore_freq_mhz", 8), 100);
    ck_assert_double_eq(latest("npu.aicore_freq_mhz", 9), 1650);
    ASSERT_JSON(device_field(9, "card"), "null");
    ck_assert_uint_gt(count_of("npu.power_w", 15), 0);
}
END_TEST

START_TEST(devices_go_by_physical_id)
{
    simulate("cards=2 first_id=4 load=10@4 load=20@5");
    ck_assert_double_eq(latest("npu.aicore_util_pct", 4), 10);
    ck_assert_double_eq(latest("npu.aicore_util_pct", 5), 20);
    ck_assert_ptr_null(device_field(0, "id"));
}
END_TEST

START_TEST(idle_is_not_throttling)
{
    simulate("load=0@0 throttle=0x10404@1");
    ck_assert_double_eq(latest("npu.aicore_freq_mhz", 0), 800);
    ck_assert_double_eq(latest("npu.aicore_util_pct", 0), 0);
    ck_assert_double_eq(latest("npu.hbm_bandwidth_pct", 0), 0);
    ck_assert_double_eq(latest("npu.throttle_mask", 0), 0);
    ASSERT_JSON(device_field(0, "throttle_reasons"), "[]");
    ck_assert_double_eq(latest("npu.throttle_mask", 1), 0x10404);
    ASSERT_JSON(device_field(1, "throttle_reasons"), "['thermal','power_cap','bit_16']");
}
END_TEST

START_TEST(false_zeroes_are_absent)
{
    simulate("profiling@0 passthrough@1");
    ck_assert_uint_eq(count_of("npu.aicore_util_pct", 0), 0);
    ck_assert_uint_eq(count_of("npu.vector_util_pct", 0), 0);
    ck_assert_uint_eq(count_of("npu.hbm_bandwidth_pct", 1), 0);
    ck_assert_double_eq(latest("npu.hbm_bandwidth_pct", 0), 30);
    ck_assert_double_eq(latest("npu.aicore_util_pct", 1), 50);
}
END_TEST

START_TEST(sentinels_are_absent)
{
    simulate("chip=910 sentinels health=4");
    ASSERT_JSON(device_field(0, "metrics"),
                "{'npu.hbm_total_mib':32768.0,'npu.ddr_total_mib':15039.0}");
    ASSERT_JSON(device_field(0, "health"), "null");
}
END_TEST

START_TEST(a_failed_call_costs_only_its_own_counter)
{
    simulate("only=temperature error=-8005@0 error=-8255@1 error=7@2");
    for (int id = 0; id < 3; id++) {
        ck_assert_uint_eq(count_of("npu.temperature_c", id), 0);
        ck_assert_double_eq(latest("npu.voltage_v", id), 0.81);
    }

    /* An error may pass. "Not supported" is not asked again. */
    play("");
    RUN_UNTIL(count_of("npu.temperature_c", 0) > 3);
    ck_assert_double_eq(latest("npu.temperature_c", 0), 52);
    ck_assert_uint_eq(count_of("npu.temperature_c", 1), 0);
}
END_TEST

START_TEST(health_comes_with_its_error_codes)
{
    simulate("health=2@1 error_codes=1@1 error_codes=128@2 only=error_codes error=-8009@3");
    ASSERT_JSON(device_field(0, "error_codes"), "[]");
    ASSERT_JSON(device_field(1, "health"), "'major'");
    ASSERT_JSON(device_field(1, "error_codes"),
                "[{'code':'0x80E01801','message':'simulated HBM double-bit error'}]");
    ck_assert_uint_eq(json_array_size(device_field(2, "error_codes")), 128);
    ASSERT_JSON(device_field(3, "error_codes"), "null");
}
END_TEST

START_TEST(a_process_belongs_where_it_holds_most_memory)
{
    simulate("process=77@0 load=0@0 process=77@3 processes=64@5");
    ASSERT_JSON(device_field(3, "processes"), "[{'pid':77,'memory_mib':54600.0}]");
    ck_assert_uint_eq(json_array_size(device_field(5, "processes")), 64);
    ck_assert_int_eq(sampler_device_of(rig.sampler, 77), 3);
    ck_assert_int_eq(sampler_device_of(rig.sampler, 78), -1);

    unsigned changes = rig.changes;
    play("process=78@0 load=0@0 process=77@3 processes=64@5");
    RUN_UNTIL(sampler_device_of(rig.sampler, 78) == 0);
    ck_assert_uint_gt(rig.changes, changes);
}
END_TEST

START_TEST(a_name_with_no_terminator_ends_with_its_field)
{
    simulate("long_name");
    ASSERT_JSON(device_field(0, "model"), "'NNNNNNNNNNNNNNNNNNNNNNNNNNNNNNNN'");
}
END_TEST

START_TEST(an_older_driver_gives_what_it_has)
{
    rig_start(OLD_DRIVER);
    RUN_UNTIL(has_read_every_device());
    ASSERT_JSON(device_field(7, "model"), "'910B3'");
    ASSERT_JSON(device_field(7, "simulated"), "false");
    ASSERT_JSON(device_field(7, "processes"), "null");
    ck_assert_uint_eq(count_of("npu.voltage_v", 7) + count_of("npu.throttle_mask", 7), 0);
    ck_assert_double_eq(latest("npu.temperature_c", 7), 52);
}
END_TEST

START_TEST(the_simulator_says_so_under_any_name)
{
    ck_assert_int_eq(symlink(SIMULATOR, rig_path("libdcmi.so")), 0);
    setenv("LD_LIBRARY_PATH", rig_root(), true);
    rig_start(NULL);
    RUN_UNTIL(has_read_every_device());
    ASSERT_JSON(driver_field("library"), "'libdcmi.so'");
    ASSERT_JSON(driver_field("simulated"), "true");
    ASSERT_JSON(device_field(0, "simulated"), "true");
}
END_TEST

START_TEST(a_driver_that_cannot_start_says_why)
{
    expect_refusal("/nowhere/libdcmi.so", "/nowhere/libdcmi.so: cannot open");
    expect_refusal("libm.so.6", "has no dcmi_init");
    play("init_error=-8020");
    expect_refusal("sim", "a container holds the NPUs");
    play("init_error=-8005");
    expect_refusal("sim", "load the driver's kernel modules");
    rig_write("dev/davinci_manager", "-");
    expect_refusal("sim", "no device is visible or up");
    play("vanish");
    expect_refusal("sim", "lists no working device");
}
END_TEST

START_TEST(a_mistake_in_the_simulators_settings_is_named)
{
    static const char *const mistakes[][2] = {
        { "lod=5", "no setting is called \"lod\"" },
        { "load=101", "load cannot be \"101\"; give a whole number from 0 to 100" },
        { "load", "load cannot be \"\"" },
        { "chip=H100", "choose from 910B3 A3 310P 910 950" },
        { "hang@64", "a device cannot be \"64\"" },
        { "cards=2@1", "takes no @" },
    };

    for (size_t i = 0; i < LENGTH(mistakes); i++) {
        play(mistakes[i][0]);
        expect_refusal("sim", mistakes[i][1]);
    }
    simulate("\xEF\xBB\xBF# any line ending\rChip=a3, cards=1\r\n");
    ck_assert_uint_eq(device_count(), 2);
}
END_TEST

static void enter(const char *link, const char *namespace)
{
    unlink(rig_path(link));
    ck_assert_int_eq(symlink(namespace, rig_path(link)), 0);
}

/* Not as "sim", which claims nothing and skips the test. */
static bool opens_driver(void)
{
    rig_start(SIMULATOR);
    RUN_UNTIL(!is_json(driver_field("state"), "'starting'"));
    if (device_count() == 0) {
        ASSERT_HAS(rig_problem(), "would claim the devices");
        ASSERT_JSON(driver_field("library"), "null");
    }
    return device_count() > 0;
}

START_TEST(the_driver_is_left_alone_where_it_would_claim_the_devices)
{
    enter("proc/self/ns/mnt", "mnt:[4026532301]");
    enter("proc/self/ns/user", "user:[4026531837]");
    rig_write("proc/self/status", "Name:\tx\nCapEff:\t00000000a80425fb\n");
    rig_write("dev/davinci_manager", "-");
    ck_assert(opens_driver()); /* nothing to claim */
    rig_write("dev/davinci3", "-");
    ck_assert(!opens_driver());

    rig_write("proc/self/status", "Name:\tx\nCapEff:\t0000003fffffffff\n");
    ck_assert(opens_driver()); /* a privileged container */
    rig_write("proc/self/mounts", "cgroup /sys/fs/cgroup/memory cgroup ro,nosuid,memory 0 0\n");
    ck_assert(!opens_driver());
    rig_write("proc/self/mounts", "cgroup /sys/fs/cgroup/memory cgroup rw,nosuid,memory 0 0\n");
    ck_assert(opens_driver());
    enter("proc/self/ns/user", "user:[4026532300]");
    ck_assert(!opens_driver());

    setenv("NPUPROF_CLAIM_DEVICES", "1", true);
    ck_assert(opens_driver());
    unsetenv("NPUPROF_CLAIM_DEVICES");

    enter("proc/self/ns/mnt", "mnt:[4026531841]"); /* the host's, on Linux 5.15 */
    ck_assert(opens_driver());
    enter("proc/self/ns/mnt", "mnt:[4026531832]"); /* and where its number is fixed */
    ck_assert(opens_driver());
}
END_TEST

SUITE("dcmi", a_910b3_gives_each_counter_in_its_unit, chips_that_share_a_card_report_its_power_once,
      a_310p_has_sparse_cards_ddr_and_power_from_its_mcu, a_950_is_read_through_the_second_family,
      devices_go_by_physical_id, idle_is_not_throttling, false_zeroes_are_absent,
      sentinels_are_absent, a_failed_call_costs_only_its_own_counter,
      health_comes_with_its_error_codes, a_process_belongs_where_it_holds_most_memory,
      a_name_with_no_terminator_ends_with_its_field, an_older_driver_gives_what_it_has,
      the_simulator_says_so_under_any_name, a_driver_that_cannot_start_says_why,
      a_mistake_in_the_simulators_settings_is_named,
      the_driver_is_left_alone_where_it_would_claim_the_devices)
