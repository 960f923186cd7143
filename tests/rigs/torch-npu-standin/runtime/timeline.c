#include "timeline.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_STREAMS = 1024,
    MAX_NAMES = 16384,
    NAME_SIZE = 256,
    MAX_TASKS = 1 << 24
};
enum {
    NS_PER_S = 1000000000
};

struct stream {
    uint32_t head, tail; /* the first task whose end is unknown, and the last task */
    int64_t free_ns;     /* the end of the task before the head */
};

/* The file is sparse. */
static struct timeline {
    uint32_t task_count, name_count, stream_count;
    uint32_t progress; /* a futex, raised when a blocked stream moves on */
    pthread_mutex_t lock;
    struct stream streams[MAX_STREAMS];
    _Alignas(1 << 16) char names[MAX_NAMES][NAME_SIZE];
    struct standin_task tasks[MAX_TASKS];
} * timeline;

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

int64_t standin_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)NS_PER_S + now.tv_nsec;
}

void standin_sleep_until(int64_t time_ns)
{
    const struct timespec until = { time_ns / NS_PER_S, time_ns % NS_PER_S };
    while (standin_now_ns() < time_ns)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static void initialize(void)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&timeline->lock, &attributes);
    timeline->task_count = timeline->name_count = 1; /* 0 stands for none */
}

static void map(void)
{
    const char *path = getenv("STANDIN_NPU_TIMELINE");
    int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)
                    : memfd_create("timeline", MFD_CLOEXEC);
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, sizeof *timeline))
        err(1, "cannot open the stand-in's timeline");
    timeline = mmap(NULL, sizeof *timeline, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (timeline == MAP_FAILED)
        err(1, "cannot map the stand-in's timeline");
    madvise(timeline, sizeof *timeline, MADV_RANDOM); /* reading ahead would stall a launch */
    if (!timeline->task_count)
        initialize();
    flock(file, LOCK_UN);
    close(file);
}

static void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map);
    if (pthread_mutex_lock(&timeline->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&timeline->lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&timeline->lock);
}

static uint32_t take(uint32_t *count, uint32_t limit, const char *what)
{
    if (*count == limit)
        errx(1, "the stand-in's timeline holds at most %u %s", limit, what);
    return (*count)++;
}

uint32_t standin_intern(const char *text)
{
    lock();
    uint32_t name = 0;
    while (name < timeline->name_count && strncmp(timeline->names[name], text, NAME_SIZE - 1) != 0)
        name++;
    if (name == timeline->name_count)
        snprintf(timeline->names[take(&timeline->name_count, MAX_NAMES, "names")], NAME_SIZE, "%s",
                 text);
    unlock();
    return name;
}

const char *standin_name(uint32_t name)
{
    return timeline->names[name];
}

uint16_t standin_add_stream(void)
{
    lock();
    uint16_t stream = (uint16_t)take(&timeline->stream_count, MAX_STREAMS, "streams");
    unlock();
    return stream;
}

static struct standin_task *head_of(const struct stream *stream)
{
    return stream->head ? &timeline->tasks[stream->head] : NULL;
}

static void start_head(const struct stream *stream)
{
    struct standin_task *task = head_of(stream);
    if (task)
        task->start_ns = later(task->launched_ns, stream->free_ns);
}

static void end_head(struct stream *stream, int64_t end_ns)
{
    struct standin_task *task = head_of(stream);
    stream->free_ns = task->end_ns = end_ns;
    stream->head = task->next;
    start_head(stream);
}

static bool end_collective(const struct standin_task *own)
{
    struct stream *arrived[MAX_STREAMS];
    uint32_t count = 0;
    int64_t end_ns = 0;
    for (uint32_t i = 0; i < timeline->stream_count; i++) {
        const struct standin_task *task = head_of(&timeline->streams[i]);
        if (task && task->kind == STANDIN_COLLECTIVE && task->group == own->group) {
            arrived[count++] = &timeline->streams[i];
            end_ns = later(end_ns, task->start_ns + task->duration_ns);
        }
    }
    if (count < own->group_size)
        return false;
    while (count)
        end_head(arrived[--count], end_ns);
    return true;
}

