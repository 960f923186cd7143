/* Products of session files that a short capture does not make: long, troubled or damaged ones. */
#include "analysis/summary/summary.h"
#include "base/text.h"
#include "output/product.h"
#include "random.h"
#include "session/format.h"
#include "session/token_log.h"
#include "suite.h"

static const char one_of_everything[] =
    "INSERT INTO session VALUES ('s', NULL, 'complete', 'service', 1e18, 10e9, 'request', 10);"
    "INSERT INTO labels VALUES ('k', 'v');"
    "INSERT INTO host_facts VALUES ('k', 'v');"
    "INSERT INTO mark_rows VALUES (5, 'm');"
    "INSERT INTO devices VALUES (0, 0, 0, '910B', 1, 1800);"
    "INSERT INTO instances VALUES (1, 'model');"
    "INSERT INTO processes VALUES (1, 1, 77, 'worker', 0, 0, 0, NULL, 9, 9);"
    "INSERT INTO process_drops VALUES (1, 'ring_full', 0);"
    "INSERT INTO process_facts VALUES (1, 'world_size', '1');"
    "INSERT INTO request_rows VALUES (1, 1, 'a', 'b', 'finished', 'stop', 1, 2, 3, 4, 5, 1, 8, 2, "
    "0, 1, 0, 2, 0, 0, 1, 1);"
    "INSERT INTO preemption_rows VALUES (1, 3);"
    "INSERT INTO token_log VALUES (3, 4, x'0a060202');"
    "INSERT INTO schedulers VALUES (1, 1, 0);"
    "INSERT INTO batch_rows VALUES (1, 1, 1, 2, 3, 1, 0, 8, 0, 8, 1, 0, 0.5, 9, 2, 1, 0, 1, 8, "
    "NULL),"
    " (1, 2, 2, 3, 4, 0, 1, 0, 1, 9, 1, 0, 0.5, 9, 2, 1, 0, 2, 1, NULL);"
    "INSERT INTO batch_runs VALUES (1, 1, 1, 1, 1, 2, 0, 1, 8);"
    "INSERT INTO names VALUES (1, 'forward');"
    "INSERT INTO threads VALUES (1, 1, 77, 'main');"
    "INSERT INTO span_packs VALUES (1, 1, x'', 1, x'', 2, x'', 1, x'', 7, x'', '{\"a\":1}');"
    "INSERT INTO frames VALUES (1, 'main', 'a.py', 1), (2, 'f', '/lib/python3.9/b.py', 2);"
    "INSERT INTO stack_nodes VALUES (1, NULL, 1), (2, 1, 2);"
    "INSERT INTO stack_kinds VALUES (1, 2, 'running', 1, 1);"
    "INSERT INTO stack_log VALUES (1, 2, 1, '[1000,1999]');"
    "INSERT INTO series VALUES (1, 'npu.power_w', 0, NULL, 0);"
    "INSERT INTO sample_rows VALUES (1, 2e9, 90), (1, 4e9, 90), (1, 6e9, 90), (1, 8e9, 90);";

static char path[64];

static void run(sqlite3 *db, const char *sql)
{
    ck_assert_msg(sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK, "%s", sqlite3_errmsg(db));
}

static sqlite3 *create(void)
{
    char pragmas[128];
    sqlite3 *db;

    snprintf(path, sizeof(path), "/tmp/npuprof-test-XXXXXX");
    close(mkstemp(path));
    snprintf(pragmas, sizeof(pragmas),
             "PRAGMA synchronous = 0; PRAGMA application_id = %d; PRAGMA user_version = %d; BEGIN",
             SESSION_APPLICATION_ID, SESSION_FORMAT_VERSION);
    ck_assert_int_eq(sqlite3_open(path, &db), SQLITE_OK);
    run(db, pragmas);
    run(db, session_schema);
    run(db, one_of_everything);
    return db;
}

/* NULL if the file is refused. */
static struct session *reopen(sqlite3 *db)
{
    struct session *session = NULL;
    struct error error;

    run(db, "COMMIT");
    sqlite3_close(db);
    session_open(&session, path, &error);
    unlink(path);
    return session;
}

