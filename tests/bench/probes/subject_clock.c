/* The unit that spans are measured in: one reading of the monotonic clock. */
#include "proto/clock.h"
#include "subject.h"

void subject_open(void)
{
}

void subject_repeat(long count)
{
    while (count--)
        monotonic_ns();
}
