#include "session/record/stacks.h"

#include "base/text.h"

/* Of nodes, and of kinds. An hour of vLLM has some tens of thousands. */
#define ROWS_MAX (1 << 20)
#define LOGS_MAX 65536
#define LOG_ENTRIES_MAX 128
#define PERIOD_PARTS 1000
#define GAP_BELIEVABLE (1u << 28)

const char *const record_state_names[THREAD_STATE_COUNT] = {
    [THREAD_RUNNING] = "running",
    [THREAD_AWAITING_GIL] = "gil",
    [THREAD_RUNNABLE] = "runnable",
    [THREAD_BLOCKED] = "blocked",
};

struct stack_receipt {
    int64_t process, hz, stored, torn, missed, dropped;
    uint32_t next_serial;
    bool is_dirty;
    /* Its latest stack. The next mostly begins with the same frames, which spares their lookups. */
    VECTOR(struct known_frame {
        struct record_frame frame;
        int64_t node;
    }) latest;
};

/* A row of stack_log in the making. */
struct stack_log {
    int64_t thread, start_ns, period_ns;
    VECTOR(int64_t) entries;
};

const struct record_frame *stack_frames(const struct record *record, size_t *ret_depth)
{
    const struct record_stack *sample = (const void *)record;

    if (record_kind(record) != RECORD_STACK || record_size(record) > RECORD_STACK_SIZE_MAX ||
        sample->state >= THREAD_STATE_COUNT || sample->gil_hold > GIL_HELD)
        return NULL;
    *ret_depth = (record_size(record) - sizeof(*sample)) / sizeof(struct record_frame);
    return (const void *)(sample + 1);
}

void stacks_init(struct stacks *stacks, struct spans *spans, bool is_wanted)
{
    *stacks = (struct stacks){
        .spans = spans,
        .is_unwanted = !is_wanted,
        .frames = DICTIONARY_OF(int64_t),
        .nodes = DICTIONARY_OF(int64_t),
        .kinds = DICTIONARY_OF(int64_t),
        .receipts = DICTIONARY_OF(struct stack_receipt),
        .logs = DICTIONARY_OF(struct stack_log),
    };
}

void stacks_clear(struct stacks *stacks)
{
    for (size_t i = 0; i < stacks->receipts.entries.count; i++)
        free(((struct stack_receipt *)dictionary_item(&stacks->receipts, i))->latest.items);
    for (size_t i = 0; i < stacks->logs.entries.count; i++)
        free(((struct stack_log *)dictionary_item(&stacks->logs, i))->entries.items);
    dictionary_clear(&stacks->frames);
    dictionary_clear(&stacks->nodes);
    dictionary_clear(&stacks->kinds);
    dictionary_clear(&stacks->receipts);
    dictionary_clear(&stacks->logs);
}

/* True if the item is new, and has now got the next id. */
static bool take_id(const struct dictionary *dictionary, int64_t *id)
{
    if (!id || *id)
        return false;
    *id = (int64_t)dictionary->entries.count;
    return true;
}

/* These three give a row's id, or 0 without memory. */

static int64_t find_frame(struct stacks *stacks, const struct source *source,
                          struct record_frame frame)
{
    const char *function = source_frame_name(source, frame.function);
    const char *file = source_frame_name(source, frame.file);
    int64_t *id = dictionary_get(&stacks->frames, { function, strlen(function) },
                                 { file, strlen(file) }, KEY_OF(frame.line));

    if (take_id(&stacks->frames, id))
        writer_put(stacks->spans->writer, "INSERT INTO frames VALUES (?, ?, ?, nullif(?, 0))",
                   INTEGER(*id), TEXT(function), TEXT(file), INTEGER(frame.line));
    return id ? *id : 0;
}

static int64_t find_node(struct stacks *stacks, int64_t parent, int64_t frame)
{
    int64_t *id = frame ? dictionary_get(&stacks->nodes, KEY_OF(parent), KEY_OF(frame)) : NULL;

    if (take_id(&stacks->nodes, id))
        writer_put(stacks->spans->writer, "INSERT INTO stack_nodes VALUES (?, nullif(?, 0), ?)",
                   INTEGER(*id), INTEGER(parent), INTEGER(frame));
    return id ? *id : 0;
}

static int64_t find_kind(struct stacks *stacks, struct source *source,
                         const struct record_stack *sample, int64_t node)
{
    int64_t span = sample->span < source->names.count
                       ? spans_name_row(stacks->spans, &source->names.items[sample->span])
                       : UNKNOWN;
    int64_t *id = dictionary_get(&stacks->kinds, KEY_OF(node), KEY_OF(span), KEY_OF(sample->state),
                                 KEY_OF(sample->gil_hold));

    if (take_id(&stacks->kinds, id))
        writer_put(
            stacks->spans->writer, "INSERT INTO stack_kinds VALUES (?, ?, ?, ?, ?)", INTEGER(*id),
            INTEGER(node), TEXT(record_state_names[sample->state]), INTEGER(span),
            INTEGER(sample->gil_hold == GIL_UNKNOWN ? UNKNOWN : sample->gil_hold == GIL_HELD));
    return id ? *id : 0;
}

