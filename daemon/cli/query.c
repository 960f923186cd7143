#include "cli/query.h"

#include "base/text.h"
#include "cli/temporary_files.h"
#include "proto/clock.h"

#define HEAP_LIMIT_MIB 1024
#define STEPS_BETWEEN_CHECKS 1000

/* Not the wall clock: waiting for a pager to read on is no fault of the query's. */
static int64_t processor_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static int is_overdue(void *context)
{
    return processor_ns() > ((const struct query *)context)->deadline_ns;
}

/* A read-only connection would still ATTACH, and VACUUM INTO would write a file. */
static int authorize(void *context, int action, UNUSED const char *first, UNUSED const char *second,
                     UNUSED const char *database, UNUSED const char *view)
{
    if (action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_FUNCTION ||
        action == SQLITE_RECURSIVE)
        return SQLITE_OK;
    ((struct query *)context)->was_denied = true;
    return SQLITE_DENY;
}

static int refuse_write(struct error *error)
{
    return error_set(error, -EPERM, "read_only",
                     "a session is read-only: the query must be a SELECT");
}

static int refuse_sort(const struct query *query, struct error *error)
{
    return error_set(error, -ENOSPC, "query_too_large",
                     "the query needs more than %.0f MiB of temporary files; narrow it, or %s",
                     (double)query->temporary_room / (1 << 20),
                     query->temporary_room < query->limits.temporary_bytes
                         ? "set TMPDIR to a folder with more room, since half of it is left free"
                         : "raise --temp-size");
}

static int fail(const struct query *query, struct error *error)
{
    const char *cause = sqlite3_errmsg(query->session->db);

    if (query->was_denied || strstr(cause, "cannot modify"))
        return refuse_write(error);
    switch (sqlite3_errcode(query->session->db)) {
    case SQLITE_INTERRUPT:
        return error_set(error, -ETIMEDOUT, "query_timeout",
                         "the query was stopped after %g s; narrow it, or raise --timeout",
                         query->limits.processor_s);
    case SQLITE_FULL:
        return refuse_sort(query, error);
    case SQLITE_NOMEM:
        return error_set(error, -ENOMEM, "out_of_memory",
                         "the query needs more than %d MiB of memory; narrow it", HEAP_LIMIT_MIB);
    case SQLITE_CORRUPT:
        return session_damaged(query->session, cause, error);
    default:
        return error_set(error, -EINVAL, "bad_query", "%s%s", cause,
                         text_after(cause, "no such") ? "; 'npuprof sql SESSION' lists the views"
                                                      : "");
    }
}

static void restrict_session(struct query *query)
{
    sqlite3 *db = query->session->db;

    /* The first use of such a function declares a table, which the authorizer would refuse. */
    sqlite3_exec(db, "SELECT 1 FROM json_each('0'), json_tree('0')", NULL, NULL, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 1, NULL);
    sqlite3_set_authorizer(db, authorize, query);
    sqlite3_progress_handler(db, STEPS_BETWEEN_CHECKS, is_overdue, query);
    sqlite3_hard_heap_limit64((int64_t)HEAP_LIMIT_MIB << 20);
}

int query_begin(struct query *query, struct session *session, const char *sql,
                struct query_limits limits, struct error *error)
{
    AUTO_STATEMENT second = NULL;

    *query =
        (struct query){ .session = session,
                        .limits = limits,
                        .temporary_room =
                            temporary_files_limit(session->db, limits.temporary_bytes),
                        .deadline_ns = processor_ns() + (int64_t)(limits.processor_s * NS_PER_S) };
    restrict_session(query);
    if (sqlite3_prepare_v2(session->db, sql, -1, &query->statement, &sql) != SQLITE_OK ||
        sqlite3_prepare_v2(session->db, sql, -1, &second, NULL) != SQLITE_OK)
        return fail(query, error);
    if (!query->statement || second)
        return error_set(error, -EINVAL, "bad_query", "the query must be exactly one statement");
    if (!sqlite3_stmt_readonly(query->statement) || sqlite3_column_count(query->statement) == 0)
        return refuse_write(error);
    return 0;
}

void query_end(struct query *query)
{
    sqlite3_finalize(query->statement);
    if (!query->session)
        return;
    sqlite3_set_authorizer(query->session->db, NULL, NULL);
    sqlite3_progress_handler(query->session->db, 0, NULL, NULL);
}

int query_step(struct query *query, struct error *error)
{
    int status = sqlite3_step(query->statement);

    return status == SQLITE_ROW || status == SQLITE_DONE ? status == SQLITE_ROW
                                                         : fail(query, error);
}
