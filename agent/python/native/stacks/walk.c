/*
 * A call can take 50 ns, and a system call takes a thousand. So one system call copies, at as
 * nearly one moment as can be, the pointer to the innermost frame and all memory that is likely to
 * hold frames: the thread's data stack (from 3.11), and wherever its frames were the last time.
 * Only frames that are elsewhere are read one by one.
 */
#include "walk.h"

#include <sys/param.h>

/* Around the data stack's top, where calls come and go while it is being copied. */
#define TIP_BELOW 1024u
#define TIP_ABOVE 768u
#define CHUNK_SIZE_MAX (128u << 10)
#define POINTER_TAG 1u /* from 3.14 */

enum owner {
    OWNER_GENERATOR = 1,
    OWNER_INTERPRETER = 3, /* this and higher: a frame that marks an entry from C */
};

struct range {
    uintptr_t start;
    size_t size;
    const char *copy;
};

struct snapshot {
    const struct layout *layout;
    const char *innermost, *gil;
    struct range chunk, tip, earlier_tip, base;
    size_t guess_count;
    struct range guesses[WALK_STEPS_MAX];
};

static bool range_has(const struct range *range, uintptr_t address, size_t size)
{
    return size <= range->size && address - range->start <= range->size - size;
}

static const char *range_find(const struct range *range, uintptr_t address, size_t size)
{
    return range->copy && range_has(range, address, size) ? range->copy + (address - range->start)
                                                          : NULL;
}

static struct range add_range(struct copier *copier, uintptr_t start, uintptr_t end)
{
    return (struct range){ start, end - start, copier_add(copier, start, end - start) };
}

static bool take_snapshot(struct snapshot *snapshot, struct copier *copier,
                          const struct cpython *python, uintptr_t thread_state,
                          const struct trail *trail)
{
    const struct layout *layout = snapshot->layout = python->layout;
    uintptr_t innermost = thread_state + layout->thread.frame, chunk = 0, top = 0, limit = 0;

    if (layout->thread.datastack) {
        const char *stack = copier_add(copier, thread_state + layout->thread.datastack, 24);
        const char *c_frame = copier_add(copier, innermost, 8);

        if (!copier_run(copier))
            return false;
        if (layout->c_frame.is_used)
            innermost = word_at(c_frame, 0) + layout->c_frame.frame;
        chunk = word_at(stack, 0), top = word_at(stack, 8), limit = word_at(stack, 16);
    }
    if (chunk > top || top > limit || limit - chunk > CHUNK_SIZE_MAX)
        chunk = top = limit = 0;

    uintptr_t low = top - MIN(TIP_BELOW, top - chunk), high = top + MIN(TIP_ABOVE, limit - top);
    snapshot->chunk = (struct range){ chunk, limit - chunk };
    snapshot->earlier_tip = add_range(copier, low, high);
    snapshot->innermost = copier_add(copier, innermost, 8);
    snapshot->tip = add_range(copier, low, high);
    snapshot->base = add_range(copier, chunk, MIN(low + layout->frame.size, high));
    snapshot->guess_count = trail->count;
    for (size_t i = 0; i < trail->count; i++)
        snapshot->guesses[i] =
            add_range(copier, trail->frames[i], trail->frames[i] + layout->frame.size);
    snapshot->gil = python->gil ? copier_add(copier, python->gil, sizeof(struct gil)) : NULL;
    return copier_run(copier);
}

static const char *read_frame(const struct snapshot *snapshot, struct copier *copier,
                              uintptr_t address, struct trail *trail, struct walk *walk)
{
    size_t size = snapshot->layout->frame.size;

    if (range_has(&snapshot->chunk, address, size))
        return range_find(&snapshot->tip, address, size)
                   ?: range_find(&snapshot->base, address, size);

    trail->frames[trail->count++] = address;
    for (size_t i = 0; i < snapshot->guess_count; i++)
        if (snapshot->guesses[i].start == address)
            return snapshot->guesses[i].copy;
    walk->is_piecemeal = true;
    return copier_read(copier, address, size);
}

/* Up to 3.10 a frame is an object, and the caller of a freed one is the next free one. */
static bool has_stayed(const struct snapshot *snapshot, uintptr_t address, const char *frame)
{
    __auto_type at = &snapshot->layout->frame;
    const char *earlier = range_find(&snapshot->earlier_tip, address, at->size);

    if (!at->owner)
        return is_living(frame);
    return !earlier || (word_at(earlier, at->code) == word_at(frame, at->code) &&
                        word_at(earlier, at->caller) == word_at(frame, at->caller));
}

static enum gil_hold gil_hold_of(const struct snapshot *snapshot, uintptr_t thread_state)
{
    struct gil gil;

    if (!snapshot->gil)
        return GIL_UNKNOWN;
    memcpy(&gil, snapshot->gil, sizeof(gil));
    return gil.is_locked && gil.last_holder == thread_state ? GIL_HELD : GIL_NOT_HELD;
}

/* Stale frames can form a cycle, which would pass for a very deep stack. */
static bool ends_in_cycle(const uintptr_t *addresses, size_t count)
{
    for (size_t i = 0; i + 1 < count; i++)
        if (addresses[i] == addresses[count - 1])
            return true;
    return false;
}

static bool follow(struct walk *walk, const struct snapshot *snapshot, struct copier *copier,
                   struct trail *trail)
{
    __auto_type at = &snapshot->layout->frame;
    uintptr_t address = word_at(snapshot->innermost, 0), addresses[WALK_STEPS_MAX];
    size_t steps = 0;
    uint8_t owner = OWNER_INTERPRETER;

    for (walk->depth = 0; address && steps < WALK_STEPS_MAX && walk->depth < RECORD_FRAMES_MAX;) {
        const char *frame = address % 8 ? NULL : read_frame(snapshot, copier, address, trail, walk);

        if (!frame)
            return false;
        /* The innermost may have returned since; what it was called from must not have. */
        if ((steps || !word_at(frame, at->caller)) && !has_stayed(snapshot, address, frame))
            return false;
        owner = at->owner ? frame[at->owner] : 0;
        if (owner < OWNER_INTERPRETER)
            walk->frames[walk->depth++] =
                (struct raw_frame){ word_at(frame, at->code) & ~(uintptr_t)POINTER_TAG,
                                    word_at(frame, at->instruction), owner == OWNER_GENERATOR };
        addresses[steps++] = address;
        address = word_at(frame, at->caller);
    }
    walk->is_cut = address;
    if (walk->is_cut)
        return !ends_in_cycle(addresses, steps);
    return snapshot->layout->minor < 12 || owner >= OWNER_INTERPRETER;
}

bool walk_thread(struct walk *ret, struct copier *copier, const struct cpython *python,
                 uintptr_t thread_state, struct trail *trail)
{
    struct snapshot snapshot;

    copier_rewind(copier);

    bool is_taken = take_snapshot(&snapshot, copier, python, thread_state, trail);
    trail->count = 0;
    if (!is_taken)
        return false;
    ret->is_piecemeal = false;
    ret->gil_hold = gil_hold_of(&snapshot, thread_state);
    return follow(ret, &snapshot, copier, trail);
}
