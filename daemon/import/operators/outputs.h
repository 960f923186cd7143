/* Finds profilers' outputs below a path, by the names of files and folders. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/vector.h"

enum file_kind {
    FILE_INFO,     /* profiler_info.json, profiler_metadata.json, info.json */
    FILE_TRACE,    /* trace_view.json, msprof_*.json, *.pt.trace.json */
    FILE_KERNELS,  /* kernel_details.csv, op_summary_*.csv */
    FILE_DATABASE, /* ascend_pytorch_profiler.db, msprof_*.db */
    FILE_MEMORY,   /* memory_record.csv, npu_module_mem.csv, npu_mem_*.csv */
    FILE_STEPS,    /* step_trace_time.csv */
    FILE_COLLECTIVES,
    FILE_MATRIX,
    FILE_ANALYSIS, /* the last three as a database */
    FILE_KIND_COUNT
};

struct output_file {
    enum file_kind kind;
    char *path;
    int64_t size;
};

/* What one process's profiler wrote in one window. */
struct output {
    char *path;
    const char *format; /* torch_npu, msprof, pytorch */
    bool is_raw;        /* the vendor's parser has yet to finish; CANN's part may be there */
    int failure;        /* an errno, if its folder cannot be read */
    VECTOR(struct output_file) files;
    char *passed_over; /* a file that may be another capture's, and is not read; or NULL */
};

struct outputs {
    VECTOR(struct output) all;
};

/* Of data that is there both as text and as a database, only one form is listed. */
int outputs_find(struct outputs *ret, const char *path, struct error *error);
void outputs_clear(struct outputs *outputs);

bool output_has(const struct output *output, enum file_kind kind);

/* 0 if it can be imported. For a raw one with no files, -ENODATA and the command that parses it. */
int output_check(const struct output *output, struct error *error);
