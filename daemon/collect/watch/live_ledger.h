/*
 * Where requests' time goes, while they are served: a session's ledger, as far as it can be told in
 * fixed memory and from the past alone.
 *
 * Each of a replica's steps is divided among causes once, and added to running sums. A request
 * then costs a few readings of those, however long it lived. The sums are kept more sparsely with
 * age, so at most 3 % of a long phase is charged by the mean of the steps around its start.
 */
#pragma once

#include "collect/watch/models.h"
#include "collect/watch/step_model.h"
#include "session/charging.h"
#include "session/pace.h"
#include "session/record/lifecycle.h"

#define LEDGER_MARKS 1024
#define LEDGER_PAUSES 64

/* All zeroes is a new one. */
struct live_ledger {
    struct step_model model;
    int64_t usual_gap_ns, decode_ns; /* of the last step that did not stall; that only decoded */
    int64_t graph_ns;                /* the quickest decode step in a graph, or 0 */
    struct pause {
        int64_t start_ns, end_ns;
        enum loss loss;
    } pauses[LEDGER_PAUSES];
    unsigned pause_count, mark_count;
    /* The sums at the end of each step, and of each gap before one. */
    struct ledger_mark {
        int64_t time_ns, scheduled_ns; /* the latter is the step's; for a gap, the next step's */
        int64_t sums[SUM_COUNT];
    } marks[LEDGER_MARKS];
};

/* What a batch's own record tells. */
struct step_work {
    struct step_shape shape;
    enum cause hold;
    enum graph_mode graph_mode;
    bool is_awaited; /* see pace_judge() */
};

/* Pauses come before the steps that they held up. */
void live_ledger_add_pause(struct live_ledger *ledger, struct pause pause);
void live_ledger_add_step(struct live_ledger *ledger, int64_t scheduled_ns, int64_t end_ns,
                          const struct step_work *work, const struct step_pace *pace);
/* The end of the last step, or 0. */
int64_t live_ledger_end_ns(const struct live_ledger *ledger);

/* What the ledger needs of a request beside its lifecycle. All zeroes is a new one. */
struct live_account {
    int64_t remote_kv_ns;
    int64_t preempted_ns, resumed_ns;      /* the first is 0 unless it is preempted now */
    int64_t preemptions_ns[LEDGER_PHASES]; /* their lengths, added up */
    float prompt_tokens;                   /* that its batches have computed */
    bool is_recomputing;
};

void live_account_update(struct live_account *account, const struct request_update *update,
                         int64_t time_ns);
void live_account_add_chunk(struct live_account *account, uint32_t tokens);
/* For a token that comes while it `is_recomputing`: an earlier one is of the step in flight. */
void live_account_resume(struct live_account *account, enum ledger_phase phase, int64_t time_ns);

/* Adds a phase that has ended to `time_ns`, whole. `ledger` is NULL if there has been no step. */
void live_ledger_charge(const struct live_ledger *ledger, const struct live_account *account,
                        const struct lifecycle *life, enum ledger_phase phase,
                        double time_ns[static CAUSE_COUNT]);

/* The other causes take a session to tell. Their time is a part of these. */
bool live_ledger_tells(enum ledger_phase phase, enum cause cause);
