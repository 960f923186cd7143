/* The clock is the test's own, and it keeps its own count of what it has served. */
#include <fcntl.h>
#include <sys/stat.h>

#include "collect/watch/tracker.h"
#include "history_rig.h"
#include "random.h"
#include "suite.h"

#define MIDNIGHT_S INT64_C(1767225600) /* 2026-01-01T00:00:00Z */
#define START_S (MIDNIGHT_S + 1)       /* by when the minute before has settled */

static char folder[64], path[96];
static uint64_t seed = 1;

static void remove_folder(void)
{
    AUTO_FREE char *damaged = text_format("%s.damaged", path);

    unlink(damaged);
    unlink(path);
    rmdir(folder);
}

static struct history_rig *begin(int64_t max_bytes)
{
    /* Each save waits for its disk, and there are hundreds. */
    snprintf(folder, sizeof(folder), "%s/npuprof-history-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof(path), "%s/" HISTORY_FILE_NAME, folder);
    atexit(remove_folder);
    return rig_new(path, max_bytes, START_S);
}

static struct history_rig *restart(struct history_rig *rig, int64_t max_bytes)
{
    int64_t now_s = rig_now_s(rig);

    history_rig_free(rig);
    return rig_new(path, max_bytes, now_s);
}

static double uniform(void)
{
    return (double)(random_next(&seed) >> 11) / 0x1p53;
}

/* Each has 10 tokens, and a TTFT of 50 to 150 ms after `wait_ms` for KV blocks. */
static void serve(struct history_rig *rig, const char *name, int requests, double wait_ms)
{
    struct model_totals *model = rig_model(rig, name);

    for (int i = 0; i < requests; i++) {
        double prefill_ns = (50 + 100 * uniform()) * NS_PER_MS;

        model->counts[SERVED_ENDED]++;
        model->counts[SERVED_OUTCOMES + OUTCOME_FINISHED]++;
        model->counts[SERVED_OUTPUT_TOKENS] += 10;
        histogram_add(&model->latencies[LATENCY_TTFT], (int64_t)(prefill_ns + wait_ms * NS_PER_MS));
        model->ledger_ns[LEDGER_TTFT][CAUSE_PREFILL] += prefill_ns;
        model->ledger_ns[LEDGER_TTFT][CAUSE_KV_FULL] += wait_ms * NS_PER_MS;
    }
}

/* `more` has further parameters, as JSON. */
static json_t *ask(struct history_rig *rig, int64_t from_s, int64_t to_s, const char *more)
{
    json_auto_t *params = json_loads(more, 0, NULL);
    struct history_query query;
    struct error error;

    json_object_set_new(params, "from", json_of_time(from_s));
    json_object_set_new(params, "to", json_of_time(to_s));
    history_file_add(rig->file, &rig->queue);
    ck_assert_msg((history_query_parse(&query, params, rig_now_s(rig), &error)
                       ?: history_file_read(rig->file, rig_now_s(rig), history_query_answer, &query,
                                            &error)) == 0,
                  "%s", error.message);
    return query.answer;
}

static double figure(struct history_rig *rig, int64_t from_s, int64_t to_s, const char *figure_path)
{
    json_auto_t *answer = ask(rig, from_s, to_s, "{}");

    return number_at(answer, figure_path);
}

static double all_requests(struct history_rig *rig)
{
    return figure(rig, 0, MOMENT_MAX_S, "total/requests");
}

static const json_t *item(const json_t *answer, const char *list, size_t index)
{
    return json_array_get(json_at(answer, list), index);
}

/* The values of `key` in a list's items, with blanks between. */
#define LISTED(answer, list, key) listed(answer, list, key, (char[512]){ 0 })
static const char *listed(const json_t *answer, const char *list, const char *key, char *text)
{
    for (size_t i = 0; i < json_array_size(json_at(answer, list)); i++)
        text_append(text, 512, " ", "%s", json_text_at(item(answer, list, i), key));
    return text;
}

static int64_t file_size(void)
{
    struct stat status;

    ck_assert_int_eq(stat(path, &status), 0);
    return status.st_size;
}

START_TEST(it_keeps_thirty_days_and_is_coarser_with_age)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    /* Three requests in each half hour. */
    for (int half = 1; half <= 40 * 48; half++) {
        serve(rig, "m", 3, 0);
        rig_pass_minutes(rig, 30);
        if (half % 96 == 0)
            rig_save(rig);
    }
    rig_save(rig);
    rig = restart(rig, HISTORY_BYTES_MAX);
    rig_pass_minutes(rig, 1);
    rig_save(rig);