static json_t *summarise(sqlite3 *db)
{
    AUTO(session) session = reopen(db);
    struct error error;
    json_t *summary = NULL;

    ck_assert_msg(summary_build(session, NULL, &summary, &error) == 0, "%s", error.message);
    return summary;
}

START_TEST(each_trouble_gets_its_one_warning)
{
    static const char *const cases[][2] = {
        { "", NULL },
        { "UPDATE session SET state = 'interrupted'", "was interrupted" },
        { "INSERT INTO warnings VALUES ('late', 'rank 3 answered late')", "rank 3 answered late" },
        { "DELETE FROM processes", "no agent was connected" },
        { "UPDATE processes SET produced = 0, stored = 0", "recorded no events" },
        { "INSERT INTO process_facts VALUES (1, 'warning.hook', 'no hook')", "model: no hook" },
        { "UPDATE process_drops SET events = 2; UPDATE processes SET produced = 11",
          "model (rank 0, pid 77) dropped 2 of 11 events (ring_full: 2)" },
        { "UPDATE processes SET produced = 10", "10 events produced, 9 stored, 0 dropped" },
        { "UPDATE processes SET left_ns = 1.5e9", "left at 1.500 s" },
        { "UPDATE processes SET left_ns = 1.5e9; INSERT INTO instances (id, name) VALUES (2, "
          "'load');"
          "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 50) "
          "INSERT INTO processes (instance, pid, role, joined_ns, left_ns, produced, stored) "
          "SELECT 2, i, 'worker', 0, i * 1e7, 0, 0 FROM n",
          "51 processes left before the window closed: model (rank 0, pid 77) left at 1.500 s; "
          "50 of load left at 0.010 to 0.500 s; receipt" },
        { "UPDATE processes SET left_ns = 1.5e9;"
          "WITH RECURSIVE n(i) AS (SELECT 2 UNION SELECT i + 1 FROM n LIMIT 50) "
          "INSERT INTO instances (id, name) SELECT i, 'load' || i FROM n;"
          "INSERT INTO processes (instance, pid, role, joined_ns, left_ns, produced, stored) "
          "SELECT id, id, 'worker', 0, id * 1e9, 0, 0 FROM instances WHERE id > 1",
          "load5 (pid 5) left at 5.000 s; and 46 more; receipt" },
        { "UPDATE process_facts SET value = '3'", "2 of 3 ranks (1, 2)" },
        { "UPDATE process_facts SET value = '2000000000'", "15, 16, ...)" },
        { "UPDATE request_rows SET outcome = 'partial'", "the window cut 1 request " },
        { "INSERT INTO open_spans VALUES (1, 1, 2e9)", "the oldest is 'forward', from 2.000 s" },
        { "DELETE FROM sample_rows WHERE time_ns = 4e9",
          "npu.power_w of device 0 gave no sample for 4.0 s from 2.0 s" },
        { "DELETE FROM sample_rows WHERE time_ns > 4e9", "for 6.0 s from 4.0 s" },
        { "DELETE FROM sample_rows WHERE time_ns > 2e9; UPDATE series SET metric = "
          "'npu.ecc_corrected'",
          NULL },
        { "DELETE FROM series", "device 0 gave no sample at all" },
        { "INSERT INTO devices VALUES (1, 1, 0, '910B', 1, 1800);"
          "INSERT INTO series VALUES (2, 'npu.health', 1, NULL, 0)",
          "device 1 gave no sample of its power" },
        { "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 256) "
          "INSERT INTO mark_rows SELECT i, 'm' FROM n",
          "only the first 256 marks" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        sqlite3 *db = create();

        run(db, cases[i][0]);

        json_auto_t *summary = summarise(db);
        json_t *warnings = json_object_get(json_object_get(summary, "receipt"), "warnings");
        const char *first = json_string_value(json_array_get(warnings, 0));

        ck_assert_msg(json_array_size(warnings) == (cases[i][1] != NULL), "after %s", cases[i][0]);
        ck_assert_msg(!cases[i][1] || strstr(first ?: "", cases[i][1]), "%s", first);
    }
}
END_TEST

/* More steps than are kept between passes, or sorted at once. */
#define LONG_REQUESTS 3
#define LONG_GAPS 600000

/* Request r's gaps are r, r + 3, r + 6 ... ns, so together they are each of 1 to 1,800,000. */
static void log_long_request(sqlite3 *db, int64_t request, bool is_backwards)
{
    AUTO_FREE uint8_t *blob = malloc((size_t)(LONG_GAPS + 2) * TOKEN_ENTRY_SIZE_MAX);
    AUTO_STATEMENT insert = NULL;
    struct token_entry previous = { 0 };
    uint8_t *end = blob;

    /* The last entry is one that the client never saw. */
    for (int64_t i = 0; i <= LONG_GAPS + 1; i++) {
        int64_t step = is_backwards ? LONG_GAPS + 1 - i : i;
        struct token_entry entry = { request * 1000,
                                     step * request + LONG_REQUESTS * step * (step - 1) / 2, 1 };

        end = token_entry_put(end, &entry, &previous);
        previous = entry;
    }
    sqlite3_prepare_v2(db, "INSERT INTO token_log VALUES (0, 0, ?)", -1, &insert, NULL);
    sqlite3_bind_blob(insert, 1, blob, (int)(end - blob), SQLITE_TRANSIENT);
    ck_assert_int_eq(sqlite3_step(insert), SQLITE_DONE);
}

static void assert_itl_of_long_requests(bool is_backwards)
{
    sqlite3 *db = create();
    double mean, p50, p99, max, gaps = LONG_REQUESTS * LONG_GAPS;
    int count;

    run(db, "DELETE FROM request_rows");
    for (int request = 1; request <= LONG_REQUESTS; request++) {
        char sql[256];

        snprintf(
            sql, sizeof(sql),
            "INSERT INTO request_rows (id, instance, name, outcome, first_seen_ns, preemptions,"
            " logged_steps, is_unordered) VALUES (%d, 1, 'r', 'partial', 0, 0, %d, %d)",
            request * 1000, LONG_GAPS + 1, is_backwards);
        run(db, sql);
        log_long_request(db, request, is_backwards);
    }

    json_auto_t *summary = summarise(db);
    ck_assert_int_eq(json_unpack(summary, "{s:{s:i, s:f, s:f, s:f, s:f}}", "itl_ms", "count",
                                 &count, "mean", &mean, "p50", &p50, "p99", &p99, "max", &max),
                     0);
    ck_assert_int_eq(count, (int)gaps);
    ck_assert_double_eq_tol(mean * 1e6, (1 + gaps) / 2, 0.01);
    ck_assert_double_eq_tol(p50 * 1e6, (1 + gaps) / 2, 0.01);
    ck_assert_double_eq_tol(p99 * 1e6, 1 + 0.99 * (gaps - 1), 0.5);
    ck_assert_double_eq_tol(max * 1e6, gaps, 0.01);
}

#define SECOND_CARD "INSERT INTO devices VALUES (1, 1, 0, '910B', 1, 1800);"
#define SECOND_SERIES SECOND_CARD "INSERT INTO series VALUES (2, 'npu.power_w', 1, NULL, 0);"

/* The worker is on the first card, which draws 90 W throughout. */
START_TEST(energy_that_cannot_be_known_is_null)
{
    static const struct {
        const char *sql;
        double node_w, instance_w; /* 0 for null */
    } cases[] = {
        { "", 90, 90 },
        { "DELETE FROM sample_rows WHERE time_ns = 4e9", 90, 90 },
        { "DELETE FROM sample_rows WHERE time_ns > 4e9", 0, 0 },
        { "DELETE FROM sample_rows WHERE time_ns < 6e9", 0, 0 },
        { "DELETE FROM sample_rows WHERE time_ns IN (4e9, 6e9)", 0, 0 },
        { "INSERT INTO devices VALUES (1, 0, 1, 'A3', 1, 1800)", 90, 90 },
        { SECOND_CARD, 0, 90 },
        { SECOND_SERIES "INSERT INTO sample_rows VALUES (2, 1e9, 10)", 0, 90 },
        { SECOND_SERIES "INSERT INTO sample_rows SELECT 2, time_ns, 10 FROM sample_rows", 100, 90 },
        { SECOND_CARD "INSERT INTO processes VALUES (2, 1, 78, 'worker', 1, 1, 0, NULL, 9, 9)", 0,
          0 },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        sqlite3 *db = create();

        run(db, "UPDATE request_rows SET finished_ns = 10e9");
        run(db, cases[i].sql);

        json_auto_t *summary = summarise(db);
        json_t *owners[] = { summary, json_array_get(json_object_get(summary, "instances"), 0) };

        for (size_t k = 0; k < LENGTH(owners); k++) {
            json_t *energy = json_object_get(owners[k], "energy");
            double watts = k ? cases[i].instance_w : cases[i].node_w;

            ck_assert_msg(json_is_null(energy) == !watts, "after %s", cases[i].sql);
            ck_assert_double_eq_tol(json_number_value(json_object_get(energy, "mean_power_w")),
                                    watts, 0.01);
        }
    }
}
END_TEST

START_TEST(itl_is_exact_beyond_what_memory_holds)
{
    assert_itl_of_long_requests(false);
    assert_itl_of_long_requests(true);
}
END_TEST

static void assert_written_or_refused(struct session *session, const struct product *product,
                                      const char *damage)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    struct error error;
    int r = product->write(session, NULL, out, &error);

    fclose(out);
    if (r < 0) {
        ck_assert_msg(r == -EBADMSG || text_equal(error.code, "no_page"), "%s after %s: %s",
                      product->name, damage, error.message);
    } else if (text_equal(product->content_type, "application/json")) {
        json_auto_t *parsed = json_loadb(text, size, 0, NULL);

        ck_assert_msg(parsed, "%s is not JSON after %s", product->name, damage);
    }
}

