#include "collect/history/entries.h"

#include "base/json.h"
#include "base/moment.h"
#include "base/text.h"

#define BYTES_MAX (4 << 20)

void entry_queue_clear(struct entry_queue *queue)
{
    VECTOR_FOREACH (entry, &queue->all)
        free(entry->body);
    vector_clear(&queue->all);
    *queue = (struct entry_queue){ 0 };
}

/* NULL if there is no room. */
static struct history_entry *add(struct entry_queue *queue, enum entry_kind kind, int64_t unix_ms,
                                 const char *instance)
{
    struct history_entry entry = { kind, unix_ms };

    text_copy_to(entry.instance, sizeof(entry.instance), instance, strlen(instance));
    if (queue->bytes >= BYTES_MAX || !vector_push(&queue->all, entry))
        return NULL;
    queue->bytes += sizeof(entry);
    return &queue->all.items[queue->all.count - 1];
}

static void fill(struct entry_queue *queue, struct history_entry *entry, const void *body,
                 size_t size)
{
    void *copy = entry && size ? realloc(entry->body, size) : NULL;

    if (!copy) {
        queue->lost++;
        return;
    }
    queue->bytes += size - entry->size;
    entry->body = memcpy(copy, body, size);
    entry->size = size;
}

/* Only among the last minutes' entries. Two for one minute are merely larger. */
static struct history_entry *find_rollup(struct entry_queue *queue, int64_t unix_ms,
                                         const char *instance)
{
    for (size_t back = 1; back <= queue->all.count && back <= 4 * MODELS_MAX; back++) {
        struct history_entry *entry = &queue->all.items[queue->all.count - back];

        if (entry->kind == ENTRY_ROLLUP && entry->unix_ms == unix_ms &&
            text_equal(entry->instance, instance))
            return entry;
    }
    return NULL;
}

void entry_queue_add_rollup(struct entry_queue *queue, int64_t unix_ms, const char *instance,
                            struct rollup *rollup)
{
    int64_t minute_ms = round_down(unix_ms, 1000 * MINUTE_S);
    struct history_entry *entry = find_rollup(queue, minute_ms, instance);
    AUTO_VECTOR rollup_bytes bytes = { 0 };

    if (entry)
        rollup_merge_encoded(rollup, entry->body, entry->size, 0);
    if (!rollup_encode(rollup, &bytes))
        queue->lost++;
    else if (bytes.count)
        fill(queue, entry ?: add(queue, ENTRY_ROLLUP, minute_ms, instance), bytes.items,
             bytes.count);
    rollup_clear(rollup);
}

void entry_queue_add_json(struct entry_queue *queue, enum entry_kind kind, int64_t unix_ms,
                          const char *instance, json_t *body)
{
    AUTO_FREE char *text = json_dumps(body, JSON_COMPACT | JSON_PRECISION);

    json_decref(body);
    fill(queue, text ? add(queue, kind, unix_ms, instance) : NULL, text, text ? strlen(text) : 0);
    queue->has_news = true;
}
