/* The stack samples that a question asks for, process by process. */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "analysis/filter.h"
#include "analysis/stacks/profile.h"

extern const char *const selection_roles[], *const selection_step_classes[];

// clang-format off
#define SELECTION_PARAMS \
    FILTER_INSTANCE_PARAM, \
    { "role", PARAM_CHOICE, .choices = selection_roles, .help = "only processes with this role" }, \
    { "rank", PARAM_INTEGER, 0, INT32_MAX, .help = "only this rank" }, \
    FILTER_PART_PARAMS, \
    { "steps", PARAM_LIST, .choices = selection_step_classes, .help = "only in such steps" }, \
    { "idle", PARAM_BOOLEAN, \
      .help = "also count waiting for work, for other processes and for the device" }
// clang-format on

extern const struct param selection_params[];

struct selected_process {
    const struct engine_process *process;
    const char *instance, *role; /* either may be NULL */
    const struct profile *profile;
    double idle_ns; /* which the profile leaves out */
    int64_t steps;  /* its scheduler's that were selected */
};

struct selection;

/* The session must outlive it. */
int selection_new(struct selection **ret, struct session *session, const json_t *params,
                  struct error *error);
void selection_free(struct selection *selection);
DEFINE_AUTO(selection)

const struct stacks *selection_stacks(const struct selection *selection);

/* The part of the window that it covers. */
struct range selection_range(const struct selection *selection);

/* Calls `visit`, which is false without memory, once for each process that was sampled. */
typedef bool process_visitor(void *context, const struct selected_process *selected);
int selection_scan(struct selection *selection, process_visitor *visit, void *context,
                   struct error *error);
