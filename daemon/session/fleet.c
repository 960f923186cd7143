#include "session/fleet.h"

#include "proto/clock.h"

#define MICROSECONDS_MAX 4e15 /* exact as a double, and two still add up as nanoseconds */

static const char *const moments[] = { "start", "stop", NULL };

const struct param clock_reading_params[] = {
    { "session", PARAM_TEXT, 1, 63, .help = "The open session that keeps it" },
    { "moment", PARAM_CHOICE, .choices = moments, .help = "A session keeps one of each" },
    { "clock", PARAM_TEXT, 1, 128, .help = "As GET /clock gave it" },
    { "monotonic_us", PARAM_INTEGER, 0, MICROSECONDS_MAX, .help = "As GET /clock gave it" },
    { "reference", PARAM_TEXT, 1, 128, .help = "Names the caller's steady clock" },
    { "reference_us", PARAM_INTEGER, 0, MICROSECONDS_MAX, .help = "That clock, at that moment" },
    { "reference_unix_us", PARAM_INTEGER, 0, MICROSECONDS_MAX, .help = "The caller's wall clock" },
    { "bound_us", PARAM_INTEGER, 0, 1e9, .help = "Half of the round trip" },
    { 0 },
};

int clock_reading_check(const json_t *reading, struct error *error)
{
    json_auto_t *checked = json_object();

    for (const struct param *param = clock_reading_params; param->name; param++) {
        json_t *value = json_object_get(reading, param->name);

        if (!value || json_is_null(value))
            return error_set(error, -EINVAL, "missing_parameter", "a clock reading needs '%s'",
                             param->name);

        int r = params_set(checked, clock_reading_params, param->name, value, error);
        if (r < 0)
            return r;
    }
    return 0;
}

const char *clock_name(void)
{
    static char name[96];
    char boot[40];

    if (name[0])
        return name;

    AUTO_FCLOSE FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || fscanf(file, "%39[0-9a-f-]", boot) != 1) /* then no other process shares it */
        snprintf(boot, sizeof(boot), "%jd", (intmax_t)clock_ns(CLOCK_REALTIME));
    snprintf(name, sizeof(name), "%s%+jd", boot, (intmax_t)time_namespace_offset_ns());
    return name;
}
