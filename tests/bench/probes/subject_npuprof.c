/* A span, through the shared library and with its defaults. */
#include <stdlib.h>

#include "npuprof.h"
#include "subject.h"

static uint32_t name;

void subject_open(void)
{
    if (npuprof_open(NULL) < 0)
        abort();
    name = npuprof_intern("step");
}

void subject_repeat(long count)
{
    while (count--) {
        npuprof_span_begin(name);
        npuprof_span_end();
    }
}
