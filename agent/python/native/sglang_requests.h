/* What SGLang's handlers know of each Req. Their recorder is in sglang/scheduler.py. */
#pragma once

#include "scheduler.h"

/* Reads a Req anew. NULL comes with an exception. */
struct request *sglang_renew(struct scheduler *self, PyObject *req);

/* Before a pass over a list of Req. Returns its length, or -1 with an exception set. */
Py_ssize_t sglang_begin_pass(struct scheduler *self, PyObject *reqs);

/* Only one that has ended can have left its address to another. */
static inline struct request *sglang_find(struct scheduler *self, PyObject *req)
{
    struct request *request = request_find(&self->requests, req);
    bool is_same = request && (!request->has_ended || request_is_alive(request));

    return is_same ? request : sglang_renew(self, req);
}

/* It also has each of them known, with the present length of its output if it was not. */
uint32_t sglang_count_running(struct scheduler *self, PyObject *reqs);

/* A request comes by a prefill, or prebuilt. What was known at its address is then out of date. */
void sglang_renew_first(struct scheduler *self, PyObject *reqs, Py_ssize_t limit);

/* What a batch and its result have in common. */
uint64_t sglang_key_of(struct scheduler *self, PyObject *batch, const PyObject *result);
