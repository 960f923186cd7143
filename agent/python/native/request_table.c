#include "request_table.h"

#define CAPACITY_MIN 64u

static void release(const struct request *request)
{
    Py_DECREF(request->rid);
    Py_DECREF(request->output_ids);
}

static struct request *put(struct request_table *table, const struct request *given)
{
    uint32_t *slot = request_slot(table, given->address);
    struct request *request = &table->requests[(*slot = *slot ?: ++table->count) - 1];

    *request = *given; // NOLINT(clang-analyzer-core.NullDereference): room was reserved
    if (given->id == given->short_id)
        request->id = request->short_id;
    return request;
}

/* Lets go of the requests that are gone. At least as many come before it is due again. */
static bool rebuild(struct request_table *table, size_t room)
{
    struct request_table old = *table, new = { .capacity = CAPACITY_MIN };
    size_t alive = 0;

    for (uint32_t i = 0; i < old.count; i++)
        alive += request_is_alive(&old.requests[i]);
    while (new.capacity < 2 * alive + room)
        new.capacity *= 2;
    new.requests = PyMem_Malloc(new.capacity *(sizeof(*new.requests) + 2 * sizeof(*new.slots)));
    if (!new.requests) {
        PyErr_NoMemory();
        return false;
    }
    new.slots = memset(new.requests + new.capacity, 0, sizeof(*new.slots) * 2 * new.capacity);
    *table = new;
    for (uint32_t i = 0; i < old.count; i++)
        if (request_is_alive(&old.requests[i]) && table->count < alive)
            put(table, &old.requests[i]);
        else
            release(&old.requests[i]);
    PyMem_Free(old.requests);
    return true;
}

bool requests_reserve(struct request_table *table, size_t count)
{
    return !PyErr_Occurred() &&
           ((table->requests && table->count + count < table->capacity) || rebuild(table, count));
}

void requests_clear(struct request_table *table)
{
    struct request_table old = *table;

    *table = (struct request_table){ 0 };
    for (uint32_t i = 0; i < old.count; i++)
        release(&old.requests[i]);
    PyMem_Free(old.requests);
}

struct request *request_add(struct request_table *table, const PyObject *address, PyObject *rid,
                            PyObject *output_ids)
{
    struct request fresh = { address, rid, output_ids, .final_length = NPUPROF_UNKNOWN };
    const struct request *known = request_find(table, address);

    if (PyErr_Occurred() || !to_id(rid, &fresh.id, &fresh.id_size))
        return NULL;
    if (fresh.id_size <= sizeof(fresh.short_id))
        fresh.id = memcpy(fresh.short_id, fresh.id, fresh.id_size);
    Py_INCREF(rid);
    Py_INCREF(output_ids);
    if (known)
        release(known);
    return put(table, &fresh);
}
