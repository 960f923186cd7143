/* What the readers of testers' files share. A new tester is a file, and a row in load_test.c. */
#pragma once

#include <jansson.h>

#include "analysis/reconcile/load_test.h"

struct result_file {
    struct load_test *test;
    const char *path;
    const char *bad_field; /* the first that is absent, or of the wrong kind */
};

/* Lists hold nearly all of a file, so those that no tester names here are read as empty. */
struct result_list {
    const char *path;                      /* of its items, from the run: "itls/#" */
    json_t *(*shrink)(const json_t *item); /* what to keep of one, if not all. NULL: no memory */
};

struct tester {
    bool (*wrote)(const json_t *run);
    int (*read)(struct result_file *result, const json_t *run, struct error *error);
    const struct result_list *lists; /* ends with one that has no path; or NULL */
};

extern const struct tester tester_vllm, tester_sglang, tester_evalscope, tester_guidellm,
    tester_aisbench;

/* evalscope's benchmark_data.db. */
int evalscope_read_database(struct result_file *result, const char *path, struct error *error);

/*
 * The number as the tester wrote it, for impossible.c to judge: NAN if it is absent or null, and
 * INFINITY for Python's NaN or an infinity. For anything else that is no number, notes `name`.
 */
double result_number(struct result_file *result, const json_t *value, const char *name);
double result_field(struct result_file *result, const json_t *object, const char *name);
/* Notes it too if it is absent, negative or has a fraction. */
double result_count(struct result_file *result, const json_t *value, const char *name);
double result_count_field(struct result_file *result, const json_t *object, const char *name);
