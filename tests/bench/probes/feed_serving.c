/*
 * feed-serving REQUESTS SERIES: records an engine that serves so many requests of 500 tokens, 256
 * at a time, in steps of 20 to 30 ms, and so many series of samples at 10 Hz.
 *
 * It runs as fast as the daemon takes it, and its events carry their own times. For that it looks
 * into the agent: to see how full its ring is, and to date a counter. Prints the events' number.
 */
#include <unistd.h>

#include "agent/lib/producer.h"
#include "tests/unit/random.h"

#define SLOTS 256
#define OUTPUT_TOKENS 500
#define INPUT_TOKENS 1000
#define SERIES_MAX 1024
#define SAMPLE_INTERVAL_NS (100 * NS_PER_MS)

struct slot {
    char id[48];
    uint32_t id_size, tokens;
    bool is_busy;
};

struct engine {
    struct slot slots[SLOTS];
    long waiting, running, steps;
    uint64_t now_ns, sampled_ns, random;
    uint32_t series[SERIES_MAX];
    long series_count;
};

static void wait_for_room(const struct producer *producer)
{
    while (producer->head - producer->ring->tail > producer->mask / 2 && npuprof_enabled())
        usleep(200);
}

static void record_sample(struct producer *producer, uint32_t name, uint64_t time_ns, double value)
{
    struct record_counter *record = producer_reserve(producer, sizeof(*record));

    if (!record)
        return;
    *record = (struct record_counter){ record_header(RECORD_COUNTER, sizeof(*record), name),
                                       time_ns, value };
    producer_publish(producer, sizeof(*record));
}

/* As with real sensors, most values are whole. */
static void sample(struct engine *engine, struct producer *producer)
{
    for (; engine->sampled_ns < engine->now_ns; engine->sampled_ns += SAMPLE_INTERVAL_NS)
        for (long i = 0; i < engine->series_count; i++)
            record_sample(producer, engine->series[i], engine->sampled_ns,
                          (double)random_below(&engine->random, 1000) / (i % 4 ? 1 : 10));
}

static void record_request(const struct slot *slot, enum npuprof_request_kind kind,
                           uint64_t time_ns)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;

    event.kind = kind;
    event.id = slot->id;
    event.time_ns = time_ns;
    event.input_tokens = INPUT_TOKENS;
    event.reason = kind == NPUPROF_REQUEST_FINISHED ? "length" : NULL;
    npuprof_request_record(&event);
}

/* One a step at most, so that requests end at different steps too. Ids are shaped as vLLM's. */
static void admit(struct engine *engine)
{
    struct slot *slot = engine->slots;

    if (!engine->waiting || engine->running == SLOTS)
        return;
    while (slot->is_busy)
        slot++;
    *slot = (struct slot){ .is_busy = true };
    slot->id_size = snprintf(slot->id, sizeof(slot->id), "cmpl-%016jx%016lx-0",
                             (uintmax_t)random_next(&engine->random), engine->waiting);
    record_request(slot, NPUPROF_REQUEST_ARRIVED,
                   engine->now_ns - random_below(&engine->random, 20 * NS_PER_MS));
    engine->waiting--;
    engine->running++;
}

static void run_batch(struct engine *engine)
{
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;
    struct npuprof_member members[SLOTS];
    struct npuprof_output outputs[SLOTS];
    size_t count = 0;

    for (struct slot *slot = engine->slots; slot < engine->slots + SLOTS; slot++) {
        if (!slot->is_busy)
            continue;
        members[count] =
            (struct npuprof_member){ slot->id, slot->id_size, slot->tokens ? 1 : INPUT_TOKENS,
                                     INPUT_TOKENS + slot->tokens, !slot->tokens };
        outputs[count++] = (struct npuprof_output){ slot->id, slot->id_size, 1 };
        slot->tokens++;
    }
    batch.start_ns = engine->now_ns;
    batch.engine_step = ++engine->steps;
    batch.running = count;
    batch.waiting = 0;
    batch.kv_blocks = 32768;
    batch.kv_usage = (double)count / (SLOTS + 1);

    uint64_t handle = npuprof_batch_begin(&batch, members, count);
    engine->now_ns += 20 * NS_PER_MS + random_below(&engine->random, 10 * NS_PER_MS);
    npuprof_batch_end(handle, engine->now_ns, NPUPROF_UNKNOWN);
    npuprof_tokens_record(engine->now_ns, outputs, count);
}

static void retire(struct engine *engine)
{
    for (struct slot *slot = engine->slots; slot < engine->slots + SLOTS; slot++)
        if (slot->is_busy && slot->tokens == OUTPUT_TOKENS) {
            record_request(slot, NPUPROF_REQUEST_FINISHED, engine->now_ns);
            slot->is_busy = false;
            engine->running--;
        }
}

int main(int argc, char **argv)
{
    static struct engine engine;
    struct producer *producer = NULL;

    setenv("NPUPROF_CLOCK", "monotonic", 1); /* a counter's ticks are then nanoseconds */
    if (argc == 3 && atol(argv[2]) <= SERIES_MAX && npuprof_open(NULL) == 0)
        producer = producer_get(false);
    if (!producer) {
        fprintf(stderr, "usage, with a window open: %s REQUESTS SERIES\n", argv[0]);
        return 2;
    }
    engine.waiting = atol(argv[1]);
    engine.series_count = atol(argv[2]);
    engine.now_ns = engine.sampled_ns = npuprof_now() + 20 * NS_PER_MS;
    for (long i = 0; i < engine.series_count; i++) {
        char name[32];

        snprintf(name, sizeof(name), "sensor.%ld", i);
        engine.series[i] = npuprof_intern(name);
    }

    while (engine.waiting || engine.running) {
        wait_for_room(producer);
        admit(&engine);
        run_batch(&engine);
        retire(&engine);
        sample(&engine, producer);
    }
    printf("%u\n", producer->events);
    return EXIT_SUCCESS;
}
