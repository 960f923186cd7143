/* The rows of doctor.c's table. Each concludes once, or once for each engine that it is about. */
#pragma once

#include "cli/doctor/exam.h"

/* node_checks.c */
void check_configuration(struct exam *exam);
void check_daemon(struct exam *exam);
void check_version(struct exam *exam);
void check_socket(struct exam *exam);
void check_driver(struct exam *exam);
void check_permissions(struct exam *exam);
void check_disk(struct exam *exam);
void check_clock(struct exam *exam);

/* engine_checks.c */
void check_engines(struct exam *exam);

/* agent_checks.c */
void check_agent_pids(struct exam *exam);
void check_agent_versions(struct exam *exam);
void check_hooks(struct exam *exam);
