/*
 * The agent's producer against the daemon's arena reader, in one process.
 *
 * It needs nothing but libc, so that scripts/test-aarch64 can cross-build it; hence no check.
 */
#include <sched.h>
#include <sys/mman.h>

#include "agent/lib/producer.h"
#include "agent/lib/spill.h"
#include "base/auto.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define HAS_THREAD_SANITIZER
#endif
#endif

#if defined(__SANITIZE_THREAD__) || defined(HAS_THREAD_SANITIZER)
/*
 * ThreadSanitizer knows memory by its address, so it would never see the two sides meet through a
 * second mapping and a descriptor. Here the arena reader uses the producer's addresses.
 */
#define mmap(...) ((void *)shared.arena)
#define munmap(...) ((void)0)
#define pread(fd, buffer, size, offset) ((ssize_t)read_in_place(buffer, size, offset))

static size_t read_in_place(char *buffer, size_t size, off_t offset)
{
    for (size_t i = 0; i < size; i++)
        buffer[i] = ((volatile char *)shared.arena)[offset + i];
    return size;
}

/* Going on after a race would take minutes: each byte of each record is one. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "halt_on_error=1";
}
#endif

#include "collect/agents/arena_reader.c" // NOLINT(bugprone-suspicious-include)

/* The reader's two calls into the rest of the daemon, which no test here should cause. */
void error_write(UNUSED struct error *error, UNUSED const char *code, UNUSED const char *format,
                 ...)
{
    abort();
}

bool catalog_visit(UNUSED const char *entries, UNUSED size_t size, UNUSED catalog_visitor *visit,
                   UNUSED void *context)
{
    abort();
}

#define REQUIRE(condition)                                                      \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            _exit(EXIT_FAILURE);                                                \
        }                                                                       \
    } while (0)

#define RING_SIZE RING_SIZE_MIN
#define BLOCK_SIZE (RING_SIZE / 4)
#define WRITERS 4
#define LETTER_MAX 200

static struct arena_reader *reader;
static uint32_t window;

/* What was read in this window. */
static struct tally {
    int64_t events, bytes, drops[AGENT_DROP_SLOTS];
    uint32_t tids[ARENA_RINGS]; /* as each ring last introduced itself */
    struct {
        int64_t events;
        uint64_t next_serial;
        uint32_t tid;
    } writers[WRITERS];
} tally;

/* A letter is a span whose size and every byte follow from its serial number. */
static size_t compose(char text[static LETTER_MAX], uint64_t serial)
{
    size_t size = serial * 37 % LETTER_MAX;

    for (size_t i = 0; i < size; i++)
        text[i] = (char)('a' + (serial + i) % 26);
    text[size] = '\0';
    return size;
}

static void send_letter(uint32_t writer, uint64_t serial)
{
    char text[LETTER_MAX];

    compose(text, serial);
    npuprof_span_record(writer, serial, ~serial,
                        &(struct npuprof_attribute){ 1, NPUPROF_TEXT, { .text = text } }, 1);
}

static void read_letter(const struct record_span *span, uint32_t tid)
{
    const struct record_attribute *attribute = (const void *)(span + 1);
    char text[LETTER_MAX];
    size_t size = compose(text, span->start);

    REQUIRE(span->end == ~span->start && span->header.argument < WRITERS);
    REQUIRE(attribute->text_size == size && memcmp(attribute + 1, text, size) == 0);

    __auto_type writer = &tally.writers[span->header.argument];
    REQUIRE(span->start >= writer->next_serial);
    REQUIRE(tid && tid == (writer->tid ?: tid));
    writer->next_serial = span->start + 1;
    writer->tid = tid;
    writer->events++;
}

static void read_segment(const struct segment *segment)
{
    int64_t events = 0;

    for (size_t offset = 0; offset < segment->size;) {
        const struct record *record = (const void *)(segment->bytes + offset);
        const struct record_span *span = (const void *)record;
        enum record_kind kind = record_kind(record);

        offset += record_size(record);
        REQUIRE(record_size(record) >= sizeof(*record) && offset <= segment->size);
        if (kind == RECORD_THREAD)
            tally.tids[segment->ring] = record->argument;
        if (kind == RECORD_SPAN)
            read_letter(span, tally.tids[segment->ring]);
        if (kind == RECORD_NESTED_SPAN)
            REQUIRE(span->start && span->end);
        events += kind != RECORD_THREAD && kind != RECORD_PADDING;
    }
    REQUIRE(events == segment->events);
    tally.events += events;
    tally.bytes += (int64_t)segment->size;
}

