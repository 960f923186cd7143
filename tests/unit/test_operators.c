/* Importing into a session that an engine recorded. The command's side is in the end-to-end tests.
 */
#include "base/parse/strview.h"
#include "import/operators/operators.h"
#include "session/session.h"
#include "session/writer.h"
#include "suite.h"

/* Batch 2 is scheduled while batch 1 runs. The worker takes them at 110 and at 200 us. */
static const char engine[] =
    "UPDATE session SET state = 'complete', origin_ns = 1700000000000000000, duration_ns = 1000000;"
    "INSERT INTO processes (id, instance, pid, rank, joined_ns, produced, stored) "
    "VALUES (1, 1, 10, NULL, 0, 0, 0), (2, 1, 11, 3, 0, 0, 0);"
    "INSERT INTO schedulers VALUES (1, 1, 0);"
    "INSERT INTO batch_rows (scheduler, step, id, start_ns, end_ns, prefill_size, decode_size, "
    "prefill_tokens, decode_tokens) VALUES (1, 1, 1, 100000, 210000, 0, 1, 0, 1), "
    "(1, 2, 2, 120000, 400000, 0, 1, 0, 1);"
    "INSERT INTO rank_step_rows (process, host_start_ns, host_end_ns, batch) "
    "VALUES (2, 110000, 190000, 1), (2, 200000, 280000, 2)";

#define KERNEL(name, start)                                                               \
    "{'ph':'X','name':'" name "','pid':2,'tid':2,'ts':'1700000000000" start "','dur':10," \
    "'args':{'Task Type':'AI_CORE'}},"
#define LAUNCH(time, start)                                                                     \
    "{'ph':'s','cat':'async_npu','id':" start ",'pid':1,'tid':1,'ts':'1700000000000" time "'}," \
    "{'ph':'f','cat':'async_npu','id':" start ",'pid':2,'tid':2,'ts':'1700000000000" start "'},"

// clang-format off
static const char trace[] = "["
    KERNEL("before", "050")
    KERNEL("late", "230") LAUNCH("150", "230")
    KERNEL("graph", "245")
    KERNEL("next", "260") LAUNCH("220", "260")
    KERNEL("after", "510") LAUNCH("500", "510") "{}]";
// clang-format on

struct rig {
    char folder[32], session[64], trace[64];
};

static void rig_make(struct rig *rig)
{
    AUTO(writer) writer = NULL;
    struct error error;

    snprintf(rig->folder, sizeof(rig->folder), "/tmp/npuprof-test-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(rig->folder));
    snprintf(rig->session, sizeof(rig->session), "%s/s.db", rig->folder);
    snprintf(rig->trace, sizeof(rig->trace), "%s/trace_view.json", rig->folder);
    ck_assert_int_eq(writer_new(&writer, rig->session, "id", &error), 0);
    writer_execute(writer, engine);
    ck_assert_msg(writer_finish(writer, &error) == 0, "%s", error.message);

    AUTO_FCLOSE FILE *out = fopen(rig->trace, "we");
    for (const char *byte = trace; *byte; byte++)
        fputc(*byte == '\'' ? '"' : *byte, out);
}

/* Fails if a draft is left. */
static void rig_remove(struct rig *rig)
{
    unlink(rig->session);
    unlink(rig->trace);
    ck_assert_int_eq(rmdir(rig->folder), 0);
}

static void assert_answer(const struct rig *rig, const char *sql, const char *expected)
{
    AUTO(session) session = NULL;
    AUTO_STATEMENT row = NULL;
    struct error error;

    ck_assert_int_eq(session_open(&session, rig->session, &error), 0);
    ck_assert_int_eq(session_prepare(session, &row, sql, &error), 0);
    ck_assert_int_eq(session_step(session, row, &error), 1);
    ck_assert_str_eq((const char *)sqlite3_column_text(row, 0), expected);
}

START_TEST(an_operator_belongs_to_the_batch_whose_forward_launched_it)
{
    struct error error;
    struct rig rig;

    rig_make(&rig);
    for (int pid = 0; pid <= 11; pid += 11) {
        struct operator_import import = { rig.trace, rig.session, true, pid ? 7 : 3, pid };

        ck_assert_msg(operators_import(&import, &error) == 0, "%s", error.message);
    }
    assert_answer(&rig, "SELECT group_concat(coalesce(batch, '-')) FROM operator_rows",
                  "-,1,1,2,-,-,1,1,2,-");
    assert_answer(&rig, "SELECT group_concat(rank || ':' || process) FROM profiles", "3:2,7:2");
    assert_answer(&rig,
                  "SELECT group_concat(printf('%d %d %d %d', batch, computing_ns, free_ns, "
                  "preparing_ns)) FROM step_rows WHERE profile = 1 AND batch",
                  "1 20000 5000 120000,2 10000 0 60000");
    assert_answer(&rig, "SELECT level || ' ' || duration_ns FROM session", "operator 1000000");
    rig_remove(&rig);
}
END_TEST

static bool count_down(void *calls_left, UNUSED double done)
{
    return (*(int *)calls_left)-- > 0;
}

START_TEST(cancelling_at_any_point_changes_nothing)
{
    struct error error;
    struct rig rig;
    int patience = 0;

    rig_make(&rig);
    for (;; patience++) {
        struct operator_import import = { rig.trace, rig.session, .progress = count_down,
                                          .context = &(int){ patience } };
        int r = operators_import(&import, &error);

        if (r == 0)
            break;
        ck_assert_int_eq(r, -ECANCELED);
        assert_answer(&rig, "SELECT level || (SELECT count(*) FROM tracks) FROM session",
                      "service0");
    }
    ck_assert_int_gt(patience, 2);
    rig_remove(&rig);
}
END_TEST

static bool delete_session(void *path, double done)
{
    return done < 1 || unlink(path) == 0 || errno == ENOENT;
}

START_TEST(a_session_that_is_deleted_meanwhile_stays_deleted)
{
    struct error error;
    struct rig rig;

    rig_make(&rig);

    struct operator_import import = { rig.trace, rig.session, .progress = delete_session,
                                      .context = rig.session };
    ck_assert_int_eq(operators_import(&import, &error), -ESTALE);
    ck_assert_int_eq(access(rig.session, F_OK), -1);
    rig_remove(&rig);
}
END_TEST

START_TEST(microseconds_become_exact_nanoseconds)
{
    static const struct {
        const char *text;
        int64_t ns;
    } cases[] = {
        { "1736408883704643.211", 1736408883704643211 },
        { "1695115378715400.2", 1695115378715400200 },
        { "79089.52021875", 79089520 },
        { "0.0005", 1 },
        { "0.00005", 0 },
        { "8827.472999999998000000000001", 8827473 },
        { "2e-03", 2 },
        { "-1.5E+1", -15000 },
        { "9223372036854775.808", UNKNOWN },
        { "1e9999999999", UNKNOWN },
        { "1.2.3", UNKNOWN },
        { "1e", UNKNOWN },
        { ".", UNKNOWN },
        { "", UNKNOWN },
    };

    for (size_t i = 0; i < LENGTH(cases); i++)
        ck_assert_msg(strview_fixed(strview_of(cases[i].text), 3) == cases[i].ns, "%s",
                      cases[i].text);
}
END_TEST

SUITE("operators", an_operator_belongs_to_the_batch_whose_forward_launched_it,
      cancelling_at_any_point_changes_nothing, a_session_that_is_deleted_meanwhile_stays_deleted,
      microseconds_become_exact_nanoseconds)
