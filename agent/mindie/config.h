/* The vendor profiler's configuration: the file that $SERVICE_PROF_CONFIG_PATH names. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CONFIG_REMARK_SIZE 512

/* Zeroes and empty strings stand for the defaults, but for the level and the two rates. */
struct config {
    bool is_enabled;
    size_t enable_offset; /* of that value's one digit in the text */
    char folder[PATH_MAX];
    uint32_t level;
    char domains[1024]; /* as mindie_has_domain() takes them */
    uint32_t time_limit_s, steps, sample_hz;
    int host_usage_hz, npu_memory_hz; /* 0: off; -1: not given */
    bool wants_worker_spans;
    char remark[CONFIG_REMARK_SIZE]; /* what is wrong, or what is not done as the file says */
};

extern const struct config config_defaults;

/* False if the file is to be ignored: then only the remark is set. */
bool config_parse(const char *text, size_t size, struct config *ret);
