#include "kernels.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>

#include "mspti.h"
#include "producer.h"
#include "proxy.h"

#define FLUSH_INTERVAL_MS 20
#define STOP_PATIENCE_NS                                                    \
    (300 * NS_PER_MS) /* for room in the ring; within the daemon's own wait \
                       */
#define EXIT_PATIENCE_MS 2000
#define CLOCK_STEP_MIN_NS NS_PER_MS
#define CLOCK_ERROR_MAX_NS (10 * NS_PER_MS) /* of the library's times */
#define CLOCK_READINGS 8
#define NAME_SLOTS 4096
/* A record, the padding that may come before it, and the thread's introduction. */
#define ROOM_NEEDED (3 * sizeof(struct record_collective))

static struct control {
    pthread_mutex_t lock;
    _Atomic uint32_t wish; /* counts the changes, so it is odd while kernels are wanted */
    uint32_t settled;      /* the wish that was last carried out */
    _Atomic bool has_thread;
    bool is_recording;
    char problem[CONTROL_PROBLEM_MAX];
    bool (*on_settled)(void);
} control; /* all zeroes, the mutex too */

/* The thread's own, for one window. */
static struct copier {
    uint32_t wish;
    struct producer *producer;
    int64_t deadline_ns; /* 0 until the wish has changed */
    int64_t began_ns, now_ns, wall_lead_ns, latest_wall_lead_ns;
    bool has_records;
    struct {
        const char *text;
        uint32_t number;
    } names[NAME_SLOTS];
} copier;

/* The library keeps one copy of each text, so its address stands for it. */
static uint32_t name_of(const char *text)
{
    __auto_type slot = &copier.names[(uintptr_t)text / 16 % NAME_SLOTS];

    if (slot->text != text) {
        slot->text = text;
        slot->number = npuprof_intern(text);
    }
    return slot->number;
}

/* A delay between the two readings only lowers their difference. */
static void read_clocks(void)
{
    copier.latest_wall_lead_ns = INT64_MIN;
    for (int i = 0; i < CLOCK_READINGS; i++) {
        int64_t wall_ns = clock_ns(CLOCK_REALTIME);

        copier.now_ns = monotonic_ns();
        copier.latest_wall_lead_ns = MAX(copier.latest_wall_lead_ns, wall_ns - copier.now_ns);
    }
}

static int64_t age(uint64_t wall_ns, int64_t wall_lead_ns)
{
    return llabs((int64_t)(wall_ns - (uint64_t)wall_lead_ns - (uint64_t)copier.now_ns) | 1);
}

/* When the wall clock is set, the library follows up to 7 s later. Its records show when it has. */
static void follow_wall_clock(uint64_t end_ns)
{
    if (llabs(copier.latest_wall_lead_ns - copier.wall_lead_ns) > CLOCK_STEP_MIN_NS &&
        age(end_ns, copier.latest_wall_lead_ns) < age(end_ns, copier.wall_lead_ns))
        copier.wall_lead_ns = copier.latest_wall_lead_ns;
}

/* This is not the model's thread, so it can wait. Meanwhile the library's buffers fill. */
static void wait_for_room(void)
{
    const struct producer *producer = copier.producer;

    while (producer->head - atomic_load(&producer->ring->tail) > producer->mask - ROOM_NEEDED) {
        if (control.wish != copier.wish) {
            copier.deadline_ns = copier.deadline_ns ?: monotonic_ns() + STOP_PATIENCE_NS;
            if (monotonic_ns() > copier.deadline_ns)
                return;
        }
        poll(NULL, 0, 1);
    }
}

/*
 * The library keeps the start of a graph's kernel that was running at a stop, and gives it to that
 * kernel's first run in the next window.
 */
static bool move_to_our_clock(struct record_kernel *record)
{
    if (!record->start || record->end < record->start)
        return false;
    follow_wall_clock(record->end);
    record->start -= (uint64_t)copier.wall_lead_ns;
    record->end -= (uint64_t)copier.wall_lead_ns;
    return (int64_t)record->start >= copier.began_ns - CLOCK_ERROR_MAX_NS;
}

static void put(struct record_kernel *record)
{
    struct producer *producer = copier.producer;
    uint32_t size = record_size(&record->header);

    if (!move_to_our_clock(record)) {
        producer_drop(producer, AGENT_DROP_INVALID);
        return;
    }
    if (size > producer->limit - producer->head)
        wait_for_room();

    void *room = producer_reserve(producer, size);
    if (!room)
        return;
    memcpy(room, record, size);
    producer_publish(producer, size);
}

static void put_kernel(const struct mspti_kernel *kernel)
{
    put(&(struct record_kernel){
        record_header(RECORD_KERNEL, sizeof(struct record_kernel), name_of(kernel->name)),
        kernel->start, kernel->end, name_of(kernel->type), kernel->device, kernel->stream });
}

static void put_collective(const struct mspti_communication *call)
{
    struct record_collective record = {
        { record_header(RECORD_COLLECTIVE, sizeof(record), name_of(call->name)), call->start,
          call->end, 0, call->device, call->stream },
        call->count,
        call->data_type,
        name_of(call->group),
    };

    put(&record.kernel);
}

