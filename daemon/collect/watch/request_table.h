/*
 * The tracker's requests, of all instances. Events go to the table of their process's tracker,
 * which tells the counters and the triggers what they mean.
 */
#pragma once

#include "collect/watch/tracker.h"
#include "session/record/lifecycle.h"

/* From malloc(), or NULL. */
struct request_table *request_table_new(void);

void request_table_update(struct tracked_process *process, const struct record *record,
                          struct request_ref *ref, int64_t now_ns);
void request_table_add_tokens(struct tracked_process *process, const struct record *record,
                              struct request_ref *ref, int64_t now_ns);
/* Whether it, or a member before it, has been in an earlier batch. */
bool request_table_join_batch(struct tracked_process *process, const struct request_ref *ref,
                              const struct record_member *member, bool has_earlier, int64_t now_ns);

/* Tells the latencies and outcomes of those that have settled. */
void request_table_settle(struct request_table *table, int64_t now_ns);
/* Forgets a process's requests, since the one that replaces it may use the same ids. */
void request_table_forget(struct request_table *table, const struct tracked_process *process);
/*
 * Counts an instance's requests that were last heard of before a time, and sets `*reporter` to the
 * process of one. No later stall than the one of `began_ns` will count them again.
 */
unsigned request_table_write_off(struct request_table *table,
                                 const struct tracked_instance *instance, int64_t before_ns,
                                 int64_t began_ns, const struct tracked_process **reporter);