    int64_t now_s = MIDNIGHT_S + 40 * DAY_S;
    ck_assert_double_eq(figure(rig, now_s - 30 * DAY_S, now_s, "total/requests"), 30 * 48 * 3);
    ck_assert_double_eq(figure(rig, 0, now_s - 30 * DAY_S - HOUR_S, "total/requests"), 0);
    ck_assert_double_eq(figure(rig, now_s - 30 * DAY_S, now_s, "total/recorded_s"), 30 * DAY_S);

    static const int64_t ages_h[] = { 48, 50, 192, 194 }, kept_s[] = { 60, 600, 600, 3600 };
    for (size_t i = 0; i < LENGTH(ages_h); i++) {
        int64_t from_s = now_s - ages_h[i] * HOUR_S;
        json_auto_t *answer = ask(rig, from_s, from_s + HOUR_S, "{\"interval\": 60}");

        ck_assert_double_eq(number_at(answer, "interval_s"), (double)kept_s[i]);
        ck_assert_double_eq(number_at(answer, "total/requests"), 6);
        ck_assert_uint_eq(json_array_size(json_at(answer, "warnings")), kept_s[i] != 60);
    }
}
END_TEST

START_TEST(any_range_and_interval_gives_the_sum_of_its_minutes)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);
    int before[301] = { 0 };

    for (int minute = 0; minute < 300; minute++) {
        int requests = (int)random_below(&seed, 9);

        serve(rig, "a", requests, 0);
        serve(rig, "b", 1, 0);
        before[minute + 1] = before[minute] + requests;
        rig_pass_minutes(rig, 1);
        if (minute == 155) /* so that an hour is partly on the disk, and partly in memory */
            rig_save(rig);
    }
    for (int trial = 0; trial < 60; trial++) {
        static const int minutes[] = { 1, 7, 10, 60, 90, 120 };
        int from = (int)random_below(&seed, 300),
            to = from + 1 + (int)random_below(&seed, 300 - from);
        bool is_of_one = trial / 6 % 2;
        AUTO_FREE char *more = text_format("{\"interval\": %d%s}", 60 * minutes[trial % 6],
                                           is_of_one ? ", \"instance\": \"a\"" : "");
        json_auto_t *answer = ask(rig, MIDNIGHT_S + 60 * from, MIDNIGHT_S + 60 * to, more);

        for (size_t i = 0; i < json_array_size(json_at(answer, "intervals")); i++) {
            const json_t *interval = item(answer, "intervals", i);
            json_auto_t *start = json_of_time(MIDNIGHT_S + 60 * from);
            int length = (int)number_at(interval, "duration_s") / 60;

            ck_assert(json_equal(json_at(interval, "start"), start));
            ck_assert_double_eq(number_at(interval, "requests"),
                                before[from + length] - before[from] + (is_of_one ? 0 : length));
            ck_assert_double_eq(number_at(interval, "recorded_s"), 60 * length);
            from += length;
        }
        ck_assert_int_eq(from, to);
    }
}
END_TEST

START_TEST(a_kill_loses_only_the_minute_in_progress)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);
    struct model_totals *model = rig_model(rig, "m");

    /* As the daemon does it, with a request between each two readings. */
    while (rig_now_s(rig) < MIDNIGHT_S + 179) {
        bool is_settling = rig->reading.now.unix_ns % (60 * NS_PER_S) < SETTLING_NS;

        model->counts[SERVED_ENDED]++;
        model->counts[SERVED_OUTCOMES + OUTCOME_FINISHED] += is_settling ? 1000 : 0;
        rig_pass(rig, minutes_delay_ns(rig->minutes), 0);
        if (minutes_take_completion(rig->minutes))
            rig_save(rig);
    }
    rig = restart(rig, HISTORY_BYTES_MAX);

    json_auto_t *answer = ask(rig, MIDNIGHT_S, MIDNIGHT_S + 180, "{}");
    const json_t *first = item(answer, "intervals", 0), *second = item(answer, "intervals", 1);
    ck_assert_double_eq(number_at(first, "recorded_s"), 59);
    ck_assert_double_eq(number_at(first, "requests"), 59);
    ck_assert_double_eq(number_at(second, "recorded_s"), 60);
    ck_assert_double_eq(number_at(second, "requests"), 61);
    /* What settles just after a minute's end is that minute's. */
    ck_assert_double_eq(number_at(first, "finished"), 1000);
    ck_assert_double_eq(number_at(second, "finished"), 1000);
}
END_TEST

