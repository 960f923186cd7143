/* The part of npuprof(1) that describes each verb, made at build time from the verbs' own tables.
 */
#pragma once

void manual_print_verbs(void);
