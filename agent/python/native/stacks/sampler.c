/*
 * Time is cut into equal periods, and each gets one sample at a random moment. So samples keep step
 * with no periodic work, and yet are spread more evenly than independent ones.
 */
#include "sampler.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "agent/lib/proxy.h"
#include "proto/clock.h"
#include "proto/hash.h"
#include "reader.h"
#include "thread_state.h"
#include "threads.h"

/* A wake-up takes this long at times. The sample is then dated at the end of its period. */
#define SLACK_NS (200 * NS_PER_US)
/* A late sample also stands for the periods that were slept through, up to this. */
#define LATENESS_MAX_NS (200 * NS_PER_MS)

/* What the sampler keeps about the thread in one slot. */
struct target {
    struct state_probe probe;
    struct trail trail;
};

/* Exists only while there is something to sample. */
struct sampler {
    struct reader *reader;
    struct target targets[SAMPLED_THREADS_MAX];
    struct stack stack;
};

static struct {
    const struct cpython *python;
    struct sampler *sampler;
    bool has_complained;
    uint32_t hz, serial;
    int64_t period_start_ns, due_ns;
    uint64_t random;
} self;

static double chance(void)
{
    return (double)(hash_mix(0, self.random += 0x9e3779b97f4a7c15u) >> 11) / (UINT64_C(1) << 53);
}

static void close_sampler(void)
{
    struct sampler *sampler = self.sampler;

    if (!sampler)
        return;
    self.sampler = NULL;
    for (size_t i = 0; i < SAMPLED_THREADS_MAX; i++)
        state_probe_close(&sampler->targets[i].probe);
    reader_free(sampler->reader);
    free(sampler);
}

static void complain(int cause)
{
    char message[160];

    snprintf(message, sizeof(message), "stacks cannot be sampled (%s): check the limit on files",
             strerror(cause));
    if (cause || self.has_complained)
        npuprof_describe("warning.stacks", cause ? message : NULL);
    self.has_complained = cause;
}

static bool open_sampler(void)
{
    if (self.sampler && reader_is_sound(self.sampler->reader))
        return true;
    close_sampler();

    struct sampler *sampler = calloc(1, sizeof(*sampler));
    if (sampler && (sampler->reader = reader_new(self.python, proxy_intern_frame_name)))
        self.sampler = sampler;
    complain(self.sampler ? 0 : errno);
    if (!self.sampler)
        free(sampler);
    return self.sampler;
}

/* With all but its times. NULL if there is no such thread, or it runs no Python now. */
static struct record_stack *sample_thread(size_t slot)
{
    struct target *target = &self.sampler->targets[slot];
    struct stack *stack = &self.sampler->stack;
    struct thread_identity thread = sampled_thread_identify(&sampled_threads[slot]);

    if (target->probe.tid != thread.tid) {
        state_probe_close(&target->probe);
        target->probe = (struct state_probe){ thread.tid, thread.clock };
        target->trail.count = 0;
    }
    if (!thread.state)
        return NULL;

    stack->record = (struct record_stack){
        .state = state_probe_read(&target->probe, self.python->gil, chance()),
    };
    stack->record.span = sampled_thread_span(&sampled_threads[slot]);

    bool is_torn = !reader_read(self.sampler->reader, thread.state, &target->trail, stack);
    size_t size = sizeof(stack->record) + stack->depth * sizeof(*stack->frames);
    stack->record.header = record_header(RECORD_STACK, size, thread.tid);
    memcpy(stack->record.thread_name, thread.name, sizeof(thread.name));

    bool has_ended = sampled_thread_identify(&sampled_threads[slot]).tid != thread.tid;
    return !has_ended && (is_torn || stack->depth) ? &stack->record : NULL;
}

static void sample_all(int64_t now_ns, int64_t period_ns)
{
    int64_t passed = MAX(now_ns - SLACK_NS - self.period_start_ns, 0) / period_ns;
    int64_t missed = passed * period_ns > LATENESS_MAX_NS ? passed : 0;
    int64_t start_ns = self.period_start_ns + missed * period_ns;

    self.period_start_ns += (passed + 1) * period_ns;
    if (!open_sampler())
        return;
    for (size_t slot = 0; slot < SAMPLED_THREADS_MAX; slot++) {
        struct record_stack *record = sample_thread(slot);

        if (!record)
            continue;

        int64_t offset_ns = monotonic_ns() - start_ns;
        record->start = start_ns;
        record->duration_ns = self.period_start_ns - start_ns;
        record->offset_ns = MIN(offset_ns, record->duration_ns - 1);
        record->serial = self.serial++;
        record->missed = MIN(missed, UINT32_MAX);
        record->hz = self.hz;
        proxy_record_aside(&record->header);
    }
}

static int64_t run(uint32_t hz)
{
    if (!hz) {
        self.hz = 0;
        close_sampler();
        return 0;
    }

    int64_t now_ns = monotonic_ns(), period_ns = NS_PER_S / hz;
    if (hz != self.hz) {
        self.hz = hz;
        self.period_start_ns = now_ns;
        self.random ^= now_ns;
    } else if (now_ns >= self.due_ns) {
        sample_all(now_ns, period_ns);
    } else {
        return self.due_ns;
    }
    return self.due_ns = self.period_start_ns + (int64_t)(chance() * (double)period_ns);
}

_Static_assert(SAMPLED_THREADS_MAX *RECORD_STACK_SIZE_MAX <= CONTROL_TEXT_MAX, "a report fits");

static size_t report(char *out)
{
    size_t size = 0;

    if (!open_sampler())
        return 0;
    for (size_t slot = 0; slot < SAMPLED_THREADS_MAX; slot++) {
        const struct record *record = (const void *)sample_thread(slot);

        if (!record)
            continue;
        memcpy(out + size, record, record_size(record));
        size += record_size(record);
    }
    if (!self.hz)
        close_sampler();
    return size;
}

static void start_afresh_in_child(void)
{
    run(0);
}

void sampler_enable(const struct cpython *python)
{
    static const struct stack_sampler sampler = { run, report };

    self.python = python;
    if (pthread_atfork(NULL, NULL, start_afresh_in_child) == 0)
        proxy_sample_stacks(&sampler);
}
