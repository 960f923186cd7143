#include "base/spool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "base/files.h"

#define SORT_RUN_SIZE (2 << 20)

struct spool_page {
    void *memory; /* or else it is in the file, */
    off_t offset; /* here */
};

/* The file is open while it holds a page. */
static struct {
    pthread_mutex_t lock;
    size_t memory_pages, file_pages;
    int fd;
    off_t size;
    VECTOR(off_t) vacant;
} pager = { PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

static _Atomic uint64_t read_failures;

static int open_file(void)
{
    return files_open_scratch(getenv("TMPDIR") ?: "/var/tmp");
}

/* A place in the file, or -1 for a page that stays in memory. */
static off_t place_page(bool may_use_file)
{
    off_t offset = -1;

    pthread_mutex_lock(&pager.lock);
    if (may_use_file && pager.memory_pages >= SPOOL_MEMORY / SPOOL_PAGE_SIZE &&
        (pager.fd >= 0 || (pager.fd = open_file()) >= 0)) {
        offset = pager.vacant.count ? pager.vacant.items[--pager.vacant.count] : pager.size;
        pager.size = MAX(pager.size, offset + SPOOL_PAGE_SIZE);
        pager.file_pages++;
    } else {
        pager.memory_pages++;
    }
    pthread_mutex_unlock(&pager.lock);
    return offset;
}

static void release_page(struct spool_page page)
{
    AUTO_CLOSE int fd = -1; /* closing a large file takes a while, so not under the lock */

    pthread_mutex_lock(&pager.lock);
    if (page.memory) {
        pager.memory_pages--;
    } else if (--pager.file_pages > 0) {
        (void)vector_push(&pager.vacant, page.offset);
    } else {
        fd = TAKE_FD(pager.fd);
        pager.size = 0;
        vector_clear(&pager.vacant);
    }
    pthread_mutex_unlock(&pager.lock);
    free(page.memory);
}

/* Turns the full tail into a page. */
static bool close_tail(struct spool *spool)
{
    if (!vector_reserve(&spool->pages, 1))
        return false;

    struct spool_page page = { .offset = place_page(true) };
    if (page.offset >= 0 &&
        pwrite(pager.fd, spool->tail, SPOOL_PAGE_SIZE, page.offset) != SPOOL_PAGE_SIZE) {
        release_page(page);
        page.offset = place_page(false);
    }
    if (page.offset < 0) {
        page.memory = TAKE(spool->tail);
        spool->tail_capacity = 0;
    }
    spool->pages.items[spool->pages.count++] = page;
    spool->tail_count = 0;
    return true;
}

bool spool_grow(struct spool *spool, size_t item_size)
{
    size_t page_items = SPOOL_PAGE_SIZE / item_size;

    spool->item_size = item_size;
    if (spool->tail_count == page_items && !close_tail(spool))
        return false;
    if (spool->tail_count < spool->tail_capacity)
        return true;

    /* Most spools stay short. */
    size_t capacity = MIN(MAX(2 * spool->count, 8), page_items);
    size_t used = spool->tail_count * item_size;
    size_t size = capacity < page_items ? capacity * item_size : SPOOL_PAGE_SIZE;
    char *tail = realloc(spool->tail, size);
    if (!tail)
        return false;
    memset(tail + used, 0, size - used); /* or padding would carry the heap's past to the disk */
    spool->tail = tail;
    spool->tail_capacity = capacity;
    return true;
}

void spool_clear(void *any)
{
    struct spool *spool = any;

    VECTOR_FOREACH (page, &spool->pages)
        release_page(*page);
    free(spool->pages.items);
    free(spool->tail);
    *spool = (struct spool){ 0 };
}

static const char *read_page(const struct spool_page *page, char buffer[static SPOOL_PAGE_SIZE])
{
    if (page->memory)
        return page->memory;
    if (pread(pager.fd, buffer, SPOOL_PAGE_SIZE, page->offset) != SPOOL_PAGE_SIZE) {
        memset(buffer, 0, SPOOL_PAGE_SIZE);
        read_failures++;
    }
    return buffer;
}

bool spool_turn_page(struct spool_cursor *cursor, size_t index)
{
    const struct spool *spool = cursor->spool;

    if (index >= spool->count)
        return false;

    size_t page_items = SPOOL_PAGE_SIZE / spool->item_size, page = index / page_items;
    cursor->first = page * page_items;
    cursor->count = MIN(page_items, spool->count - cursor->first);
    cursor->items = page < spool->pages.count ? read_page(&spool->pages.items[page], cursor->buffer)
                                              : spool->tail;
    return true;
}

uint64_t spool_read_failures(void)
{
    return read_failures;
}

int spool_check(uint64_t failures_before, struct error *error)
{
    if (failures_before == read_failures)
        return 0;
    return error_set(error, -EIO, "storage",
                     "cannot read a temporary file; check the disk that holds $TMPDIR or /var/tmp");
}

/* Sorting: runs are sorted in memory, and then merged through a heap. */

typedef int comparison(const void *a, const void *b);

struct run {
    const void *head;
    size_t end;
    struct spool_cursor cursor;
};

static bool append(struct spool *spool, const void *item, size_t item_size)
{
    if (spool->tail_count == spool->tail_capacity && !spool_grow(spool, item_size))
        return false;
    memcpy((char *)spool->tail + spool->tail_count++ * item_size, item, item_size);
    spool->count++;
    return true;
}

static bool is_sorted(const struct spool *spool, comparison *compare)
{
    struct spool_cursor behind = { spool }, ahead = { spool, 1 };

    for (const void *item; (item = spool_next(&ahead));)
        if (compare(spool_next(&behind), item) > 0)
            return false;
    return true;
}

static bool sort_runs(const struct spool *spool, struct spool *runs, size_t run_items,
                      comparison *compare)
{
    size_t size = spool->item_size;
    AUTO_FREE char *items = malloc(run_items * size);
    struct spool_cursor cursor = { spool };

    while (items && cursor.index < spool->count) {
        size_t count = MIN(run_items, spool->count - cursor.index);

        for (size_t i = 0; i < count; i++)
            memcpy(items + i * size, spool_next(&cursor), size);
        qsort(items, count, size, compare);
        for (size_t i = 0; i < count; i++)
            if (!append(runs, items + i * size, size))
                return false;
    }
    return items;
}

static bool precedes(const struct run *a, const struct run *b, comparison *compare)
{
    return (compare(a->head, b->head) ?: ORDER(a, b)) < 0;
}

static void sift_down(struct run **heap, size_t count, size_t at, comparison *compare)
{
    struct run *run = heap[at];

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(heap[child + 1], heap[child], compare);
        if (!precedes(heap[child], run, compare))
            break;
        heap[at] = heap[child];
    }
    heap[at] = run;
}

