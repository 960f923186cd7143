#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/spool.h"
#include "random.h"
#include "suite.h"

struct item {
    uint64_t key, serial;
    char filler[104]; /* so that a page has room to spare */
};

typedef SPOOL(struct item) item_list;

#define MANY (2 * SPOOL_MEMORY / sizeof(struct item))

static void fill(item_list *all, size_t count, int64_t keys)
{
    uint64_t random = count;
    bool is_whole = true;

    for (size_t i = 0; i < count; i++)
        is_whole &= spool_push(all, (struct item){ random_below(&random, keys), i });
    ck_assert(is_whole);
}

static void assert_as_filled(const item_list *all, size_t count, int64_t keys)
{
    uint64_t random = count;
    size_t serial = 0, right = 0;

    SPOOL_FOREACH (item, all)
        right += item->key == (uint64_t)random_below(&random, keys) && item->serial == serial++;
    ck_assert_uint_eq(right, count);
    ck_assert_uint_eq(all->count, count);
}

static int compare_keys(const void *a, const void *b)
{
    return ORDER(((const struct item *)a)->key, ((const struct item *)b)->key);
}

START_TEST(items_come_back_from_the_file_and_its_pages_are_reused)
{
    AUTO_SPOOL item_list kept = { 0 }, passing = { 0 };
    size_t before = mallinfo2().uordblks;

    fill(&kept, MANY, 1000);
    for (size_t count = 0; count < MANY; count = 7 * count + 1) {
        fill(&passing, count, 5);
        assert_as_filled(&passing, count, 5);
        spool_clear(&passing);
    }
    assert_as_filled(&kept, MANY, 1000);
    ck_assert_uint_lt(mallinfo2().uordblks - before, SPOOL_MEMORY + SPOOL_MEMORY / 8);
    ck_assert_uint_eq(spool_count_before(&kept, item, item->serial < MANY - 500), MANY - 500);
}
END_TEST

START_TEST(sorting_orders_every_item_once)
{
    static const size_t counts[] = { 0, 1, 2, 137, MANY };

    for (size_t i = 0; i < LENGTH(counts); i++) {
        AUTO_SPOOL item_list all = { 0 };
        AUTO_FREE bool *is_seen = calloc(counts[i] + 1, sizeof(*is_seen));
        uint64_t key = 0, right = 0;

        fill(&all, counts[i], 5000);
        ck_assert(spool_sort(&all, compare_keys));
        SPOOL_FOREACH (item, &all) {
            right += item->key >= key && !is_seen[item->serial];
            is_seen[item->serial] = true;
            key = item->key;
        }
        ck_assert_uint_eq(right, counts[i]);
    }
}
END_TEST

START_TEST(without_a_folder_for_the_file_nothing_is_lost)
{
    AUTO_SPOOL item_list all = { 0 };

    setenv("TMPDIR", "/dev/null", 1);
    fill(&all, MANY, 1000);
    unsetenv("TMPDIR");
    assert_as_filled(&all, MANY, 1000);
}
END_TEST

START_TEST(on_a_disk_that_fills_nothing_is_lost)
{
    AUTO_SPOOL item_list all = { 0 };
    struct rlimit usual;

    (void)signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1000000, usual.rlim_max });
    fill(&all, MANY, 1000);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_as_filled(&all, MANY, 1000);
}
END_TEST

SUITE("spool", items_come_back_from_the_file_and_its_pages_are_reused,
      sorting_orders_every_item_once, without_a_folder_for_the_file_nothing_is_lost,
      on_a_disk_that_fills_nothing_is_lost)
