/* While a window is open, one thread takes the inbox through the translator to the agent. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* MindIE's levels above this one carry prompts, token ids and logits. */
#define LEVEL_HIGHEST 20u
/* In a forked child, until it first asks. */
#define LEVEL_FORKED UINT32_MAX

/* The highest level that MindIE is to report; 0 while it is to report nothing. */
extern _Atomic uint32_t relay_level;
/* As mindie_has_domain() takes them. An old value stays valid. */
extern const char *_Atomic relay_domains;

/* These two are never called at once. False if there was no memory or no thread. */
bool relay_start(uint32_t level, const char *domains);
/* Returns once all that MindIE has reported is with the agent, or counted as lost. */
void relay_stop(void);

void relay_forget(void); /* in a forked child */

void relay_set_kv_blocks(uint32_t blocks);