START_TEST(a_clock_that_leaps_loses_nothing_and_bends_no_rate)
{
    static const int64_t steps_s[] = { 400 * DAY_S, -400 * DAY_S, -HOUR_S, 20 * HOUR_S - MIDNIGHT_S,
                                       MIDNIGHT_S };
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);
    int served = 0;

    for (size_t i = 0; i <= LENGTH(steps_s); i++) {
        for (int minute = 0; minute < 70; minute++, served += 6) {
            serve(rig, "m", 6, 0);
            rig_pass(rig, 60 * NS_PER_S, minute == 69 && i < LENGTH(steps_s) ? steps_s[i] : 0);
            if (minute % 23 == 0)
                rig_save(rig);
        }
        ck_assert_double_eq(all_requests(rig), served);
    }

    json_auto_t *answer = ask(rig, MIDNIGHT_S, MIDNIGHT_S + 5 * HOUR_S, "{\"interval\": 60}");
    int lived_twice = 0;
    ck_assert_double_eq(number_at(answer, "interval_s"), 60);
    for (size_t i = 0; i < json_array_size(json_at(answer, "intervals")); i++) {
        ck_assert_double_eq(number_at(item(answer, "intervals", i), "requests_per_s"), 0.1);
        lived_twice += number_at(item(answer, "intervals", i), "recorded_s") == 120;
    }
    ck_assert_int_eq(lived_twice, 60);
    ck_assert_str_eq(LISTED(answer, "events", "message"),
                     "the node's clock was set back by 34560000 s "
                     "the node's clock was set back by 3600 s");
}
END_TEST

START_TEST(a_full_file_gives_up_its_detail_and_stays_in_its_bound)
{
    static const int64_t max_bytes = 1000000;
    AUTO(history_rig) rig = begin(max_bytes);
    char message[400];

    memset(message, 'x', sizeof(message) - 1);
    message[sizeof(message) - 1] = '\0';
    for (int step = 1; step <= 72 * 6; step++) {
        for (const char *name = "abcd"; *name; name++)
            serve(rig, name, 100, 1000 * uniform());
        for (int i = 0; i < 10; i++)
            minutes_add_firing(rig->minutes,
                               &(struct history_firing){ rig->reading.now.monotonic_ns, "itl",
                                                         message, .is_saved = true });
        rig_pass_minutes(rig, 10);
        if (step % 3 > 0)
            continue;
        rig_save(rig);
        ck_assert_int_le(file_size(), max_bytes);
    }

    int64_t now_s = rig_now_s(rig);
    json_auto_t *old = ask(rig, now_s - 40 * HOUR_S, now_s, "{\"interval\": 60}");
    json_auto_t *recent = ask(rig, now_s - 2 * HOUR_S, now_s, "{\"interval\": 60}");
    ck_assert_ptr_null(history_file_problem(rig->file));
    ck_assert_double_eq(all_requests(rig), 72 * 6 * 400);
    ck_assert_double_eq(figure(rig, 0, now_s, "total/firings"), 72 * 6 * 10);
    ck_assert_double_gt(number_at(old, "interval_s"), 60);
    ck_assert_double_eq(number_at(recent, "interval_s"), 60);
    ck_assert_uint_ge(json_array_size(json_at(recent, "events")), 110);
}
END_TEST

START_TEST(what_cannot_be_saved_is_shown_and_is_saved_once_later)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    ck_assert_int_eq(rmdir(folder), 0);
    for (int minute = 0; minute < 5; minute++) {
        serve(rig, "m", 2, 0);
        rig_pass_minutes(rig, 1);
        rig_save(rig);
    }
    ck_assert_ptr_nonnull(strstr(history_file_problem(rig->file), "No such file or directory"));
    ck_assert_double_eq(all_requests(rig), 10);
    ck_assert_int_eq(mkdir(folder, 0700), 0);
    rig_save(rig);
    rig_save(rig);
    ck_assert_ptr_null(history_file_problem(rig->file));
    rig = restart(rig, HISTORY_BYTES_MAX);
    ck_assert_double_eq(all_requests(rig), 10);
}
END_TEST

static void overwrite(off_t offset, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

    for (size_t i = 0; i < size; i++)
        ck_assert_int_eq(pwrite(fd, &(uint64_t){ random_next(&seed) }, 1, offset + (off_t)i), 1);
}

static double minutes_left(struct history_rig *rig)
{
    json_auto_t *answer = ask(rig, MIDNIGHT_S, MIDNIGHT_S + 600 * MINUTE_S, "{\"interval\": 60}");

    return number_at(answer, "total/requests") / 50;
}

