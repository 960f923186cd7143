#include "analysis/reconcile/aisbench_details.h"

#include <endian.h>
#include <limits.h>

#include "analysis/reconcile/python_json.h"
#include "analysis/reconcile/result.h"
#include "base/json.h"
#include "base/text.h"
#include "session/foreign.h"

#define NPY_MAGIC "\x93NUMPY\x01\x00"
#define NPY_PREAMBLE_SIZE 10 /* the magic, then the size of a header in two bytes */
#define NPY_DOUBLES "'descr': '<f8'"

struct details {
    struct result_file file;
    size_t lines, failed;
    /* Each of AISBench's processes has a database, and their lines come one after another. */
    char database_path[PATH_MAX];
    sqlite3 *db;
    sqlite3_stmt *select;
};

static void details_close(struct details *details)
{
    sqlite3_finalize(TAKE(details->select));
    sqlite3_close(TAKE(details->db));
}

static int refuse_database(const struct details *details, struct error *error)
{
    if (sqlite3_errcode(details->db) == SQLITE_NOMEM)
        return error_no_memory(error);
    return error_set(error, -EBADMSG, "bad_result_file", "cannot read the times in %s: %s",
                     details->database_path, sqlite3_errmsg(details->db));
}

static int open_database(struct details *details, const char *name, struct error *error)
{
    const char *list = details->file.path;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%.*sdb_data/%s", (int)(basename(list) - list), list,
             basename(name));
    if (text_equal(path, details->database_path))
        return 0;
    details_close(details);
    memcpy(details->database_path, path, sizeof(path));
    if (foreign_open(&details->db, path) != SQLITE_OK ||
        sqlite3_prepare_v2(details->db, "SELECT arr_blob FROM numpy_store WHERE id = ?", -1,
                           &details->select, NULL) != SQLITE_OK)
        return refuse_database(details, error);
    return 0;
}

static double double_at(const unsigned char *bytes)
{
    uint64_t bits;
    double value;

    memcpy(&bits, bytes, sizeof(bits));
    bits = le64toh(bits);
    memcpy(&value, &bits, sizeof(value));
    return isnan(value) ? INFINITY : value; /* as result_number() has it */
}

/* The array is in NumPy's format, and holds the time of the send and then of each chunk. */
static bool read_times(const unsigned char *npy, size_t size, struct timed_request *request)
{
    if (size < NPY_PREAMBLE_SIZE || memcmp(npy, NPY_MAGIC, sizeof(NPY_MAGIC) - 1) != 0)
        return false;

    size_t header_size = NPY_PREAMBLE_SIZE + (npy[8] | npy[9] << 8);
    if (header_size > size || (size - header_size) % sizeof(double) != 0 ||
        !memmem(npy, header_size, NPY_DOUBLES, strlen(NPY_DOUBLES)))
        return false;
    if (size - header_size < 2 * sizeof(double))
        return true; /* no chunk came */

    request->start_s = double_at(npy + header_size);
    request->ms[TIMING_TTFT] =
        1e3 * (double_at(npy + header_size + sizeof(double)) - request->start_s);
    request->ms[TIMING_E2E] = 1e3 * (double_at(npy + size - sizeof(double)) - request->start_s);
    return true;
}

/* 0 if the row is absent: a process was killed before it saved it. AISBench counts a failure. */
static int find_times(struct details *details, const json_t *line, struct timed_request *request,
                      struct error *error)
{
    const char *name = json_string_value(json_at(line, "db_name"));
    double row =
        result_count(&details->file, json_at(line, "time_points/__db_ref__"), "time_points");

    if (!name || details->file.bad_field)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "in %s, '%s' of request %zu is missing or is not what AISBench writes",
                         details->file.path, details->file.bad_field ?: "db_name", details->lines);

    int r = open_database(details, name, error);
    if (r < 0)
        return r;
    sqlite3_reset(details->select);
    sqlite3_bind_int64(details->select, 1, (int64_t)row);

    int status = sqlite3_step(details->select);
    if (status != SQLITE_ROW)
        return status == SQLITE_DONE ? 0 : refuse_database(details, error);

    const void *npy = sqlite3_column_blob(details->select, 0);
    if (!npy || !read_times(npy, sqlite3_column_bytes(details->select, 0), request))
        return error_set(error, -EBADMSG, "bad_result_file",
                         "row %.0f of %s is not an array of times", row, details->database_path);
    return 1;
}

static int read_line(struct details *details, const json_t *line, struct error *error)
{
    struct timed_request request = {
        .number = details->lines++,
        .start_s = NAN,
        .input_tokens = result_field(&details->file, line, "input_tokens"),
        .output_tokens = result_field(&details->file, line, "output_tokens"),
        .ms = { NAN, NAN, NAN },
    };
    int r = json_is_true(json_at(line, "success")) ? find_times(details, line, &request, error) : 0;

    details->failed += r == 0;
    return r <= 0 ? r : timed_requests_add(&details->file.test->requests, request, NULL, error);
}

static int filter_item(void *details, const char *path, json_t **item, struct error *error)
{
    json_auto_t *whole = TAKE(*item);

    return text_equal(path, "") ? read_line(details, whole, error) : 0;
}

int aisbench_details_read(struct load_test *test, const char *path, size_t *ret_failed,
                          struct error *error)
{
    CLEANUP(details_close) struct details details = { { test, path } };
    int r = python_json_read(path, filter_item, &details, error);

    *ret_failed = details.failed;
    return r;
}
