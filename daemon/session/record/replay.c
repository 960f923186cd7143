#include "session/record/replay.h"

#include <string.h>

void replay_init(struct replay *replay, struct recording *recording, int64_t start_step,
                 int64_t num_steps)
{
    *replay = (struct replay){
        .decoder = { recording, .steps = { start_step, num_steps, .closed_ns = UNKNOWN } },
        .current_end = &replay->current,
    };
}

static void free_segments(struct segment *segment)
{
    for (struct segment *next; segment; segment = next) {
        next = segment->next;
        free(segment);
    }
}

void replay_clear(struct replay *replay)
{
    free_segments(TAKE(replay->current));
    free_segments(TAKE(replay->previous));
    vector_clear(&replay->waiting);
    tick_map_clear(&replay->decoder.ticks);
}

void replay_add(struct replay *replay, struct segment *segment)
{
    size_t offset = 0;

    segment->next = NULL;
    memset(segment->fates, 0, sizeof(segment->fates));
    *replay->current_end = segment;
    replay->current_end = &segment->next;

    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));) {
        if (!decode_is_ordered(record))
            continue;

        const struct record_stamp *stamp = (const void *)(record + 1);
        int64_t written_ns = (int64_t)(stamp->written - (uint64_t)segment->source->clock_offset_ns);
        if (!vector_push(&replay->waiting,
                         (struct ordered_record){ written_ns, replay->serial++, record, segment }))
            writer_fail_for_memory(replay->decoder.recording->writer);
    }
}

static int by_time_of_writing(const void *a, const void *b)
{
    const struct ordered_record *left = a, *right = b;

    if (left->written_ns != right->written_ns)
        return left->written_ns < right->written_ns ? -1 : 1;
    return (left->serial > right->serial) - (left->serial < right->serial);
}

static void sort_waiting(struct replay *replay)
{
    struct ordered_record *items = replay->waiting.items;

    for (size_t i = 1; i < replay->waiting.count; i++)
        if (items[i].written_ns < items[i - 1].written_ns) { /* never, with one thread at work */
            qsort(items, replay->waiting.count, sizeof(*items), by_time_of_writing);
            return;
        }
}

static void play(struct replay *replay, struct segment *segment, const struct record *record)
{
    segment->fates[decode_record(&replay->decoder, segment->source, segment->ring, record)]++;
}

static void play_ordered(struct replay *replay, int64_t until_ns)
{
    size_t kept = 0;

    sort_waiting(replay);
    VECTOR_FOREACH (item, &replay->waiting) {
        /* No record waits twice, whatever time it claims: its segment is about to go. */
        if (item->written_ns <= until_ns || item->serial < replay->round_serial)
            play(replay, item->segment, item->record);
        else
            replay->waiting.items[kept++] = *item;
    }
    replay->waiting.count = kept;
    replay->round_serial = replay->serial;
}

static void play_unordered(struct replay *replay, struct segment *segment)
{
    struct source_thread *thread = spans_thread(segment->source, segment->ring);
    size_t offset = 0;

    if (thread && !thread->tid)
        spans_set_thread(thread, segment->tid, NULL);

    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));)
        if (!decode_is_ordered(record))
            play(replay, segment, record);

    /* Past a broken header nothing can be read, and only the agent's count says how much. */
    int64_t unread = segment->events;
    for (int fate = 0; fate < FATE_NO_EVENT; fate++)
        unread -= segment->fates[fate];
    if (offset < segment->size && unread > 0)
        segment->fates[DROP_MALFORMED] += unread;
}

static void add_to_receipt(const struct segment *segment)
{
    struct receipt *receipt = &segment->source->receipt;

    receipt->produced += segment->events - segment->fates[FATE_OUTSIDE];
    receipt->stored += segment->fates[FATE_STORED];
    for (int cause = 0; cause < DROP_CAUSE_COUNT; cause++)
        receipt->dropped[cause] += segment->fates[cause];
}

static void end_round(struct replay *replay, int64_t until_ns)
{
    play_ordered(replay, until_ns);
    for (struct segment *segment = replay->previous; segment; segment = segment->next) {
        play_unordered(replay, segment);
        add_to_receipt(segment);
    }
    free_segments(replay->previous);
    replay->previous = TAKE(replay->current);
    replay->current_end = &replay->current;
}

void replay_end_round(struct replay *replay, int64_t began_ns, struct clock_pair ended)
{
    tick_map_add(&replay->decoder.ticks, ended);
    end_round(replay, began_ns);
}

void replay_flush(struct replay *replay)
{
    end_round(replay, INT64_MAX);
    end_round(replay, INT64_MAX);
}