/* The innermost node, or 0 without memory. */
static int64_t find_stack(struct stacks *stacks, const struct source *source,
                          struct stack_receipt *receipt, const struct record_frame *frames,
                          size_t depth)
{
    __auto_type latest = &receipt->latest;
    int64_t node = 0;

    for (size_t i = 0; i < depth; i++) {
        if (i < latest->count &&
            memcmp(&latest->items[i].frame, &frames[i], sizeof(*frames)) == 0) {
            node = latest->items[i].node;
            continue;
        }
        latest->count = i;
        node = find_node(stacks, node, find_frame(stacks, source, frames[i]));
        if (!node || !vector_push(latest, (struct known_frame){ frames[i], node }))
            return 0;
    }
    return node;
}

static void flush_log(struct writer *writer, struct stack_log *log)
{
    char text[LOG_ENTRIES_MAX * 12 + 2], *end = text;

    if (!log->entries.count)
        return;
    VECTOR_FOREACH (entry, &log->entries)
        end += sprintf(end, "%c%jd", end == text ? '[' : ',', (intmax_t)*entry);
    memcpy(end, "]", 2);
    writer_put(writer, "INSERT INTO stack_log VALUES (?, ?, ?, ?)", INTEGER(log->thread),
               INTEGER(log->start_ns), INTEGER(log->period_ns), TEXT(text));
    log->entries.count = 0;
}

static bool append(struct stacks *stacks, struct source *source, const struct record_stack *sample,
                   int64_t start_ns, int64_t kind)
{
    struct source_thread *thread = spans_thread_by_id(source, sample->header.argument);
    int64_t period_ns = sample->duration_ns;

    if (!thread || !kind)
        return false;
    spans_set_thread(thread, thread->tid, sample->thread_name);

    int64_t row = spans_thread_row(stacks->spans, source, thread);
    struct stack_log *log = dictionary_get(&stacks->logs, KEY_OF(row));
    if (!log)
        return false;
    if (log->entries.count == LOG_ENTRIES_MAX || period_ns != log->period_ns ||
        start_ns != log->start_ns + (int64_t)log->entries.count * period_ns)
        flush_log(stacks->spans->writer, log);
    if (!log->entries.count)
        *log = (struct stack_log){ row, start_ns, period_ns, log->entries };
    return vector_push(&log->entries,
                       kind * PERIOD_PARTS + (int64_t)sample->offset_ns * PERIOD_PARTS / period_ns);
}

static bool has_room(struct stacks *stacks)
{
    if (stacks->nodes.entries.count < ROWS_MAX && stacks->kinds.entries.count < ROWS_MAX &&
        stacks->logs.entries.count < LOGS_MAX)
        return true;
    writer_warn(stacks->spans->writer, "too_many_stacks",
                "later stack samples are left out: a session takes %d different stacks, of %d "
                "threads",
                ROWS_MAX, LOGS_MAX);
    return false;
}

static struct stack_receipt *find_receipt(struct stacks *stacks, const struct source *source)
{
    struct stack_receipt *receipt = dictionary_get(&stacks->receipts, KEY_OF(source->row));

    if (!receipt)
        writer_fail_for_memory(stacks->spans->writer);
    return stacks->is_unwanted ? NULL : receipt;
}

void stacks_follow(struct stacks *stacks, struct source *source, const struct record_stack *sample)
{
    struct stack_receipt *receipt = find_receipt(stacks, source);

    if (!receipt)
        return;
    if (receipt->process && sample->serial - receipt->next_serial < GAP_BELIEVABLE)
        receipt->dropped += sample->serial - receipt->next_serial;
    receipt->next_serial = sample->serial + 1;
}

void stacks_add(struct stacks *stacks, struct source *source, const struct record_stack *sample,
                int64_t start_ns)
{
    struct stack_receipt *receipt = find_receipt(stacks, source);
    size_t depth;
    const struct record_frame *frames = stack_frames(&sample->header, &depth);

    if (!receipt)
        return;
    receipt->process = source->row;
    receipt->hz = sample->hz;
    receipt->missed += sample->missed;
    receipt->is_dirty = true;
    if (!frames || start_ns == UNKNOWN || sample->offset_ns >= sample->duration_ns ||
        !has_room(stacks)) {
        receipt->dropped++;
    } else if (!depth) {
        receipt->torn++;
    } else {
        int64_t node = find_stack(stacks, source, receipt, frames, depth);

        if (!node ||
            !append(stacks, source, sample, start_ns, find_kind(stacks, source, sample, node)))
            writer_fail_for_memory(stacks->spans->writer);
        receipt->stored++;
    }
}

void stacks_flush(struct stacks *stacks)
{
    for (size_t i = 0; i < stacks->logs.entries.count; i++)
        flush_log(stacks->spans->writer, dictionary_item(&stacks->logs, i));
    for (size_t i = 0; i < stacks->receipts.entries.count; i++) {
        struct stack_receipt *receipt = dictionary_item(&stacks->receipts, i);

        if (receipt->is_dirty)
            writer_put(stacks->spans->writer,
                       "REPLACE INTO stack_receipts VALUES (?, ?, ?, ?, ?, ?)",
                       INTEGER(receipt->process), INTEGER(receipt->hz), INTEGER(receipt->stored),
                       INTEGER(receipt->torn), INTEGER(receipt->missed), INTEGER(receipt->dropped));
        receipt->is_dirty = false;
    }
}
