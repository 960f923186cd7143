/*
 * The history: what each instance served in each minute that the flight recorder was on, with the
 * devices' figures and what happened. The event loop counts, and a job's thread has the file.
 */
#pragma once

#include "base/jobs.h"
#include "collect/capture/node.h"
#include "collect/history/file.h"
#include "collect/history/minutes.h"

struct history;

/* It starts off, and can be read all the same. */
int history_new(struct history **ret, sd_event *event, struct node *node, const char *state_dir,
                struct error *error);
void history_free(struct history *history);
DEFINE_AUTO(history)

/* Saves the minute in progress and waits for every reader. From then on, none may be submitted. */
void history_shut_down(struct history *history);

/* After the recorder has been turned on or off. */
void history_set_recording(struct history *history, bool is_recording);
bool history_is_recording(const struct history *history);

void history_note_firing(struct history *history, const struct history_firing *firing);
/* While the peer is still listed, so that the briefest process is entered too. */
void history_note_departure(struct history *history, const struct peer *peer);

/* Put one first in a structure of your own, and set the two functions. */
struct history_job {
    struct job job;
    void (*run)(struct history_job *job, struct history_file *file); /* on another thread */
    void (*done)(struct history_job *job);                           /* then on the event loop */
    struct history *history;
    struct entry_queue entries;
    struct error problem;
};

/* The file will have all that was counted up to now. */
void history_submit(struct history *history, struct history_job *job);

/* As history_file_problem(), as of the last job. */
const char *history_problem(const struct history *history);