static bool merge_runs(const struct spool *runs, struct spool *spool, size_t run_items,
                       comparison *compare)
{
    size_t count = (runs->count + run_items - 1) / run_items;
    AUTO_FREE struct run *all = calloc(count, sizeof(*all));
    AUTO_FREE struct run **heap = calloc(count, sizeof(struct run *));

    if (!all || !heap)
        return false;
    for (size_t i = count; i-- > 0;) {
        all[i].cursor = (struct spool_cursor){ runs, i * run_items };
        all[i].end = MIN((i + 1) * run_items, runs->count);
        all[i].head = spool_next(&all[i].cursor);
        heap[i] = &all[i];
        sift_down(heap, count, i, compare);
    }
    while (count > 0) {
        struct run *run = heap[0];

        if (!append(spool, run->head, runs->item_size))
            return false;
        if (run->cursor.index < run->end)
            run->head = spool_next(&run->cursor);
        else
            heap[0] = heap[--count];
        sift_down(heap, count, 0, compare);
    }
    return true;
}

bool spool_sort(void *any, comparison *compare)
{
    struct spool *spool = any;
    AUTO_SPOOL struct spool runs = { 0 };

    if (spool->count < 2 || is_sorted(spool, compare))
        return true;

    size_t run_items = MIN(SORT_RUN_SIZE / spool->item_size, spool->count);
    if (!sort_runs(spool, &runs, run_items, compare))
        return false;
    spool_clear(spool);
    return merge_runs(&runs, spool, run_items, compare);
}