static void drain(void)
{
    int64_t events, drops[AGENT_DROP_SLOTS];

    for (uint32_t ring = 0; ring < arena_reader_rings(reader); ring++) {
        AUTO_FREE struct segment *segment = NULL;

        REQUIRE(arena_reader_drain(reader, ring, &segment, &events) >= 0);
        if (segment)
            read_segment(segment);
    }
    REQUIRE(arena_reader_take_drops(reader, drops));
    for (int cause = 0; cause < AGENT_DROP_SLOTS; cause++)
        tally.drops[cause] += drops[cause];
}

static void open_window(void)
{
    tally = (struct tally){ 0 };
    arena_reader_rewind(reader);
    __atomic_store_n(&npuprof_gate, ++window, __ATOMIC_RELEASE);
}

static void record_spans(int count)
{
    while (count--) {
        npuprof_span_begin(1);
        npuprof_span_end();
    }
}

/* The first test: it starts from an untouched ring. */
static void test_a_full_ring_counts_what_it_drops(void)
{
    int64_t room = (RING_SIZE - sizeof(struct record_thread)) / sizeof(struct record_span);

    room += SPILL_BLOCKS * (BLOCK_SIZE / sizeof(struct record_span));
    record_spans(30000);
    drain();
    REQUIRE(tally.events == room && tally.drops[AGENT_DROP_RING_FULL] == 30000 - room);

    record_spans(100);
    drain();
    REQUIRE(tally.events == room + 100 && tally.drops[AGENT_DROP_RING_FULL] == 30000 - room);
}

/* The first release's daemon would take the blocks' positions for damage. */
static void test_nothing_spills_without_a_reader_for_it(void)
{
    shared.arena->has_spill_reader = false;
    record_spans(10000);
    drain();
    shared.arena->has_spill_reader = true;
    REQUIRE(tally.bytes <= RING_SIZE && tally.events + tally.drops[AGENT_DROP_RING_FULL] == 10000);
}

static void move_head(uint32_t position)
{
    struct producer *producer = producer_get(false);

    producer->head = producer->limit = position;
    producer->ring->published = ring_published(producer->events, producer->head);
    arena_reader_rewind(reader);
}

/* Each burst begins where the one before did, as it may once the positions have wrapped. */
static void test_bursts_spill_and_come_back_whole(void)
{
    uint64_t serial = 0;

    for (int letters = 3000; letters > 0; letters -= 250) {
        move_head(-RING_SIZE - BLOCK_SIZE - 1000);
        for (int i = 0; i < letters; i++)
            send_letter(0, serial++);
        drain();
        for (int i = 0; i < 1000; i++) { /* two laps at a pace that the ring holds */
            send_letter(0, serial++);
            drain();
        }
        REQUIRE(producer_get(false)->spill_block < 0);
    }
    REQUIRE(tally.writers[0].events == (int64_t)serial);
}

static void test_positions_and_counts_wrap(void)
{
    producer_get(false)->events = -5U;
    move_head(-1024U);
    for (uint64_t serial = 0; serial < 2000; serial++) {
        send_letter(0, serial);
        if (serial % 100 == 99)
            drain();
    }
    REQUIRE(tally.writers[0].events == 2000 && !tally.drops[AGENT_DROP_RING_FULL]);
}

/* With the tail just past the ring's start, the free bytes lie in two pieces that are too small. */
static void test_a_record_that_wraps_spares_what_is_unread(void)
{
    uint64_t serial = 0;

    shared.arena->has_spill_reader = false;
    for (uint32_t tail = 0; tail < LETTER_MAX; tail += RECORD_ALIGN) {
        move_head(tail);
        for (size_t i = 0; i < RING_SIZE / (LETTER_MAX / 2); i++)
            send_letter(0, serial++);
        drain();
    }
    shared.arena->has_spill_reader = true;
    REQUIRE(tally.drops[AGENT_DROP_RING_FULL] > 0);
    REQUIRE(tally.events + tally.drops[AGENT_DROP_RING_FULL] == (int64_t)serial);
}

