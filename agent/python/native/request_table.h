/*
 * What each step needs of SGLang's requests, by the address of their Req. That has hundreds of
 * attributes, and reading one costs several cache misses. The table's entries lie together, in the
 * order of their coming, which is mostly that of a batch.
 */
#pragma once

#include "module.h"

struct request {
    const PyObject *address;
    PyObject *rid, *output_ids; /* the Req lives while another reference to the latter is left */
    const char *id;
    uint32_t id_size;
    uint32_t length;       /* of its output, as far as that is recorded */
    uint32_t final_length; /* which a step may run past; or NPUPROF_UNKNOWN */
    bool is_probe, is_warm_up, has_tokens, has_ended;
    char short_id[32]; /* holds the ids that SGLang makes up */
};

struct request_table {
    struct request *requests;
    uint32_t *slots; /* twice the capacity; each is 0, or one more than an index */
    uint32_t count, capacity;
    uint32_t next; /* the index after the last that was found */
};

static inline uint32_t *request_slot(const struct request_table *table, const PyObject *address)
{
    uint32_t mask = 2 * table->capacity - 1;
    uint32_t i = (uintptr_t)address * 0x9e3779b97f4a7c15u >> 32;

    while (table->slots[i & mask] && table->requests[table->slots[i & mask] - 1].address != address)
        i++;
    return &table->slots[i & mask];
}

static inline bool request_is_alive(const struct request *request)
{
    return Py_REFCNT(request->output_ids) > 1;
}

/* Before a pass that may add so many requests. No entry moves until the next call. */
bool requests_reserve(struct request_table *table, size_t count);
void requests_clear(struct request_table *table);

static inline struct request *request_find(struct request_table *table, const PyObject *address)
{
    if (!table->requests)
        return NULL;

    bool is_next = table->next < table->count && table->requests[table->next].address == address;
    uint32_t slot = is_next ? table->next + 1 : *request_slot(table, address);

    if (!slot)
        return NULL;
    table->next = slot;
    PREFETCH(&table->requests[slot + 8]);
    return &table->requests[slot - 1];
}

/* It replaces any other at that address. NULL comes with an exception. */
struct request *request_add(struct request_table *table, const PyObject *address, PyObject *rid,
                            PyObject *output_ids);
