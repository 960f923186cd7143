#include "collect/sampling/round.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>

#include "base/text.h"
#include "proto/clock.h"

#define RATIO_SPAN_NS (500 * NS_PER_MS)
#define RATIO_STEP_NS (RATIO_SPAN_NS / (RATIO_POINTS - 2))

const char *round_read(struct round *round, const char *format, ...)
{
    char name[PATH_MAX], path[2 * PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    snprintf(path, sizeof(path), "%s%s", round->root, name);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, round->text, sizeof(round->text) - 1);
    if (size < 0)
        return NULL;
    round->text[size] = '\0';
    return round->text;
}

void round_add(struct round *round, enum metric_id id, pid_t pid, double value)
{
    if (metric_admits(id, value))
        (void)vector_push(&round->samples,
                          (struct sample){ round->now_ns, metrics[id].name, -1, pid, value });
}

double number_at(const char *text, unsigned index)
{
    char *end;

    if (!text)
        return NAN;
    for (; index > 0; index--) {
        text += strspn(text, " ");
        text += strcspn(text, " \n");
    }
    text += strspn(text, " ");

    double number = strtoull(text, &end, 10);
    return end == text || *text == '\n' ? NAN : number;
}

double number_after(const char *text, const char *label)
{
    while (text && !text_after(text, label)) {
        text = strchr(text, '\n');
        text = text ? text + 1 : NULL;
    }
    return text ? number_at(text + strlen(label), 0) : NAN;
}

double ratio_update(struct ratio *ratio, int64_t now_ns, double part, double whole)
{
    struct ratio_point *points = ratio->points;
    double percent = NAN;

    if (isnan(part) || isnan(whole))
        return NAN;
    for (size_t i = 0; i < ratio->count && isnan(percent); i++)
        if (now_ns - points[i].time_ns >= RATIO_SPAN_NS && whole > points[i].whole)
            percent = 100 * (part - points[i].part) / (whole - points[i].whole);

    if (ratio->count == 0 || now_ns - points[0].time_ns >= RATIO_STEP_NS) {
        ratio->count += ratio->count < RATIO_POINTS;
        memmove(points + 1, points, (ratio->count - 1) * sizeof(*points));
        points[0] = (struct ratio_point){ now_ns, part, whole };
    }
    return percent;
}