START_TEST(a_damaged_file_keeps_what_can_be_read_and_goes_on)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    for (int minute = 0; minute < 600; minute++) {
        serve(rig, "m", 50, 0);
        rig_pass_minutes(rig, 1);
    }
    rig_save(rig);
    overwrite(file_size() / 2 / 8192 * 8192, 3 * (size_t)8192);
    ck_assert_double_gt(minutes_left(rig), 450);
    ck_assert_double_lt(minutes_left(rig), 600);

    ck_assert_int_eq(truncate(path, file_size() * 3 / 4), 0);
    ck_assert_double_gt(minutes_left(rig), 250);

    overwrite(0, 100);
    serve(rig, "m", 7, 0);
    rig_pass_minutes(rig, 1);
    rig_save(rig);
    ck_assert_ptr_null(history_file_problem(rig->file));
    rig = restart(rig, HISTORY_BYTES_MAX);

    json_auto_t *answer = ask(rig, 0, MOMENT_MAX_S, "{}");
    ck_assert_double_eq(number_at(answer, "total/requests"), 7);
    ck_assert_str_eq(LISTED(answer, "events", "kind"), "damage damage damage");
}
END_TEST

static void execute(const char *sql)
{
    sqlite3 *db;

    ck_assert_int_eq(sqlite3_open(path, &db), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

START_TEST(a_changed_row_is_left_out_and_a_later_format_is_left_alone)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    serve(rig, "a", 1, 0);
    serve(rig, "b", 2, 0);
    rig_pass_minutes(rig, 1);
    rig_save(rig);
    execute("UPDATE rollups SET body = body || x'00' WHERE instance = 'a'");

    json_auto_t *answer = ask(rig, 0, MOMENT_MAX_S, "{}");
    ck_assert_double_eq(number_at(answer, "total/requests"), 2);
    ck_assert_ptr_nonnull(strstr(LISTED(answer, "warnings", ""), "damaged"));

    execute("PRAGMA user_version = 2");
    serve(rig, "b", 4, 0);
    rig_pass_minutes(rig, 1);
    rig_save(rig);
    ck_assert_ptr_nonnull(strstr(history_file_problem(rig->file), "a later release"));
    execute("PRAGMA user_version = 1");
    ck_assert_double_eq(all_requests(rig), 6);
}
END_TEST

START_TEST(only_an_incident_differs_from_the_same_hours_of_other_days)
{
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);
    int64_t last_day_s = MIDNIGHT_S + 7 * DAY_S;

    /* Noon has ten times the night's load. An earlier night had the same incident. */
    for (int hour = 0; hour < 8 * 24; hour++) {
        double load = 1100 - 900 * cos(2 * M_PI * hour / 24);
        bool is_incident = hour == 7 * 24 + 3 || hour == 4 * 24 + 3;

        serve(rig, "m", (int)(load * (0.95 + 0.1 * uniform())), is_incident ? 400 : 0);
        rig_pass_minutes(rig, 60);
    }
    for (int hour = 0; hour < 24; hour++) {
        json_auto_t *answer =
            ask(rig, last_day_s + hour * HOUR_S, last_day_s + (hour + 1) * HOUR_S, "{}");

        ck_assert_str_eq(json_text_at(answer, "basis/kind"), "days");
        ck_assert_double_eq(number_at(answer, "basis/count"), 7);
        ck_assert_double_eq_tol(number_at(answer, "usual/ttft_ms/p50"), 100, 5);
        ck_assert_str_eq(LISTED(answer, "differences", "figure"),
                         hour == 3 ? "ttft_ms/p50 ttft_ms/p99 ledger/ttft_ms/kv_full" : "");
    }

    json_auto_t *first = ask(rig, MIDNIGHT_S + HOUR_S, MIDNIGHT_S + 2 * HOUR_S, "{}");
    json_auto_t *compared = ask(rig, last_day_s + 12 * HOUR_S, last_day_s + 13 * HOUR_S,
                                "{\"baseline_from\": \"2026-01-08T03:00:00Z\"}");
    ck_assert(json_is_null(json_object_get(first, "differences")));
    ck_assert_str_eq(LISTED(compared, "differences", "figure"),
                     "ttft_ms/p50 ttft_ms/p99 requests_per_s ledger/ttft_ms/kv_full");
    ck_assert_str_eq(json_text_at(item(compared, "differences", 3), "message"),
                     "Of the mean TTFT, 0 ms went to waiting for KV blocks, against 400 ms.");
}
END_TEST

