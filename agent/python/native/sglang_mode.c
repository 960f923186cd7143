#include "sglang_mode.h"

#include "field.h"

#define MEMBERS_MAX 16

static enum forward_mode ask(PyObject *member)
{
    enum forward_mode mode = is_true(CALL(member, is_prebuilt)) ? MODE_PREBUILT
                             : is_true(CALL(member, is_idle))   ? MODE_IDLE
                             : is_true(CALL(member, is_extend)) ? MODE_EXTEND
                                                                : MODE_DECODE;

    return PyErr_Occurred() ? MODE_NONE : mode;
}

/* ForwardMode is an enum whose tests are Python, so each of its members is asked once. */
enum forward_mode mode_of_batch(PyObject *batch)
{
    static PyObject *members[MEMBERS_MAX];
    static enum forward_mode modes[MEMBERS_MAX];
    OWNED member = GET(batch, forward_mode);
    size_t i = 0;

    for (; i < MEMBERS_MAX && members[i]; i++)
        if (members[i] == member)
            return modes[i];

    enum forward_mode mode = ask(member);
    if (mode != MODE_NONE && i < MEMBERS_MAX && !members[i]) {
        members[i] = new_reference(member);
        modes[i] = mode;
    }
    return mode;
}