/* Sets about one cell in six to something that the daemon never writes. */
static void damage_cells(sqlite3 *db, uint64_t *random, char *damage, size_t size)
{
    static const char *const wild[] = { "9223372036854775807",
                                        "-9223372036854775807 - 1",
                                        "2147483647",
                                        "-1",
                                        "0",
                                        "1e999",
                                        "-1e308",
                                        "NULL",
                                        "CAST(x'22ff5c0a' AS TEXT)",
                                        "x'ffffffffffffffffff01'" };
    AUTO_STATEMENT column = NULL;

    sqlite3_prepare_v2(db,
                       "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
                       "WHERE t.type = 'table'",
                       -1, &column, NULL);
    while (sqlite3_step(column) == SQLITE_ROW) {
        char *sql = damage + strlen(damage);

        if (random_below(random, 6) > 0)
            continue;
        snprintf(sql, size - strlen(damage), "UPDATE %s SET %s = %s;",
                 sqlite3_column_text(column, 0), sqlite3_column_text(column, 1),
                 wild[random_below(random, LENGTH(wild))]);
        if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK)
            *sql = '\0';
    }
}

START_TEST(wild_values_give_valid_output_or_an_error)
{
    int opened = 0;

    for (uint64_t seed = 0; seed < 200; seed++) {
        sqlite3 *db = create();
        uint64_t random = seed;
        char damage[4000] = "";

        run(db, "INSERT INTO open_spans VALUES (1, 1, 1)");
        damage_cells(db, &random, damage, sizeof(damage));

        AUTO(session) session = reopen(db);
        opened += session != NULL;
        for (const struct product *product = products; session && product->name; product++)
            if (seed % 8 == 0 || !text_equal(product->name, "report.html")) /* which is long */
                assert_written_or_refused(session, product, damage);
    }
    ck_assert_int_gt(opened, 100);
}
END_TEST

START_TEST(an_empty_table_says_why)
{
    static const char *const cases[][3] = {
        { "", "kvcache.csv", NULL },
        { "DELETE FROM request_rows", "summary", NULL },
        { "UPDATE batch_rows SET kv_usage = NULL", "kvcache.csv",
          "the engine reported no KV-cache use" },
        { "DELETE FROM batch_rows; DELETE FROM processes", "batch.csv",
          "no engine was connected while the window was open" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        sqlite3 *db = create();
        struct error error;
        const char *why;

        run(db, cases[i][0]);

        AUTO(session) session = reopen(db);
        ck_assert_int_eq(product_why_empty(product_find(cases[i][1]), session, &why, &error), 0);
        ck_assert_pstr_eq(why, cases[i][2]);
    }
}
END_TEST

SUITE("products", each_trouble_gets_its_one_warning, energy_that_cannot_be_known_is_null,
      itl_is_exact_beyond_what_memory_holds, wild_values_give_valid_output_or_an_error,
      an_empty_table_says_why)
