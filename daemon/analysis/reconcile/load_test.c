#include "analysis/reconcile/load_test.h"

#include <sys/stat.h>

#include "analysis/reconcile/impossible.h"
#include "analysis/reconcile/python_json.h"
#include "analysis/reconcile/result.h"
#include "analysis/reconcile/result_path.h"
#include "base/text.h"

/* SGLang's file has vLLM's fields too, and AISBench's has evalscope's, so they come first. */
static const struct tester *const testers[] = {
    &tester_sglang, &tester_aisbench, &tester_vllm, &tester_evalscope, &tester_guidellm,
};

struct runs {
    size_t wanted, count; /* 0 wants the last */
    json_t *chosen;
};

void load_test_free(struct load_test *test)
{
    if (!test)
        return;
    timed_requests_clear(&test->requests);
    vector_clear(&test->impossible);
    free(test);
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

static const struct result_list *find_list(const char *path)
{
    path = text_after(path, "#/") ?: text_after(path, "benchmarks/#/") ?: path;
    for (size_t i = 0; i < LENGTH(testers); i++)
        for (const struct result_list *list = testers[i]->lists; list && list->path; list++)
            if (text_equal(list->path, path))
                return list;
    return NULL;
}

/* A run is a line of the file, an item of an array, or one of guidellm's benchmarks. */
static bool is_run(const char *path, const json_t *item)
{
    if (text_equal(path, ""))
        return !json_is_array(json_object_get(item, "benchmarks") ?: item);
    return text_equal(path, "#") || text_equal(path, "benchmarks/#");
}

/* Keeps one run, and of its lists what a tester reads. */
static int filter_item(void *context, const char *path, json_t **item, struct error *error)
{
    struct runs *runs = context;
    json_auto_t *whole = TAKE(*item);

    if (is_run(path, whole)) {
        if (++runs->count == runs->wanted || runs->wanted == 0) {
            json_decref(runs->chosen);
            runs->chosen = TAKE(whole);
        }
        return 0;
    }

    const struct result_list *list = find_list(path);
    if (list)
        *item = list->shrink ? list->shrink(whole) : TAKE(whole);
    return list && !*item ? error_no_memory(error) : 0;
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
    struct runs runs = { run };
    int r = python_json_read(result->path, filter_item, &runs, error);
    json_auto_t *chosen = runs.chosen;

    if (r >= 0)
        r = choose_run(result, run, runs.count, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < LENGTH(testers); i++)
        if (testers[i]->wrote(chosen))
            return testers[i]->read(result, chosen, error);
    return error_set(error, -EBADMSG, "bad_result_file",
                     "%s is not the result of a load tester that npuprof knows: give the file from "
                     "'vllm bench serve --save-result', SGLang's bench_serving, evalscope "
                     "(benchmark_summary.json), guidellm (benchmarks.json) or AISBench (its "
                     "folder performances)",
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
    AUTO_FREE char *found = NULL;
    int r = test ? result_path_find(&found, path, error) : error_no_memory(error);
    if (r < 0)
        return r;

    struct result_file result = { test, found };
    test->figures = FIGURES_UNKNOWN;
    r = read_any(&result, run, error);
    if (r < 0)
        return r;
    if (result.bad_field)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "in %s, '%s' is missing or is not what %s writes there; give the file as "
                         "the load tester saved it",
                         result.path, result.bad_field, test->tool);
    r = impossible_remove(test, error);
    if (r >= 0 && load_test_has_every_request(test))
        r = figures_complete(&test->figures, &test->requests, error);
    if (r < 0)
        return r;

    *ret = TAKE(test);
    return 0;
}