START_TEST(a_restart_takes_a_new_process_and_a_missing_one)
{
    static const char *const rosters[] = {
        "{\"pids\": [1], \"settings\": {}}",
        "{\"pids\": [1, 2], \"settings\": {\"max_num_seqs\": \"8\"}}",
        "{\"pids\": [2], \"settings\": {\"max_num_seqs\": \"8\"}}", /* the daemon's own restart */
        "{\"pids\": [2, 1]}",
        "{\"pids\": [], \"settings\": {}}",
        "{\"pids\": [3]}",
        "{\"pids\": [3, 4], \"settings\": {\"max_num_seqs\": \"64\"}}",
        "{\"pids\": [3, 5]}",
    };
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    for (size_t i = 0; i < LENGTH(rosters); i++) {
        entry_queue_add_json(&rig->queue, ENTRY_ROSTER, 1000 * rig_now_s(rig), "m",
                             json_loads(rosters[i], 0, NULL));
        serve(rig, "m", 1, 0);
        rig_pass_minutes(rig, 1);
        if (i == 4)
            rig_save(rig);
    }

    json_auto_t *all = ask(rig, 0, MOMENT_MAX_S, "{}");
    json_auto_t *early = ask(rig, MIDNIGHT_S + 2 * MINUTE_S, MIDNIGHT_S + 6 * MINUTE_S, "{}");
    ck_assert_str_eq(LISTED(all, "events", "kind"), "start stop restart settings restart");
    ck_assert_str_eq(json_text_at(item(all, "events", 3), "changes/max_num_seqs/from"), "8");
    ck_assert_str_eq(json_text_at(all, "settings/m/max_num_seqs"), "64");
    ck_assert_str_eq(LISTED(early, "events", "time"),
                     "2026-01-01T00:04:01.000Z 2026-01-01T00:05:01.000Z");
    ck_assert_str_eq(json_text_at(early, "settings/m/max_num_seqs"), "8");

    json_auto_t *compared = ask(rig, MIDNIGHT_S + 7 * MINUTE_S, MIDNIGHT_S + 8 * MINUTE_S,
                                "{\"baseline_from\": \"2026-01-01T00:02Z\"}");
    ck_assert_str_eq(LISTED(compared, "changed_settings", "message"),
                     "The settings of m differ: max_num_seqs 8 → 64.");
}
END_TEST

START_TEST(firings_that_saved_nothing_are_counted_and_gathered)
{
    static const struct history_firing firings[] = {
        { 2 * NS_PER_S, "itl", "saved", "a", 3, true }, { 3 * NS_PER_S, "itl", "first", "a", 1 },
        { 4 * NS_PER_S, "itl", "worst", "a", 2 },       { 5 * NS_PER_S, "itl", "last", "a", 1 },
        { 6 * NS_PER_S, "itl", "other", "b", 1 },       { 7 * NS_PER_S, "device", "hot", NULL, 1 },
    };
    AUTO(history_rig) rig = begin(HISTORY_BYTES_MAX);

    for (size_t i = 0; i < LENGTH(firings); i++)
        minutes_add_firing(rig->minutes, &firings[i]);
    minutes_flush_firings(rig->minutes);

    json_auto_t *answer = ask(rig, 0, MOMENT_MAX_S, "{\"instance\": \"a\"}");
    ck_assert_double_eq(figure(rig, 0, MOMENT_MAX_S, "total/firings"), 6);
    ck_assert_double_eq(number_at(answer, "total/firings"), 4);
    ck_assert_str_eq(LISTED(answer, "events", "message"), "saved worst hot");
    ck_assert_str_eq(json_text_at(item(answer, "events", 1), "time"), "2026-01-01T00:00:03.000Z");
    ck_assert_double_eq(number_at(item(answer, "events", 1), "count"), 3);
}
END_TEST

SUITE("history", firings_that_saved_nothing_are_counted_and_gathered,
      it_keeps_thirty_days_and_is_coarser_with_age,
      any_range_and_interval_gives_the_sum_of_its_minutes, a_kill_loses_only_the_minute_in_progress,
      a_clock_that_leaps_loses_nothing_and_bends_no_rate,
      a_full_file_gives_up_its_detail_and_stays_in_its_bound,
      what_cannot_be_saved_is_shown_and_is_saved_once_later,
      a_damaged_file_keeps_what_can_be_read_and_goes_on,
      a_changed_row_is_left_out_and_a_later_format_is_left_alone,
      only_an_incident_differs_from_the_same_hours_of_other_days,
      a_restart_takes_a_new_process_and_a_missing_one)
