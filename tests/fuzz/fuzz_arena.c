/*
 * An agent's shared memory, from the rings and the catalog to the summary. Whatever it holds, the
 * capture must not fail, for that would cost the other agents their data.
 *
 * The consumer is replaced by direct calls, and one file is emptied and used again, for speed.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "analysis/summary/summary.h"
#include "collect/capture/member.h"
#include "proto/clock.h"
#include "tests/fuzz/fuzz.h"

#define RING_SIZE RING_SIZE_MIN
#define RINGS 4

enum {
    OPTION_NUM_STEPS = 1,
    OPTION_START_STEP = 2,
    OPTION_COUNTER_TICKS = 4,
    OPTION_SUMMARY = 8 | 16,
    OPTION_KERNELS = 32
};

enum {
    STEP_CATALOG,
    STEP_RECORDS, /* the rest of the tag picks the ring */
    STEP_SCRIBBLE,
    STEP_ROUND,
    STEP_KINDS
};

struct consumer {
    struct ingest *ingest;
    struct progress progress;
};

void consumer_enqueue(struct consumer *consumer, const struct packet *given)
{
    struct packet packet = *given;

    ingest_take(consumer->ingest, &packet, &consumer->progress);
    free(packet.type == PACKET_SEGMENT ? packet.segment : NULL);
}

/* Little enough at the end that the last segments are cut. */
size_t consumer_room(UNUSED struct consumer *consumer, UNUSED uint32_t source, bool is_last_drain)
{
    return is_last_drain ? 256 : SIZE_MAX;
}

bool consumer_is_swamped(UNUSED struct consumer *consumer)
{
    return false;
}

__typeof__(writer_new) __real_writer_new, __wrap_writer_new;
__typeof__(writer_finish) __wrap_writer_finish;
__typeof__(writer_free) __wrap_writer_free, __wrap_writer_retreat;

static int add_text(void *text, UNUSED int count, char **values, UNUSED char **names)
{
    *(char **)text = strdup(values[0]);
    return 0;
}

int __wrap_writer_new(struct writer **ret, const char *path, const char *id, struct error *error)
{
    static struct writer *writer;
    static sqlite3 *db;
    static char *wipe;

    if (!writer) {
        REQUIRE(__real_writer_new(&writer, path, id, error) == 0);
        REQUIRE(sqlite3_open(path, &db) == SQLITE_OK);
        sqlite3_exec(db,
                     "SELECT 'BEGIN;' || group_concat('DELETE FROM ' || name, ';') || ';COMMIT' "
                     "FROM sqlite_schema WHERE type = 'table' AND name != 'session'",
                     add_text, &wipe, NULL);
    }
    REQUIRE(wipe && sqlite3_exec(db, wipe, NULL, NULL, NULL) == SQLITE_OK);
    *ret = writer;
    return 0;
}

int __wrap_writer_finish(struct writer *writer, struct error *error)
{
    return writer_commit(writer, error);
}

/* Only a failed write leads here. */
void __wrap_writer_retreat(UNUSED struct writer *writer)
{
    abort();
}

void __wrap_writer_free(UNUSED struct writer *writer)
{
}

static void append_records(struct arena *arena, const struct step *step)
{
    uint32_t index = step->tag / STEP_KINDS % RINGS, size = step->size & ~(RECORD_ALIGN - 1);
    uint64_t published = arena->rings[index].published;
    char *data = arena_ring_data(arena, RING_SIZE, index);

    for (uint32_t i = 0; i < size; i++)
        data[(published + i) % RING_SIZE] = (char)step->bytes[i];
    arena->rings[index].published =
        ring_published((published >> 32) + size / 64, (uint32_t)published + size);
}

static void take_step(struct arena *arena, struct member *member, const struct step *step)
{
    uint32_t used = arena->catalog_used % (ARENA_CATALOG_SIZE / 2);

    switch (step->tag % STEP_KINDS) {
    case STEP_CATALOG:
        memcpy(arena_catalog(arena) + used, step->bytes, step->size);
        arena->catalog_used = used + step->size;
        break;
    case STEP_RECORDS:
        append_records(arena, step);
        break;
    case STEP_SCRIBBLE:
        if (step->size > 1)
            memcpy((char *)arena + step->bytes[0] * 8, step->bytes + 1, step->size - 1);
        arena->rings[0].window = member->window;
        break;
    default:
        member_drain(member);
        consumer_enqueue(member->consumer, &(struct packet){ PACKET_ROUND, .time_ns = NS_PER_MS,
                                                             .ended = { NS_PER_S, NS_PER_S } });
    }
}

static void play_agent(struct consumer *consumer, const struct start *start, uint8_t options,
                       struct steps steps)
{
    int fd = memfd_create("arena", MFD_ALLOW_SEALING);
    static struct tracker tracker;
    struct peer peer = {
        .fd = -1, .tracked.tracker = &tracker, .facts = json_object(), .credentials.pid = 1
    };
    struct selection selection = { .start = start };
    struct error error;

    REQUIRE(ftruncate(fd, arena_size(RING_SIZE)) == 0 &&
            fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);

    struct arena *arena = mmap(NULL, arena_size(RING_SIZE), PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(arena != MAP_FAILED && arena_reader_new(&peer.reader, fd, RING_SIZE, &error) == 0);
    arena->rings_used = RINGS;
    peer.hello.tick_source = options & OPTION_COUNTER_TICKS ? TICKS_COUNTER : TICKS_MONOTONIC;

    struct member *member = member_new(NULL, consumer, &selection, &peer, 0, 0, false);
    for (struct step step; steps_next(&steps, &step);)
        take_step(arena, member, &step);
    member_free(member);
    tracker_remove(&peer.tracked);
    arena_reader_free(peer.reader);
    json_decref(peer.facts);
    munmap(arena, arena_size(RING_SIZE));
}

static void require_sound(const char *path)
{
    AUTO(session) session = NULL;
    json_auto_t *summary = NULL;
    struct error error;
    int r = session_open(&session, path, &error);

    if (r >= 0)
        r = summary_build(session, NULL, &summary, &error);
    if (r < 0)
        fprintf(stderr, "%s\n", error.message);
    REQUIRE(r >= 0);
}

static struct store *empty_store(void)
{
    static struct store *store;
    AUTO_FREE char *folder = scratch_path("state");
    struct error error;

    REQUIRE(store || store_new(&store, folder, &error) >= 0);
    return store;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;

    uint8_t options = data[0];
    AUTO_FREE char *path = scratch_path("arena.db");
    struct start start = { .num_steps = options & OPTION_NUM_STEPS ? 2 : 0,
                           .start_step = options & OPTION_START_STEP ? 2 : 0,
                           .kernels = options & OPTION_KERNELS };
    struct ingest_plan plan = {
        path, "fuzz", &start, empty_store(), .max_bytes = INT64_MAX, .calibration = { 1, 1 }
    };
    struct consumer consumer = { 0 };

    consumer.ingest = ingest_new(&plan, &consumer.progress);
    REQUIRE(consumer.ingest);
    if (!(options & OPTION_START_STEP))
        consumer_enqueue(&consumer, &(struct packet){ PACKET_OPEN, .time_ns = 1, .unix_ns = 1 });
    play_agent(&consumer, &start, options, (struct steps){ data + 1, data + size });
    consumer_enqueue(&consumer,
                     &(struct packet){ PACKET_CLOSE, .time_ns = NS_PER_S, .text = "request" });
    ingest_free(consumer.ingest);
    REQUIRE(consumer.progress.failure == 0);
    if ((options & OPTION_SUMMARY) == OPTION_SUMMARY)
        require_sound(path);
    return 0;
}
