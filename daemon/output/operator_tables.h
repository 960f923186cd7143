/* The operator analysis as CSV. Each takes operator_params, and has all rows without `top`. */
#pragma once

#include "output/tables.h"

/* With the vendor's columns, after one for the rank. */
table_writer operator_write_kernels, operator_write_statistics, operator_write_steps;

/* With the names that the JSON has. */
table_writer operator_write_units, operator_write_names, operator_write_shapes,
    operator_write_pipes, operator_write_collectives, operator_write_links, operator_write_matrix,
    operator_write_memory;
