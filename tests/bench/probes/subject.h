/* What costs.c times. Each subject_*.c is one, and makes a program of its own. */
#pragma once

void subject_open(void);
void subject_repeat(long count);
