#include "import/operators/sightings.h"

#include "import/operators/origins.h"

#define LABELS_KEPT 4096

/* The labels that were read last, each in the place that its id gives. */
struct labels {
    struct label {
        int64_t id;
        char *name, *detail;
    } kept[LABELS_KEPT];
};

void sightings_add(struct loader *loader, const struct sighting *sighting)
{
    struct output_state *now = &loader->now;
    bool is_on_device = sighting->role != ROLE_HOST_OPERATOR;

    if (is_on_device && !now->has_device_sightings)
        spool_clear(&now->sightings);
    now->has_device_sightings |= is_on_device;
    if (is_on_device == now->has_device_sightings && !spool_push(&now->sightings, *sighting))
        loader_fail_for_memory(loader);
    if (is_on_device && output_has(now->output, FILE_KERNELS))
        origins_add_place(loader, sighting->start_ns, sighting->track, sighting->stream);
    loader_cover(loader, sighting->start_ns, sighting->start_ns + sighting->duration_ns);
}

/* Older traces call vector kernels AI_CORE too, so the word counts only beside AI_VECTOR_CORE. */
static struct strview core_of(struct strview word, bool tells_cores_apart)
{
    static const char *const synonyms[][2] = {
        { "KERNEL_AICORE", "AI_CORE" },  { "KERNEL_AIVEC", "AI_VECTOR_CORE" },
        { "KERNEL_AICPU", "AI_CPU" },    { "KERNEL_MIX_AIC", "MIX_AIC" },
        { "KERNEL_MIX_AIV", "MIX_AIV" },
    };

    for (size_t i = 0; i < LENGTH(synonyms); i++)
        if (strview_is(word, synonyms[i][0]))
            return strview_of(synonyms[i][1]);
    return strview_is(word, "AI_CORE") && !tells_cores_apart ? strview_of(NULL) : word;
}

static void labels_free(struct labels *labels)
{
    for (size_t i = 0; labels && i < LABELS_KEPT; i++) {
        free(labels->kept[i].name);
        free(labels->kept[i].detail);
    }
    free(labels);
}
DEFINE_AUTO(labels)

static void copy_column(struct loader *loader, sqlite3_stmt *row, int column, char **copy)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    free(*copy);
    *copy = text ? strdup(text) ?: loader_fail_for_memory(loader) : NULL;
}

static const struct label *find_label(struct loader *loader, struct labels *labels, int64_t id)
{
    struct label *label = &labels->kept[(uint64_t)id % LABELS_KEPT];

    if (label->id == id)
        return label;

    sqlite3_stmt *row = writer_select(
        loader->writer, "SELECT name, detail FROM slice_labels WHERE id = ?", INTEGER(id));
    if (writer_next(loader->writer, row)) {
        label->id = id;
        copy_column(loader, row, 0, &label->name);
        copy_column(loader, row, 1, &label->detail);
    }
    return label;
}

static void read_sighting(const struct output_state *now, const struct sighting *sighting,
                          const struct label *label, struct kernel *kernel)
{
    struct strview detail = strview_of(label->detail);

    kernel_reset(kernel);
    kernel->texts[KERNEL_NAME] = strview_of(label->name);
    kernel->start_ns = sighting->start_ns + now->late_base_ns;
    kernel->duration_ns = sighting->duration_ns;
    kernel->track = sighting->track;
    kernel->device = sighting->device;
    kernel->stream = sighting->stream;
    if (sighting->role == ROLE_HOST_OPERATOR) {
        kernel->texts[KERNEL_TYPE] = kernel->texts[KERNEL_NAME];
        kernel->texts[KERNEL_CORE] = strview_of("CPU");
        kernel->texts[KERNEL_INPUT_SHAPES] = detail;
    } else {
        kernel->texts[KERNEL_CORE] = core_of(detail, now->tells_cores_apart);
    }
}

static int compare_starts(const void *a, const void *b)
{
    const struct sighting *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->track, right->track)
           ?: ORDER(right->duration_ns, left->duration_ns) ?: ORDER(left->label, right->label);
}

static int compare_threads(const void *a, const void *b)
{
    const struct sighting *left = a, *right = b;

    return ORDER(left->track, right->track) ?: compare_starts(a, b);
}

/* On a CPU, operators nest. Only a thread's outermost ones count, so that their times add up. */
void sightings_add_as_kernels(struct loader *loader)
{
    bool is_on_host = !loader->now.has_device_sightings;
    int64_t track = UNKNOWN, busy_until_ns = 0;
    AUTO(labels) labels = calloc(1, sizeof(*labels));
    struct kernel kernel;

    if (!labels ||
        !spool_sort(&loader->now.sightings, is_on_host ? compare_threads : compare_starts)) {
        loader_fail_for_memory(loader);
        return;
    }
    SPOOL_FOREACH (sighting, &loader->now.sightings) {
        if (is_on_host && sighting->track == track && sighting->start_ns < busy_until_ns)
            continue;
        track = sighting->track;
        busy_until_ns = sighting->start_ns + sighting->duration_ns;
        read_sighting(&loader->now, sighting, find_label(loader, labels, sighting->label), &kernel);
        if (is_time(kernel.start_ns))
            kernels_add(loader, &kernel);
    }
}