static void test_an_oversized_event_costs_only_itself(void)
{
    static struct npuprof_attribute attributes[RING_SIZE / sizeof(struct record_attribute)];

    send_letter(0, 0);
    npuprof_span_record(0, 0, 0, attributes, LENGTH(attributes));
    send_letter(0, 1);
    drain();
    REQUIRE(tally.events == 2 && tally.drops[AGENT_DROP_TOO_LARGE] == 1);
}

static void test_open_spans_show_up_to_the_depth(void)
{
    struct unended_span spans[RING_DEPTH];

    for (uint32_t depth = 0; depth < RING_DEPTH + 3; depth++)
        npuprof_span_begin(100 + depth);
    REQUIRE(arena_reader_unended_spans(reader, 0, window - 1, spans) == 0);
    REQUIRE(arena_reader_unended_spans(reader, 0, window, spans) == RING_DEPTH);
    for (uint32_t depth = 0; depth < RING_DEPTH; depth++)
        REQUIRE(spans[depth].name == 100 + depth && spans[depth].tid == (uint32_t)getpid());

    for (uint32_t depth = 0; depth < RING_DEPTH + 3; depth++)
        npuprof_span_end();
    drain();
    REQUIRE(arena_reader_unended_spans(reader, 0, window, spans) == 0);
    REQUIRE(tally.events == RING_DEPTH && tally.drops[AGENT_DROP_TOO_DEEP] == 3);
}

struct writer {
    pthread_t thread;
    uint32_t number;
    uint64_t sent;
};

/* Relaxed wherever it is used: the ring alone must order what the threads do. */
static _Atomic bool must_stop;

static void *write_until_stopped(void *context)
{
    struct writer *writer = context;

    do {
        send_letter(writer->number, writer->sent++);
        if (writer->sent % 1024 == 0) /* by now the ring has had the chance to fill */
            sched_yield();
    } while (!atomic_load_explicit(&must_stop, memory_order_relaxed));
    return NULL;
}

static void race(int laps)
{
    struct writer writers[WRITERS];
    int64_t sent = 0;

    must_stop = false;
    for (uint32_t i = 0; i < WRITERS; i++) {
        writers[i] = (struct writer){ .number = i };
        REQUIRE(pthread_create(&writers[i].thread, NULL, write_until_stopped, &writers[i]) == 0);
    }
    while (tally.bytes < (int64_t)laps * WRITERS * RING_SIZE) {
        drain();
        spill_give_back_if_due();
        sched_yield();
    }
    atomic_store_explicit(&must_stop, true, memory_order_relaxed);
    for (uint32_t i = 0; i < WRITERS; i++) {
        pthread_join(writers[i].thread, NULL);
        sent += (int64_t)writers[i].sent;
    }
    drain();
    REQUIRE(tally.events + tally.drops[AGENT_DROP_RING_FULL] == sent);
}

static void test_racing_threads_lose_and_tear_nothing(void)
{
    race(40);
}

static void test_new_threads_take_over_old_rings(void)
{
    for (int generation = 0; generation < 10; generation++) {
        open_window();
        race(2);
    }
    REQUIRE(arena_reader_rings(reader) <= WRITERS + 1);
}

int main(void)
{
    static void (*const tests[])(void) = {
        test_a_full_ring_counts_what_it_drops,          test_nothing_spills_without_a_reader_for_it,
        test_bursts_spill_and_come_back_whole,          test_positions_and_counts_wrap,
        test_a_record_that_wraps_spares_what_is_unread, test_an_oversized_event_costs_only_itself,
        test_open_spans_show_up_to_the_depth,           test_racing_threads_lose_and_tear_nothing,
        test_new_threads_take_over_old_rings,
    };
    struct error error;

    unsetenv("NPUPROF_RING_KIB");
    agent_initialize();
    REQUIRE(arena_create(RING_SIZE) == 0);
    REQUIRE(arena_reader_new(&reader, dup(shared.file.fd), RING_SIZE, &error) == 0);
    shared.may_spill = true; /* whatever this kernel's accounting */
    for (size_t i = 0; i < LENGTH(tests); i++) {
        open_window();
        tests[i]();
    }
    arena_reader_free(reader);
    printf("ring: %zu tests passed\n", LENGTH(tests));
    return EXIT_SUCCESS;
}
