/* Commands that several checks advise. */
#pragma once

#include "base/container.h"
#include "cli/doctor/exam.h"

const char *remedy_restart_daemon(struct exam *exam);
const char *remedy_edit_config(struct exam *exam);
const char *remedy_look_as_root(struct exam *exam);
const char *remedy_join_group(struct exam *exam, uid_t uid, gid_t gid);

/* With whatever started it, where that can be told. */
const char *remedy_restart_engine(struct exam *exam, pid_t member);

/* To make the container again with more `options`. A pod's are in its manifest. */
const char *remedy_recreate(struct exam *exam, const struct container *container,
                            const char *options);

const char *remedy_run_inside(struct exam *exam, const struct container *container,
                              const char *command);
