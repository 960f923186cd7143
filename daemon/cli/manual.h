/* The verbs' part of npuprof(1), made at build time from their own tables. */
#pragma once

void manual_print_verbs(void);
