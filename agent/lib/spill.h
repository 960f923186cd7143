/* The process's spill blocks, which take over from a full ring. See proto/arena.h. */
#pragma once

#include "agent.h"

/* A block for the ring's bytes from `position` on, or -1. It makes no system call. */
int spill_take(uint32_t ring, uint32_t position);
/* The ring's bytes from `position` on lie elsewhere. Once it is read, any thread may take it. */
void spill_close(int block, uint32_t position);

/* Positions come round again, and a block that was read must not claim them then. */
void spill_forget_read_blocks(void);

/* Frees the memory of read blocks. Returns how long it is until the next time, or -1. */
int64_t spill_give_back_if_due(void);

void spill_forget(void); /* in a forked child */
