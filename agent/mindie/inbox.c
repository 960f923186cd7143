#include "inbox.h"

#include <string.h>
#include <sys/mman.h>

#include "proto/arena.h"
#include "proto/records.h"

#define INBOX_SIZE (4u << 20)
#define NAME_MAX_SIZE 127

/* The name, the domain and the text follow, each terminated. */
struct letter {
    _Atomic uint32_t size; /* 0 until it is whole: the reader zeroes what it has read */
    uint32_t tid;
    uint64_t start_ns, end_ns;
    uint8_t name_size, domain_size;
    bool is_span;
    char strings[];
};

#define LETTER_SIZE_MAX (sizeof(struct letter) + 2 * NAME_MAX_SIZE + MINDIE_TEXT_MAX + 16)

/* A letter never wraps: one that starts near the end runs on into this much more. */
#define MAPPED_SIZE (INBOX_SIZE + LETTER_SIZE_MAX)

/* Positions count bytes and wrap at 2^32. */
static struct {
    OWN_CACHE_LINE char *bytes;
    OWN_CACHE_LINE _Atomic uint64_t claimed; /* letters, above the position */
    OWN_CACHE_LINE _Atomic uint32_t tail;
    uint32_t letters_read;
    OWN_CACHE_LINE _Atomic uint64_t full, too_large;
} inbox;

bool inbox_create(void)
{
    if (inbox.bytes)
        return true;

    /* Populated, so that no event waits for a page. */
    void *memory = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, MAPPED_SIZE, MADV_DONTFORK); /* or a fork would make each page fault again */
    inbox.bytes = memory;
    return true;
}

void inbox_forget(void)
{
    memset(&inbox, 0, sizeof(inbox));
}

static struct letter *letter_at(uint32_t position)
{
    return (struct letter *)(inbox.bytes + position % INBOX_SIZE);
}

static struct letter *claim(uint32_t size)
{
    for (;;) {
        /* In this order, the tail is never past the head. */
        uint32_t tail = atomic_load_explicit(&inbox.tail, memory_order_acquire);
        uint64_t claimed = atomic_load_explicit(&inbox.claimed, memory_order_relaxed);
        uint32_t head = (uint32_t)claimed;

        if (head - tail > INBOX_SIZE - size)
            return NULL;
        if (atomic_compare_exchange_weak_explicit(&inbox.claimed, &claimed,
                                                  ring_published((claimed >> 32) + 1, head + size),
                                                  memory_order_relaxed, memory_order_relaxed))
            return letter_at(head);
    }
}

void inbox_put(const struct mindie_event *event)
{
    size_t name_size = strnlen(event->name, NAME_MAX_SIZE);
    size_t domain_size = strnlen(event->domain, NAME_MAX_SIZE);
    size_t text_size = strnlen(event->text, MINDIE_TEXT_MAX);
    uint32_t size =
        record_pad(sizeof(struct letter) + name_size + domain_size + text_size + 3, RECORD_ALIGN);
    struct letter *letter = text_size < MINDIE_TEXT_MAX ? claim(size) : NULL;

    if (!letter) {
        atomic_fetch_add_explicit(text_size < MINDIE_TEXT_MAX ? &inbox.full : &inbox.too_large, 1,
                                  memory_order_relaxed);
        return;
    }
    letter->tid = event->tid;
    letter->start_ns = event->start_ns;
    letter->end_ns = event->end_ns;
    letter->name_size = name_size;
    letter->domain_size = domain_size;
    letter->is_span = event->is_span;

    /* The terminators are there already. */
    char *out = mempcpy(letter->strings, event->name, name_size);
    out = mempcpy(out + 1, event->domain, domain_size);
    memcpy(out + 1, event->text, text_size);
    atomic_store_explicit(&letter->size, size, memory_order_release);
}

static struct mindie_event event_of(const struct letter *letter)
{
    const char *domain = letter->strings + letter->name_size + 1;

    return (struct mindie_event){
        .name = letter->strings,
        .domain = domain,
        .text = domain + letter->domain_size + 1,
        .is_span = letter->is_span,
        .start_ns = letter->start_ns,
        .end_ns = letter->end_ns,
        .tid = letter->tid,
    };
}

uint32_t inbox_drain(void (*take)(const struct mindie_event *event))
{
    uint32_t letters = atomic_load_explicit(&inbox.claimed, memory_order_relaxed) >> 32;
    uint32_t tail = atomic_load_explicit(&inbox.tail, memory_order_relaxed);

    for (; inbox.letters_read != letters; inbox.letters_read++) {
        struct letter *letter = letter_at(tail);
        uint32_t size = atomic_load_explicit(&letter->size, memory_order_acquire);

        if (!size)
            break;

        struct mindie_event event = event_of(letter);
        take(&event);
        memset(letter, 0, size);
        tail += size;
        atomic_store_explicit(&inbox.tail, tail, memory_order_release);
    }
    return letters - inbox.letters_read;
}

void inbox_take_drops(uint64_t *ret_full, uint64_t *ret_too_large)
{
    *ret_full = atomic_exchange_explicit(&inbox.full, 0, memory_order_relaxed);
    *ret_too_large = atomic_exchange_explicit(&inbox.too_large, 0, memory_order_relaxed);
}
