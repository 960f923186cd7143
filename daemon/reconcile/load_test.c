#include "reconcile/load_test.h"

#include <sys/stat.h>

#include "base/text.h"
#include "reconcile/python_json.h"
#include "reconcile/result.h"

#define NUMBER_MAX 1e15

/* SGLang's file has vLLM's fields too, so it is tried first. */
static const struct tester *const testers[] = {
    &tester_sglang,
    &tester_vllm,
    &tester_evalscope,
    &tester_guidellm,
};

/* What a tester's output folder holds, the best first. */
static const char *const usual_names[] = {
    "benchmark_summary.json",
    "benchmark_data.db",
    "benchmarks.json",
};

void load_test_free(struct load_test *test)
{
    if (test)
        timed_requests_clear(&test->requests);
    free(test);
}

static double refuse_field(struct result_file *result, const char *name)
{
    result->bad_field = result->bad_field ?: name;
    return NAN;
}

double result_number(struct result_file *result, const json_t *value, const char *name)
{
    if (!value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)))
        return NAN;
    if (!json_is_number(value) || json_number_value(value) > NUMBER_MAX)
        return refuse_field(result, name);
    return json_number_value(value) < 0 ? NAN : json_number_value(value);
}

double result_field(struct result_file *result, const json_t *object, const char *name)
{
    return result_number(result, json_object_get(object, name), name);
}

double result_count(struct result_file *result, const json_t *object, const char *name)
{
    double count = result_field(result, object, name);

    return count == floor(count) ? count : refuse_field(result, name);
}

static char *existing_path(const char *folder, size_t length, const char *name)
{
    const char *slash = length > 0 && folder[length - 1] != '/' ? "/" : "";
    AUTO_FREE char *path = text_format("%.*s%s%s", (int)length, folder, slash, name);

    return path && access(path, F_OK) == 0 ? TAKE(path) : NULL;
}

char *result_sibling(const char *path, const char *name)
{
    return existing_path(path, basename(path) - path, name);
}

/* The file to read in place of `path`, or NULL. */
static char *better_path(const char *path)
{
    char *found = NULL;

    if (text_equal(basename(path), "benchmark_percentile.json"))
        return result_sibling(path, usual_names[0]);
    for (size_t i = 0; !found && i < LENGTH(usual_names); i++)
        found = existing_path(path, strlen(path), usual_names[i]);
    return found;
}

static bool is_database(const char *path)
{
    char header[16] = "";
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false; /* a look into a pipe would use it up */

    AUTO_FCLOSE FILE *file = fopen(path, "re");
    return file && fread(header, sizeof(header) - 1, 1, file) == 1 &&
           text_equal(header, "SQLite format 3");
}

/* A run is a line of the file, an item of an array, or one of guidellm's benchmarks. */
static json_t *list_runs(const json_t *values)
{
    json_t *runs = json_array(), *value;
    size_t i;

    json_array_foreach (values, i, value)
        if (json_array_extend(runs, json_object_get(value, "benchmarks") ?: value) < 0)
            json_array_append(runs, value);
    return runs;
}

static int choose_run(struct result_file *result, size_t run, size_t count, struct error *error)
{
    if (count == 0)
        return error_set(error, -EBADMSG, "bad_result_file", "%s is empty", result->path);
    if (run > count)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "%s has no run %zu; its last is run %zu", result->path, run, count);
    result->test->run = run ?: count;
    result->test->run_count = count;
    return 0;
}

static int read_json(struct result_file *result, size_t run, struct error *error)
{
    json_auto_t *values = NULL;
    int r = python_json_load(&values, result->path, error);
    if (r < 0)
        return r;

    json_auto_t *runs = list_runs(values);
    r = choose_run(result, run, json_array_size(runs), error);
    if (r < 0)
        return r;

    const json_t *chosen = json_array_get(runs, result->test->run - 1);
    for (size_t i = 0; i < LENGTH(testers); i++)
        if (testers[i]->wrote(chosen))
            return testers[i]->read(result, chosen, error);
    return error_set(error, -EBADMSG, "bad_result_file",
                     "%s is not the result of a load tester that npuprof knows: give the file from "
                     "'vllm bench serve --save-result', SGLang's bench_serving, evalscope "
                     "(benchmark_summary.json) or guidellm (benchmarks.json)",
                     result->path);
}

static int read_any(struct result_file *result, size_t run, struct error *error)
{
    if (!is_database(result->path))
        return read_json(result, run, error);

    int r = choose_run(result, run, 1, error);
    return r < 0 ? r : evalscope_read_database(result, result->path, error);
}

int load_test_read(struct load_test **ret, const char *path, size_t run, struct error *error)
{
    AUTO(load_test) test = calloc(1, sizeof(*test));
    AUTO_FREE char *better = better_path(path);
    struct result_file result = { test, better ?: path };

    if (!test)
        return error_no_memory(error);
    test->figures = FIGURES_UNKNOWN;

    int r = read_any(&result, run, error);
    if (r < 0)
        return r;
    if (result.bad_field)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "in %s, '%s' is missing or is not what %s writes there; give the file as "
                         "the load tester saved it",
                         result.path, result.bad_field, test->tool);
    if (load_test_has_every_request(test))
        r = figures_complete(&test->figures, &test->requests, error);
    if (r < 0)
        return r;

    *ret = TAKE(test);
    return 0;
}
