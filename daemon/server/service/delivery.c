#include "server/service/delivery.h"

#include <fnmatch.h>
#include <signal.h>

#include "base/text.h"
#include "proto/clock.h"
#include "proto/redact.h"

/* Workers report at least each second, except while their profiler keeps Python from running. */
#define ABSENCE_NS (5 * NS_PER_S)
#define SILENCE_NS (300 * NS_PER_S)

static const char *const report_states[] = { "profiling", "parsing", "delivered", "failed", NULL };
static const enum delivery_state states_reported[] = { DELIVERY_PROFILING, DELIVERY_PARSING,
                                                       DELIVERY_IMPORTING, DELIVERY_FAILED };

const struct param report_params[] = {
    { "ticket", PARAM_TEXT, 1, TICKET_SIZE - 1 },
    { "state", PARAM_CHOICE, .choices = report_states },
    { "steps", PARAM_INTEGER, 0, 1e15 },
    { "pause_ns", PARAM_INTEGER, 0, 1e15 },
    { "file", PARAM_TEXT, 1, DELIVERY_NAME_SIZE - 1 },
    { "message", PARAM_TEXT, 0, 1024 },
    { 0 },
};

static const char *const state_names[] = {
    [DELIVERY_WAITING] = "waiting",   [DELIVERY_PROFILING] = "profiling",
    [DELIVERY_PARSING] = "parsing",   [DELIVERY_IMPORTING] = "importing",
    [DELIVERY_IMPORTED] = "imported", [DELIVERY_FAILED] = "failed",
};

struct delivery delivery_await(const struct operator_order *order)
{
    return (struct delivery){ *order, .steps = -1, .pause_ns = -1,
                              .reporter = order->credentials.pid };
}

void delivery_close_files(struct delivery *delivery)
{
    while (delivery->file_count)
        close(delivery->files[--delivery->file_count].fd);
}

static void fail(struct delivery *delivery, const char *message)
{
    char cause[sizeof(delivery->failure.message)];

    delivery->state = DELIVERY_FAILED;
    error_write(&delivery->failure, "no_operators", "%s", redact(cause, sizeof(cause), message));
    delivery_close_files(delivery);
}

/* Text alone, so that no foreign database is ever opened here. */
static int take_file(struct delivery *delivery, const char *name, int *fd, struct error *error)
{
    if (*fd < 0 || delivery->file_count == DELIVERY_FILES_MAX ||
        fnmatch("*.@(csv|json)", name, FNM_EXTMATCH | FNM_PATHNAME | FNM_PERIOD) != 0)
        return error_set(error, -EINVAL, "bad_delivery",
                         "a worker may deliver %d open files, named NAME.csv or NAME.json",
                         DELIVERY_FILES_MAX);

    struct delivered_file *file = &delivery->files[delivery->file_count++];
    snprintf(file->name, sizeof(file->name), "%s", name);
    file->fd = TAKE_FD(*fd);
    return 0;
}

static enum delivery_state reported_state(const json_t *params)
{
    for (size_t i = 0; report_states[i]; i++)
        if (text_equal(report_states[i], params_text(params, "state", "")))
            return states_reported[i];
    return DELIVERY_WAITING;
}

int delivery_take_report(struct delivery *delivery, const json_t *params, pid_t sender, int *fd,
                         struct error *error)
{
    const char *name = params_text(params, "file", NULL);
    enum delivery_state state = reported_state(params);

    if (state < delivery->state) /* the worker's last word, overtaken by its child's first */
        return 0;
    delivery->heard_ns = monotonic_ns();
    delivery->reporter = sender;
    delivery->state = state;
    if (params_integer(params, "pause_ns", 0)) { /* else its profiler is still starting */
        delivery->steps = params_integer(params, "steps", -1);
        delivery->pause_ns = params_integer(params, "pause_ns", -1);
    }

    int r = name ? take_file(delivery, name, fd, error) : 0;
    if (r < 0 || state == DELIVERY_FAILED)
        fail(delivery, r < 0 ? error->message : params_text(params, "message", "it gave no cause"));
    return r;
}

void delivery_give_up_if_silent(struct delivery *delivery)
{
    int64_t silence_ns = monotonic_ns() - delivery->heard_ns;

    if (delivery->state >= DELIVERY_IMPORTING || silence_ns < ABSENCE_NS)
        return;
    if (delivery->reporter > 0 && kill(delivery->reporter, 0) < 0 && errno == ESRCH)
        fail(delivery, "the process ended before it had delivered them");
    else if (delivery->state == DELIVERY_WAITING)
        fail(delivery, "it ran no step while the window was open; send requests meanwhile");
    else if (silence_ns >= SILENCE_NS)
        fail(delivery, "it has not been heard from for five minutes");
}

static json_t *text_of_count(int64_t count)
{
    return count < 0 ? NULL : json_sprintf("%jd", (intmax_t)count);
}

json_t *delivery_facts(const struct delivery *delivery)
{
    const char *failure = delivery->state == DELIVERY_FAILED ? delivery->failure.message : NULL;

    // clang-format off
    return json_pack("{s:s, s:o*, s:o*, s:s*}",
                     FACT_OPERATORS_STATE, state_names[delivery->state],
                     "operators.steps", text_of_count(delivery->steps),
                     "operators.pause_ns", text_of_count(delivery->pause_ns),
                     "operators.error", failure);
    // clang-format on
}
