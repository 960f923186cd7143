/* What the readers of testers' files share. A new tester is a file, and a row in load_test.c. */
#pragma once

#include <jansson.h>

#include "reconcile/load_test.h"

struct result_file {
    struct load_test *test;
    const char *path;
    const char *bad_field; /* the first whose value made no sense */
};

struct tester {
    bool (*wrote)(const json_t *run);
    int (*read)(struct result_file *result, const json_t *run, struct error *error);
};

extern const struct tester tester_vllm, tester_sglang, tester_evalscope, tester_guidellm;

/* evalscope's benchmark_data.db. */
int evalscope_read_database(struct result_file *result, const char *path, struct error *error);

/* NAN for what is absent, null or negative. For anything else that is no number, notes `name`. */
double result_number(struct result_file *result, const json_t *value, const char *name);
double result_field(struct result_file *result, const json_t *object, const char *name);
/* Notes it too if it is absent or has a fraction. */
double result_count(struct result_file *result, const json_t *object, const char *name);

/* The path of `name` in the folder of `path`. NULL if there is no such file. */
char *result_sibling(const char *path, const char *name);
