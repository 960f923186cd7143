/* _agent.Scheduler: the base of each engine's SchedulerRecorder, with what its steps keep in C. */
#pragma once

#include "hooks.h"
#include "request_table.h"

#define FLIGHTS_MAX 128

/* A batch that has begun and has no result yet. */
struct flight {
    uint64_t key, handle;
    bool has_drafts;
};

struct scheduler {
    PyObject base;
    bool is_current; /* whether it saw the last step, so that what follows holds */
    bool is_landing; /* within the call that takes in a result */
    uint64_t step;
    struct npuprof_batch batch;    /* the one that is being made, or else the last */
    struct flight landing;         /* the one whose result is being taken in */
    struct request_table requests; /* vLLM's own lists are as quick to read */
    PyObject *clock;               /* NULL, but for an engine that is run in virtual time */
    void *rows;                    /* room for one batch's members, or its outputs */
    size_t row_capacity, flight_count;
    struct flight flights[FLIGHTS_MAX];
};

/* NULL with an exception set. */
struct scheduler *scheduler_of(PyObject *recorder);
uint64_t scheduler_now(const struct scheduler *scheduler);
/* After a step that was not recorded. */
void scheduler_forget(struct scheduler *scheduler);

/* Makes room for so many `rows`. False with an exception set. */
bool scheduler_reserve(struct scheduler *scheduler, size_t count);

/* Records `batch`, with the members in `rows`. */
void scheduler_launch(struct scheduler *scheduler, uint64_t key, size_t count);
/* Sets `landing`. False if that launch was not seen. */
bool scheduler_begin_landing(struct scheduler *scheduler, uint64_t key);
/* Records the outputs in `rows`. Returns the tokens beyond each one's first: the drafts kept. */
uint32_t scheduler_record_outputs(const struct scheduler *scheduler, size_t count,
                                  uint64_t time_ns);
/* Ends the batch. Then the recorder's finish() is called for each of its `ended` requests. */
void scheduler_end_landing(struct scheduler *scheduler, uint64_t time_ns, uint32_t accepted_tokens);
