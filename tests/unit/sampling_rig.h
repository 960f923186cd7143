/* A sampler on an event loop of its own, with a folder for a root and a record of all it gave. */
#pragma once

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/vector.h"
#include "collect/sampling/sampler.h"
#include "proto/clock.h"
#include "suite.h"

#define RIG_PATIENCE_NS (60 * NS_PER_S)

static struct {
    char root[64];
    sd_event *event;
    struct sampler *sampler;
    VECTOR(struct sample) samples;
    unsigned changes;
    json_t *devices, *driver;
} rig;

#define RUN_UNTIL(condition)                                                                 \
    for (int64_t end_ns = monotonic_ns() + RIG_PATIENCE_NS; !(condition);) {                 \
        ck_assert_msg(monotonic_ns() < end_ns, "never: %s (%s)", #condition, rig_problem()); \
        ck_assert_int_ge(sd_event_run(rig.event, 10000), 0);                                 \
    }

static inline const char *rig_problem(void)
{
    return sampler_problem(rig.sampler) ? sampler_problem(rig.sampler) : "";
}

static inline int rig_remove(const char *path, UNUSED const struct stat *status, UNUSED int type,
                             UNUSED struct FTW *walk)
{
    return remove(path);
}

static inline void rig_stop(void)
{
    sampler_free(TAKE(rig.sampler));
    sd_event_unref(TAKE(rig.event));
    json_decref(TAKE(rig.devices));
    json_decref(TAKE(rig.driver));
    vector_clear(&rig.samples);
}

static inline void rig_clean_up(void)
{
    rig_stop();
    nftw(rig.root, rig_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static inline const char *rig_root(void)
{
    if (!rig.root[0]) {
        snprintf(rig.root, sizeof(rig.root), "/tmp/npuprof-test-XXXXXX");
        ck_assert_ptr_nonnull(mkdtemp(rig.root));
        atexit(rig_clean_up);
    }
    return rig.root;
}

/* Makes the folders on the way. Valid until the next call. */
static inline const char *rig_path(const char *name)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", rig_root(), name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

/* Replaces the file in one step. */
static inline PRINTF(2) void rig_write(const char *name, const char *format, ...)
{
    char draft[PATH_MAX];
    va_list arguments;

    snprintf(draft, sizeof(draft), "%s/draft", rig_root());
    FILE *file = fopen(draft, "we");
    ck_assert_ptr_nonnull(file);
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
    ck_assert_int_eq(rename(draft, rig_path(name)), 0);
}

static inline void rig_on_samples(UNUSED void *context, const struct sample *samples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!vector_push(&rig.samples, samples[i]))
            abort();
}

static inline void rig_on_change(UNUSED void *context)
{
    rig.changes++;
}

/* With the daemon's signal settings, at the highest rate. */
static inline void rig_start_at(const char *dcmi, const char *programs, const char *root)
{
    struct sampler_sink sink = { rig_on_samples, rig_on_change };
    struct error error;
    sigset_t blocked;

    rig_stop();
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGHUP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGPIPE, SIG_IGN);
    setenv("NPUPROF_SIM_FILE", rig_path("script"), true);

    ck_assert_int_ge(sd_event_new(&rig.event), 0);
    ck_assert_int_eq(sampler_new_at(&rig.sampler, rig.event, dcmi,
                                    &(struct sampler_paths){ programs, root }, &sink, &error),
                     0);
    sampler_set_rate(rig.sampler, SAMPLER_MAX_HZ);
}

static inline void rig_start(const char *dcmi)
{
    rig_start_at(dcmi, SAMPLING_DIR, rig_root());
}

/* Tells the simulator what to play from now on. */
static inline void play(const char *script)
{
    rig_write("script", "%s", script);
}

static inline bool is_of(const struct sample *sample, const char *metric, int device)
{
    return sample->device == device && text_equal(sample->metric, metric);
}

static inline size_t count_of(const char *metric, int device)
{
    size_t count = 0;

    VECTOR_FOREACH (sample, &rig.samples)
        count += is_of(sample, metric, device);
    return count;
}

/* NAN if there is none. */
static inline double latest(const char *metric, int device)
{
    for (size_t i = rig.samples.count; i-- > 0;)
        if (is_of(&rig.samples.items[i], metric, device))
            return rig.samples.items[i].value;
    return NAN;
}

/* As GET /devices has it now, or NULL. Valid until the next call. */
static inline json_t *device_field(int id, const char *key)
{
    size_t i;
    json_t *device;

    json_decref(rig.devices);
    rig.devices = sampler_describe_devices(rig.sampler);
    json_array_foreach (rig.devices, i, device)
        if (json_integer_value(json_object_get(device, "id")) == id)
            return json_object_get(device, key);
    return NULL;
}

static inline json_t *driver_field(const char *key)
{
    json_decref(rig.driver);
    rig.driver = sampler_describe_driver(rig.sampler);
    return json_object_get(rig.driver, key);
}

/* `expected` is JSON with ' for ". */
static inline bool is_json(const json_t *value, const char *expected)
{
    AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);

    for (char *c = text; c && *c; c++)
        if (*c == '"')
            *c = '\'';
    return text && text_equal(text, expected);
}

static inline size_t device_count(void)
{
    size_t count;

    sampler_devices(rig.sampler, &count);
    return count;
}

static inline bool has_read_every_device(void)
{
    size_t count;
    const struct device *devices = sampler_devices(rig.sampler, &count);

    for (size_t i = 0; i < count; i++)
        if (!is_json(device_field(devices[i].id, "state"), "'ok'"))
            return false;
    return count > 0;
}

static inline void simulate(const char *script)
{
    play(script);
    rig_start("sim");
    RUN_UNTIL(has_read_every_device());
}

#define ASSERT_JSON(value, expected) \
    ck_assert_msg(is_json(value, expected), "%s is %s", #value, json_dumps(value, JSON_ENCODE_ANY))
#define ASSERT_HAS(text, part) ck_assert_msg(strstr(text, part), "no \"%s\" in \"%s\"", part, text)