enum milestone {
    STARTED,
    FIRST_KERNEL,
    FIRST_COLLECTIVE,
    MILESTONE_COUNT
};

/*
 * At exit, ours must run before the destructors of what we call, and so be registered after them.
 * The library makes its parsers and its table of record sizes only as it first needs them.
 */
static void finish_at_exit(enum milestone milestone)
{
    static bool is_registered[MILESTONE_COUNT];

    is_registered[milestone] = is_registered[milestone] || atexit(kernels_finish) == 0;
}

static void take_record(const union mspti_record *record)
{
    copier.has_records = true;
    finish_at_exit(record->kernel.kind == MSPTI_KERNEL ? FIRST_KERNEL : FIRST_COLLECTIVE);
    if (record->kernel.kind == MSPTI_KERNEL)
        put_kernel(&record->kernel);
    else if (record->kernel.kind == MSPTI_COMMUNICATION)
        put_collective(&record->communication);
}

static bool copy_buffer(void)
{
    read_clocks();

    bool has_read = mspti_read(take_record);
    shared.arena->dropped[AGENT_DROP_RING_FULL] += mspti_take_drops();
    return has_read;
}

static void settle(uint32_t wish, bool is_recording, const char *problem)
{
    pthread_mutex_lock(&control.lock);
    control.settled = wish;
    control.is_recording = is_recording;
    snprintf(control.problem, sizeof(control.problem), "%s", problem);
    pthread_mutex_unlock(&control.lock);
    control.on_settled();
}

/* The library starts without complaint where it cannot work, so only this shows it. */
static const char *explain_silence(void)
{
#define SILENCE                                                                                 \
    "MSPTI reported no kernel. If the model ran meanwhile, the chip lacks MSPTI, or msprof or " \
    "the torch_npu profiler had the device"
    return mspti_is_preloaded() ? SILENCE
                                : SILENCE ", or this CANN needs the engine started with "
                                          "LD_PRELOAD=$ASCEND_HOME_PATH/lib64/libmspti.so";
}

static void record_window(uint32_t wish)
{
    char problem[CONTROL_PROBLEM_MAX] = "the process has no ring to spare for them";

    memset(&copier, 0, sizeof(copier));
    copier.wish = wish;
    copier.producer = producer_get(false); /* it stays ours when the gate has closed */
    read_clocks();
    copier.began_ns = copier.now_ns;
    copier.wall_lead_ns = copier.latest_wall_lead_ns;

    bool has_started = copier.producer && mspti_start(problem);
    if (has_started)
        finish_at_exit(STARTED);
    settle(wish, has_started, problem);
    if (!has_started)
        return;
    while (control.wish == wish)
        if (!copy_buffer()) {
            poll(NULL, 0, FLUSH_INTERVAL_MS);
            mspti_flush();
        }
    mspti_stop();
    while (copy_buffer())
        continue;
    settle(wish + 1, false, copier.has_records ? "" : explain_silence());
    mspti_release();
}

static void *obey_wishes(void *unused)
{
    pthread_setname_np(pthread_self(), "npuprof-kernels");
    for (;;) {
        pthread_mutex_lock(&control.lock);
        uint32_t wish = control.wish;
        bool has_work = wish != control.settled;
        control.has_thread = has_work;
        pthread_mutex_unlock(&control.lock);

        if (!has_work)
            return unused;
        if (wish % 2)
            record_window(wish);
        else
            settle(wish, false, "");
    }
}

/* With the lock held. */
static void carry_out(void)
{
    pthread_t thread;

    if (control.wish % 2 && proxy_start_thread(&thread, obey_wishes) == 0) {
        control.has_thread = true;
        pthread_detach(thread);
        return;
    }
    control.settled = control.wish;
    snprintf(control.problem, sizeof(control.problem), "%s",
             control.wish % 2 ? "the process cannot start a thread for them" : "");
}

bool kernels_wish(bool is_wanted, bool (*on_settled)(void))
{
    pthread_mutex_lock(&control.lock);
    bool is_change = control.wish % 2 != is_wanted;
    control.wish += is_change;
    control.on_settled = control.on_settled ?: on_settled;
    if (is_change && !control.has_thread)
        carry_out();
    pthread_mutex_unlock(&control.lock);
    return is_change;
}

bool kernels_report(struct control_acknowledgement *ret)
{
    pthread_mutex_lock(&control.lock);
    bool is_settled = control.settled == control.wish;
    if (is_settled) {
        ret->records_kernels = control.is_recording;
        memcpy(ret->kernel_problem, control.problem, sizeof(control.problem));
    }
    pthread_mutex_unlock(&control.lock);
    return is_settled;
}

void kernels_finish(void)
{
    kernels_wish(false, NULL);
    for (int waited_ms = 0; control.has_thread && waited_ms < EXIT_PATIENCE_MS; waited_ms++)
        poll(NULL, 0, 1);
}

void kernels_forget(void)
{
    memset(&control, 0, sizeof(control));
    mspti_forget();
}