static bool try_to_end_head(struct stream *stream)
{
    const struct standin_task *task = head_of(stream);
    if (!task || task->kind == STANDIN_STALL)
        return false;
    if (task->kind == STANDIN_COLLECTIVE)
        return end_collective(task);
    int64_t awaited_ns = timeline->tasks[task->awaited].end_ns;
    if (task->awaited && !awaited_ns)
        return false;
    end_head(stream, later(task->start_ns + task->duration_ns, awaited_ns));
    return true;
}

/* Whoever launches the last thing that others wait for computes their times too. So no device needs
 * a thread, and none falls behind when its process is short of CPU. */
static void advance(void)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (uint32_t i = 0; i < timeline->stream_count; i++)
            while (try_to_end_head(&timeline->streams[i]))
                moved = true;
    }
    timeline->progress++;
    syscall(SYS_futex, &timeline->progress, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void join_stream(uint32_t index)
{
    const struct standin_task *task = &timeline->tasks[index];
    struct stream *stream = &timeline->streams[task->stream];
    bool is_blocked = stream->head;
    if (is_blocked)
        timeline->tasks[stream->tail].next = index;
    stream->tail = index;
    if (is_blocked)
        return;
    stream->head = index;
    start_head(stream);
    if (try_to_end_head(stream) && task->kind == STANDIN_COLLECTIVE)
        advance();
}

uint32_t standin_append(struct standin_task task, int64_t after_ns, int64_t delay_ns)
{
    lock();
    uint32_t index = take(&timeline->task_count, MAX_TASKS, "tasks");
    struct standin_task *stored = &timeline->tasks[index];
    *stored = task;
    stored->queued_ns = standin_now_ns();
    stored->launched_ns = later(stored->queued_ns, after_ns) + delay_ns;
    if (task.kind < STANDIN_SYNC)
        join_stream(index);
    unlock();
    return index;
}

struct standin_task standin_task_at(uint32_t index)
{
    lock();
    struct standin_task task = timeline->tasks[index];
    unlock();
    return task;
}

uint32_t standin_last_of(uint16_t stream)
{
    lock();
    uint32_t index = timeline->streams[stream].tail;
    unlock();
    return index;
}

static bool has_ended(const struct standin_task *task)
{
    return task->end_ns && task->end_ns <= standin_now_ns();
}

bool standin_has_ended(uint32_t index)
{
    struct standin_task task = standin_task_at(index);
    return !index || has_ended(&task);
}

void standin_await(uint32_t index)
{
    lock();
    while (index && !timeline->tasks[index].end_ns) {
        uint32_t progress = timeline->progress;
        unlock();
        syscall(SYS_futex, &timeline->progress, FUTEX_WAIT, progress, NULL, NULL, 0);
        lock();
    }
    int64_t end_ns = timeline->tasks[index].end_ns;
    unlock();
    standin_sleep_until(end_ns);
}

void standin_resume(void)
{
    lock();
    for (uint32_t i = 0; i < timeline->stream_count; i++) {
        const struct standin_task *task = head_of(&timeline->streams[i]);
        if (task && task->kind == STANDIN_STALL)
            end_head(&timeline->streams[i], later(task->start_ns, standin_now_ns()));
    }
    advance();
    unlock();
}

uint32_t standin_task_count(void)
{
    lock();
    uint32_t count = timeline->task_count;
    unlock();
    return count;
}

bool standin_next_finished(int device, uint32_t *cursor, struct standin_task *task)
{
    bool is_found = false;
    lock();
    for (; !is_found && *cursor < timeline->task_count; ++*cursor) {
        *task = timeline->tasks[*cursor];
        if (!*cursor || task->device != device || task->kind > STANDIN_COLLECTIVE)
            continue;
        if (!has_ended(task))
            break;
        is_found = true;
    }
    unlock();
    return is_found;
}
