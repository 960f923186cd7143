#include "session/record/spans.h"

#include "base/text.h"
#include "session/record/rank_steps.h"

#define RINGLESS_THREADS_MAX 16384

struct source_thread *spans_thread(struct source *source, uint32_t ring)
{
    while (source->threads.count <= ring)
        if (!vector_push(&source->threads, (struct source_thread){ 0 }))
            return NULL;
    return &source->threads.items[ring];
}

static size_t place_of_thread(const struct source *source, uint32_t tid)
{
    size_t low = 0, high = source->ringless_threads.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (source->ringless_threads.items[middle].tid < tid)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct source_thread *spans_thread_by_id(struct source *source, uint32_t tid)
{
    __auto_type threads = &source->ringless_threads;
    size_t place = place_of_thread(source, tid);

    if (place < threads->count && threads->items[place].tid == tid)
        return &threads->items[place];
    if (tid && threads->count >= RINGLESS_THREADS_MAX)
        return spans_thread_by_id(source, 0);
    if (!vector_reserve(threads, 1))
        return NULL;

    struct source_thread *thread = &threads->items[place];
    memmove(thread + 1, thread, (threads->count++ - place) * sizeof(*thread));
    *thread = (struct source_thread){ .tid = tid };
    return thread;
}

void spans_set_thread(struct source_thread *thread, uint32_t tid, const char *name)
{
    if (thread->tid != tid)
        *thread = (struct source_thread){ .tid = tid };
    if (name)
        text_copy_to(thread->name, sizeof(thread->name), name,
                     strnlen(name, sizeof(thread->name) - 1));
}

static void store_thread(struct spans *spans, struct source *source, struct source_thread *thread)
{
    thread->row = ++spans->thread_rows;
    writer_put(spans->writer, "INSERT INTO threads VALUES (?, ?, ?, nullif(?, ''))",
               INTEGER(thread->row), INTEGER(source->row), INTEGER(thread->tid),
               TEXT(thread->name));
    if (thread->tid && json_object_get(source->facts, "container.pid") &&
        !vector_push(&source->inner_threads, *thread))
        writer_fail_for_memory(spans->writer);
}

static void store_name(struct spans *spans, struct source_name *name)
{
    spans->name_rows = spans->name_rows ?: json_object();
    name->row = json_integer_value(json_object_get(spans->name_rows, name->text));
    if (name->row)
        return;
    name->row = (int64_t)json_object_size(spans->name_rows) + 1;
    if (json_object_set_new(spans->name_rows, name->text, json_integer(name->row)) < 0)
        writer_fail_for_memory(spans->writer);
    writer_put(spans->writer, "INSERT INTO names VALUES (?, ?)", INTEGER(name->row),
               TEXT(name->text));
}

/* A thread's stacks come by way of another, and its spans by its own ring. It has one row. */
static int64_t row_of_twin(struct source *source, const struct source_thread *thread)
{
    size_t place = place_of_thread(source, thread->tid);
    const struct source_thread *ringless =
        place < source->ringless_threads.count ? &source->ringless_threads.items[place] : NULL;

    if (!thread->tid || !ringless || ringless->tid != thread->tid)
        return 0;
    if (ringless != thread)
        return ringless->row;
    VECTOR_FOREACH (other, &source->threads)
        if (other->tid == thread->tid && other->row)
            return other->row;
    return 0;
}

int64_t spans_thread_row(struct spans *spans, struct source *source, struct source_thread *thread)
{
    thread->row = thread->row ?: row_of_twin(source, thread);
    if (!thread->row)
        store_thread(spans, source, thread);
    return thread->row;
}

int64_t spans_name_row(struct spans *spans, struct source_name *name)
{
    if (!name->row)
        store_name(spans, name);
    return name->row;
}

static void store_references(struct spans *spans, struct source *source,
                             struct source_thread *thread, struct source_name *name)
{
    spans_thread_row(spans, source, thread);
    spans_name_row(spans, name);
}

void spans_add(struct spans *spans, struct source *source, struct source_thread *thread,
               struct source_name *name, int64_t start_ns, int64_t end_ns, const char *attributes)
{
    store_references(spans, source, thread, name);
    rank_steps_add_span(spans->writer, source, name->text, start_ns, end_ns);
    writer_add_span(spans->writer, &(struct span){ thread->row, name->row, start_ns,
                                                   end_ns - start_ns, attributes });
}

void spans_add_open(struct spans *spans, struct source *source, struct source_thread *thread,
                    struct source_name *name, int64_t start_ns)
{
    store_references(spans, source, thread, name);
    rank_steps_add_span(spans->writer, source, name->text, start_ns, UNKNOWN);
    writer_put(spans->writer, "INSERT INTO open_spans VALUES (?, ?, ?)", INTEGER(thread->row),
               INTEGER(name->row), INTEGER(start_ns));
}

void spans_clear(struct spans *spans)
{
    json_decref(TAKE(spans->name_rows));
}
