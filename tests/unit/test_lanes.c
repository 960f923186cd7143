#include "output/lanes.h"
#include "random.h"
#include "suite.h"

#define SLICES 1000

struct slice {
    int64_t start, end;
};

START_TEST(a_slice_takes_the_first_free_lane)
{
    static int64_t ends[SLICES];
    struct lanes lanes = { 0 };
    uint64_t random = 1;

    for (int64_t start = 0; start < SLICES; start++) {
        int64_t end = start + random_below(&random, 100);
        ptrdiff_t expected = 0;

        while (ends[expected] > start)
            expected++;
        ends[expected] = end;
        ck_assert_int_eq(lanes_place(&lanes, start, end), expected);
    }
    lanes_clear(&lanes);
}
END_TEST

/* As a thread reports them, backwards. */
static void place_tree(struct nest *nest, struct slice slice, int depth, uint64_t *random)
{
    ck_assert(nest_place(nest, slice.start, slice.end));
    for (int64_t end = slice.end; depth > 0 && end > slice.start;) {
        int64_t start = slice.start + random_below(random, end - slice.start);

        place_tree(nest, (struct slice){ start, end }, depth - 1, random);
        end = start - random_below(random, 2);
    }
}

START_TEST(nested_spans_share_one_lane)
{
    struct nest nest = { 0 };
    uint64_t random = 1;

    for (int64_t end = 100000; end > 0; end -= 1000)
        place_tree(&nest, (struct slice){ end - 1000, end }, 5, &random);
}
END_TEST

START_TEST(spans_in_any_order_never_cross_or_come_before_their_parent)
{
    static struct slice placed[SLICES];
    struct nest nest = { 0 };
    uint64_t random = 1;
    size_t count = 0;

    for (int64_t i = SLICES; i > 0; i--) {
        int64_t end = 10 * i + random_below(&random, 50);
        struct slice slice = { end - random_below(&random, 40), end };

        if (!nest_place(&nest, slice.start, slice.end))
            continue;
        for (const struct slice *earlier = placed; earlier < placed + count; earlier++)
            if (slice.end > earlier->start)
                ck_assert(slice.start >= earlier->start && slice.end <= earlier->end);
        placed[count++] = slice;
    }
    ck_assert_uint_gt(count, SLICES / 10);
    ck_assert_uint_lt(count, SLICES);
}
END_TEST

START_TEST(depth_is_bounded)
{
    struct nest nest = { 0 };

    for (int i = 0; i < NEST_DEPTH_MAX; i++)
        ck_assert(nest_place(&nest, i, 1000 - i));
    ck_assert(!nest_place(&nest, 500, 501));
}
END_TEST

SUITE("lanes", a_slice_takes_the_first_free_lane, nested_spans_share_one_lane,
      spans_in_any_order_never_cross_or_come_before_their_parent, depth_is_bounded)
