#include "spill.h"

#include <sys/mman.h>

#include "proto/clock.h"

#define GIVE_BACK_INTERVAL_NS NS_PER_S

static struct {
    _Atomic bool is_held[SPILL_BLOCKS]; /* by the one thread that may change the block */
    _Atomic bool has_pages[SPILL_BLOCKS];
    int64_t due_ns;
} self;

static bool is_read(int block)
{
    struct extent extent = extent_unpack(shared.arena->spills[block]);

    return !extent.size ||
           (int32_t)(shared.arena->rings[extent.ring].tail - (extent.start + extent.size)) >= 0;
}

/* Only a block with nothing unread. The first look spares a starved thread the locked exchange. */
static bool try_hold(int block)
{
    if (self.is_held[block] || !is_read(block) || atomic_exchange(&self.is_held[block], true))
        return false;
    if (is_read(block)) {
        shared.arena->spills[block] = 0;
        return true;
    }
    self.is_held[block] = false;
    return false;
}

int spill_take(uint32_t ring, uint32_t position)
{
    uint32_t size = spill_block_size(shared.ring_size);

    if (!size || !shared.may_spill || !shared.arena->has_spill_reader)
        return -1;
    for (int block = 0; block < SPILL_BLOCKS; block++) {
        if (!try_hold(block))
            continue;
        self.has_pages[block] = true;
        shared.arena->spills[block] = extent_pack((struct extent){ ring, position, size });
        return block;
    }
    return -1;
}

void spill_close(int block, uint32_t position)
{
    struct extent extent = extent_unpack(shared.arena->spills[block]);

    extent.size = position - extent.start;
    shared.arena->spills[block] = extent_pack(extent);
    self.is_held[block] = false;
}

void spill_forget_read_blocks(void)
{
    for (int block = 0; block < SPILL_BLOCKS; block++)
        if (shared.arena->spills[block] && try_hold(block))
            self.is_held[block] = false;
}

static void give_back(int block)
{
    if (!self.has_pages[block] || !try_hold(block))
        return;
    madvise((char *)shared.arena + arena_spill_offset(shared.ring_size, block),
            spill_block_size(shared.ring_size), MADV_REMOVE);
    self.has_pages[block] = false;
    self.is_held[block] = false;
}

/* A thread that spills cannot wake anyone, so this looks for as long as a window is open. */
int64_t spill_give_back_if_due(void)
{
    int64_t now_ns = monotonic_ns();
    bool is_due = now_ns >= self.due_ns, must_look_again = NPUPROF_GATE_IS_SET();

    if (is_due)
        self.due_ns = now_ns + GIVE_BACK_INTERVAL_NS;
    for (int block = 0; block < SPILL_BLOCKS; block++) {
        if (is_due)
            give_back(block);
        must_look_again |= self.has_pages[block] && !self.is_held[block];
    }
    return must_look_again ? self.due_ns - now_ns : -1;
}

void spill_forget(void)
{
    memset(&self, 0, sizeof(self));
}
