#include "import/operators/origins.h"

#include <sys/param.h>

struct origin {
    int64_t start_ns; /* the operator's */
    int64_t kind, track;
    int64_t detail; /* a place's stream, or a launch's time */
};

#define AT_ONE_TIME_MAX 256 /* or a file with one time throughout would take quadratic time */
#define PAGE_ORIGINS (SPOOL_PAGE_SIZE / sizeof(struct origin))

void origins_add_arrow_end(struct loader *loader, struct arrow_end end)
{
    if (!spool_push(&loader->now.arrow_ends, end))
        loader_fail_for_memory(loader);
}

static void add(struct loader *loader, struct origin origin)
{
    if (!spool_push(&loader->now.origins, origin))
        loader_fail_for_memory(loader);
}

void origins_add_place(struct loader *loader, int64_t start_ns, int64_t track, int64_t stream)
{
    add(loader, (struct origin){ start_ns, ORIGIN_PLACE, track, stream });
}

static int compare_ends(const void *a, const void *b)
{
    const struct arrow_end *left = a, *right = b;

    return ORDER(left->kind, right->kind)       ?: ORDER(left->id, right->id)
           ?: ORDER(left->is_head, right->is_head) ?: ORDER(left->time_ns, right->time_ns);
}

/* An arrow may have several heads. Of several tails, the earliest counts. */
static void join_arrows(struct loader *loader)
{
    struct output_state *now = &loader->now;
    struct arrow_end tail = { .kind = ORIGIN_PLACE };

    if (!spool_sort(&now->arrow_ends, compare_ends))
        loader_fail_for_memory(loader);
    SPOOL_FOREACH (end, &now->arrow_ends) {
        bool has_tail = tail.kind == end->kind && tail.id == end->id;

        if (!end->is_head && !has_tail)
            tail = *end;
        if (end->is_head && has_tail)
            add(loader, (struct origin){ end->time_ns + now->late_base_ns, end->kind, tail.track,
                                         tail.time_ns + now->late_base_ns });
    }
    spool_clear(&now->arrow_ends);
}

static int compare_origins(const void *a, const void *b)
{
    const struct origin *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->kind, right->kind)
           ?: ORDER(right->detail, left->detail) ?: ORDER(left->track, right->track);
}

void origins_prepare(struct loader *loader)
{
    struct output_state *now = &loader->now;

    join_arrows(loader);
    if (!spool_sort(&now->origins, compare_origins))
        loader_fail_for_memory(loader);

    struct spool_cursor *cursor = &now->origin_cursor;
    *cursor = spool_open(&now->origins);
    for (size_t i = 0; i < now->origins.count; i += PAGE_ORIGINS)
        if (!vector_push(&now->origin_pages, ((struct origin *)spool_at(cursor, i))->start_ns))
            loader_fail_for_memory(loader);
}

/* To the first origin from that time on. It reads one page, even if the kernels are in no order. */
static void seek(struct output_state *now, int64_t start_ns)
{
    struct spool_cursor *cursor = &now->origin_cursor;
    size_t pages = vector_count_before(&now->origin_pages, first_ns, *first_ns < start_ns);
    size_t first = (MAX(pages, 1) - 1) * PAGE_ORIGINS;
    VECTOR(const struct origin) page = { spool_at(cursor, first) };

    page.count = page.items ? MIN(PAGE_ORIGINS, now->origins.count - first) : 0;
    cursor->index = first + vector_count_before(&page, origin, origin->start_ns < start_ns);
}

static void apply(const struct origin *origin, struct kernel *kernel)
{
    struct launch *launch = origin->kind == ORIGIN_LAUNCH ? &kernel->launch : &kernel->call;

    if (origin->kind != ORIGIN_PLACE) {
        if (launch->track == UNKNOWN)
            *launch = (struct launch){ origin->track, origin->detail };
    } else if (kernel->stream == UNKNOWN) { /* two streams may start one in the same nanosecond */
        kernel->track = kernel->track != UNKNOWN ? kernel->track : origin->track;
        kernel->stream = origin->detail;
    }
}

static bool recall_at(struct output_state *now, int64_t start_ns, struct kernel *kernel)
{
    const struct origin *origin;
    size_t count = 0;

    seek(now, start_ns);
    while ((origin = spool_next(&now->origin_cursor)) && origin->start_ns == start_ns &&
           count++ < AT_ONE_TIME_MAX)
        apply(origin, kernel);
    return count > 0;
}

/* The vendor rounds a time for the table and for the trace apart, so they may differ by 1 ns. */
void origins_recall(struct loader *loader, struct kernel *kernel)
{
    static const int errors_ns[] = { 0, 1, -1 };

    for (size_t i = 0; loader->now.origin_pages.count > 0 && i < LENGTH(errors_ns); i++)
        if (recall_at(&loader->now, kernel->start_ns + errors_ns[i], kernel))
            return;
}
