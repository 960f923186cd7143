/* One worker's operators on their way into a session, as its reports tell of them. */
#pragma once

#include "base/params.h"
#include "collect/capture/orders.h"

#define DELIVERY_NAME_SIZE 64
#define DELIVERY_FILES_MAX 16

/* A worker only ever moves down this list. */
enum delivery_state {
    DELIVERY_WAITING,
    DELIVERY_PROFILING,
    DELIVERY_PARSING,
    DELIVERY_IMPORTING,
    DELIVERY_IMPORTED,
    DELIVERY_FAILED,
};

struct delivery {
    struct operator_order order;
    enum delivery_state state;
    int64_t steps, pause_ns; /* negative if unknown */
    pid_t reporter;          /* the worker, and later its uploader */
    int64_t heard_ns;
    struct error failure;
    size_t file_count;
    struct delivered_file {
        char name[DELIVERY_NAME_SIZE];
        int fd;
    } files[DELIVERY_FILES_MAX];
};

/* Those of a CONTROL_OPERATOR_REPORT. */
extern const struct param report_params[];

struct delivery delivery_await(const struct operator_order *order);
void delivery_close_files(struct delivery *delivery);

static inline bool delivery_is_settled(const struct delivery *delivery)
{
    return delivery->state >= DELIVERY_IMPORTED;
}

/* Only before DELIVERY_IMPORTING. It may take `*fd` over, which is -1 if no file came. */
int delivery_take_report(struct delivery *delivery, const json_t *params, pid_t sender, int *fd,
                         struct error *error);
/* Once the window has closed. */
void delivery_give_up_if_silent(struct delivery *delivery);

/* Its process's facts in the session, as an object of texts. Any thread may call this. */
json_t *delivery_facts(const struct delivery *delivery);
