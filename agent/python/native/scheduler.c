#include "scheduler.h"

#include <structmember.h>

static PyObject *scheduler_type;

struct scheduler *scheduler_of(PyObject *recorder)
{
    if (PyType_IsSubtype(Py_TYPE(recorder), (PyTypeObject *)scheduler_type))
        return (struct scheduler *)recorder;
    PyErr_SetString(PyExc_TypeError, "the recorder is no Scheduler");
    return NULL;
}

uint64_t scheduler_now(const struct scheduler *scheduler)
{
    return scheduler->clock ? as_integer(PyObject_CallObject(scheduler->clock, NULL))
                            : npuprof_now();
}

void scheduler_forget(struct scheduler *scheduler)
{
    scheduler->is_current = false;
    scheduler->flight_count = 0;
    requests_clear(&scheduler->requests);
}

bool scheduler_reserve(struct scheduler *scheduler, size_t count)
{
    _Static_assert(sizeof(struct npuprof_member) >= sizeof(struct npuprof_output), "a row's size");

    if (count > scheduler->row_capacity) {
        void *rows = PyMem_Realloc(scheduler->rows, 2 * count * sizeof(struct npuprof_member));

        if (!rows)
            return PyErr_NoMemory();
        scheduler->rows = rows;
        scheduler->row_capacity = 2 * count;
    }
    return !PyErr_Occurred();
}

static void remove_flight(struct scheduler *scheduler, size_t index)
{
    for (scheduler->flight_count--; index < scheduler->flight_count; index++)
        scheduler->flights[index] = scheduler->flights[index + 1];
}

void scheduler_launch(struct scheduler *scheduler, uint64_t key, size_t count)
{
    const struct npuprof_batch *batch = &scheduler->batch;

    if (scheduler->flight_count == FLIGHTS_MAX) /* the oldest must have failed */
        remove_flight(scheduler, 0);
    scheduler->flights[scheduler->flight_count++] = (struct flight){
        .key = key,
        .handle = count ? npuprof_batch_begin(batch, scheduler->rows, count) : 0,
        .has_drafts = batch->draft_tokens != NPUPROF_UNKNOWN,
    };
}

/* From the newest, for a key may be the address that a failed batch had. */
bool scheduler_begin_landing(struct scheduler *scheduler, uint64_t key)
{
    scheduler->landing = (struct flight){ 0 };
    scheduler->is_landing = true;
    if (IS_TRUE(&scheduler->base, ended)) /* the last landing failed */
        SET(&scheduler->base, ended, PyList_New(0));
    for (size_t i = scheduler->flight_count; i-- > 0;)
        if (scheduler->flights[i].key == key) {
            scheduler->landing = scheduler->flights[i];
            remove_flight(scheduler, i);
            return true;
        }
    return false;
}

uint32_t scheduler_record_outputs(const struct scheduler *scheduler, size_t count, uint64_t time_ns)
{
    const struct npuprof_output *outputs = scheduler->rows;
    uint32_t extra_tokens = 0;

    for (size_t i = 0; i < count; i++)
        extra_tokens += outputs[i].tokens - 1;
    if (count > 0)
        npuprof_tokens_record(time_ns, outputs, count);
    return extra_tokens;
}

static void finish_ended(struct scheduler *scheduler, uint64_t time_ns)
{
    OWNED ended = GET(&scheduler->base, ended);
    Py_ssize_t count = ended ? PyList_Size(ended) : 0;
    OWNED time = count > 0 ? PyLong_FromUnsignedLongLong(time_ns) : NULL;

    if (!time)
        return;
    SET(&scheduler->base, ended, PyList_New(0));
    for (Py_ssize_t i = 0; i < count; i++)
        RUN(&scheduler->base, finish, PyList_GetItem(ended, i), time);
}

void scheduler_end_landing(struct scheduler *scheduler, uint64_t time_ns, uint32_t accepted_tokens)
{
    const struct flight *flight = &scheduler->landing;

    npuprof_batch_end(flight->handle, time_ns,
                      flight->has_drafts ? accepted_tokens : NPUPROF_UNKNOWN);
    finish_ended(scheduler, time_ns);
}

static void scheduler_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    scheduler_forget((struct scheduler *)self);
    Py_XDECREF(((struct scheduler *)self)->clock);
    PyMem_Free(((struct scheduler *)self)->rows);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

int scheduler_add_to(PyObject *module)
{
    static PyMemberDef members[] = {
        { "is_landing", T_BOOL, offsetof(struct scheduler, is_landing), READONLY },
        { "clock", T_OBJECT, offsetof(struct scheduler, clock) },
        {},
    };
    static PyType_Slot slots[] = { { Py_tp_dealloc, scheduler_free },
                                   { Py_tp_members, members },
                                   {} };
    static PyType_Spec spec = { "npuprof._agent.Scheduler", sizeof(struct scheduler), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots };

    scheduler_type = PyType_FromSpec(&spec);
    return scheduler_type ? PyObject_SetAttrString(module, "Scheduler", scheduler_type) : -1;
}
