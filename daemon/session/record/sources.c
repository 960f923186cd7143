#include "session/record/sources.h"

#include "base/params.h"
#include "base/text.h"
#include "proto/arena.h"
#include "proto/redact.h"

const char *const drop_cause_names[DROP_CAUSE_COUNT] = {
    [AGENT_DROP_RING_FULL] = "ring_full",
    [AGENT_DROP_NO_RING] = "no_ring",
    [AGENT_DROP_TOO_LARGE] = "too_large",
    [AGENT_DROP_TOO_DEEP] = "too_deep",
    [AGENT_DROP_INVALID] = "invalid_argument",
    [DROP_MALFORMED] = "malformed",
    [DROP_UNKNOWN_KIND] = "unknown_kind",
    [DROP_BACKLOG] = "backlog",
    [DROP_LIMIT] = "limit",
    [DROP_STORAGE] = "storage",
    [DROP_OTHER] = "other",
};

static void source_free(struct source *source)
{
    if (!source)
        return;
    VECTOR_FOREACH (name, &source->names)
        free(name->text);
    vector_clear(&source->names);
    VECTOR_FOREACH (name, &source->frame_names)
        free(*name);
    vector_clear(&source->frame_names);
    vector_clear(&source->threads);
    vector_clear(&source->ringless_threads);
    vector_clear(&source->inner_threads);
    json_decref(source->facts);
    free(source);
}
DEFINE_AUTO(source)

struct source *sources_add(struct sources *sources, pid_t pid, int64_t joined_ns)
{
    AUTO(source) source = calloc(1, sizeof(*source));

    if (!source || !vector_push(&sources->all, source)) {
        writer_fail_for_memory(sources->writer);
        return NULL;
    }
    *source = (struct source){
        .row = (int64_t)sources->all.count,
        .pid = pid,
        .device = -1,
        .joined_ns = joined_ns,
        .left_ns = UNKNOWN,
        .tied_ns = -INT64_MAX,
        .facts = json_object(),
        .is_dirty = true,
    };
    source_add_name(sources, source, UNNAMED);
    return TAKE(source);
}

static void instance_clear(struct served_copy *instance)
{
    free(instance->name);
    free(instance->copy);
    free(instance->label);
}

void sources_clear(struct sources *sources)
{
    VECTOR_FOREACH (source, &sources->all)
        source_free(*source);
    VECTOR_FOREACH (instance, &sources->instances)
        instance_clear(instance);
    vector_clear(&sources->all);
    vector_clear(&sources->instances);
}

void source_add_name(struct sources *sources, struct source *source, const char *text)
{
    struct source_name name = { .text = strdup(text) };

    if (!name.text || !vector_push(&source->names, name)) {
        free(name.text);
        writer_fail_for_memory(sources->writer);
    }
}

void source_add_frame_name(struct sources *sources, struct source *source, const char *text)
{
    char *name = strdup(text);

    if (!name || !vector_push(&source->frame_names, name)) {
        free(name);
        writer_fail_for_memory(sources->writer);
    }
}

const char *source_frame_name(const struct source *source, uint32_t number)
{
    return number - 1 < source->frame_names.count ? source->frame_names.items[number - 1] : UNNAMED;
}

void source_set_fact(struct sources *sources, struct source *source, const char *key,
                     const char *given)
{
    char value[CATALOG_VALUE_MAX + 1];

    redact_fact(value, sizeof(value), key, given);
    text_repair(value, strlen(value));
    if (value[0] && json_object_size(source->facts) >= SOURCE_FACTS_MAX &&
        !json_object_get(source->facts, key)) {
        writer_warn(sources->writer, "too_many_facts",
                    "pid %d stated more than %d facts; the rest are left out", source->pid,
                    SOURCE_FACTS_MAX);
    } else if (value[0]) {
        json_object_set_new(source->facts, key, json_string(value));
        writer_put(sources->writer, "REPLACE INTO process_facts VALUES (?, ?, ?)",
                   INTEGER(source->row), TEXT(key), TEXT(value));
    } else {
        json_object_del(source->facts, key);
        writer_put(sources->writer, "DELETE FROM process_facts WHERE process = ? AND key = ?",
                   INTEGER(source->row), TEXT(key));
    }
    source->is_misplaced |=
        text_equal(key, "instance") || text_equal(key, "instance_id") || text_equal(key, FACT_COPY);
    source->is_dirty = true;
}

const char *facts_copy(const json_t *facts)
{
    return params_text(facts, "instance_id",
                       params_text(facts, FACT_COPY, params_text(facts, "container.id", "")));
}

/* All its processes turned out to belong to others. It has no row, and its label is free. */
static bool is_vacant(const struct served_copy *instance)
{
    return !instance->processes && !instance->has_requests;
}

static void write_instance(struct sources *sources, const struct served_copy *instance)
{
    int64_t row = instance - sources->instances.items + 1;

    if (is_vacant(instance))
        writer_put(sources->writer, "DELETE FROM instances WHERE id = ?", INTEGER(row));
    else
        writer_put(sources->writer,
                   "INSERT OR IGNORE INTO instances SELECT ?1, iif(EXISTS (SELECT 1 FROM instances "
                   "WHERE name = ?2), ?2 || '#' || hex(randomblob(4)), ?2)",
                   INTEGER(row), TEXT(instance->label));
}

/* These give NULL without memory. */

static struct served_copy *add_instance(struct sources *sources, const char *name, const char *copy,
                                        int namesakes)
{
    struct served_copy instance = { strdup(name), strdup(copy),
                                    namesakes ? text_format("%s#%d", name, namesakes + 1)
                                              : strdup(name) };

    if (instance.name && instance.copy && instance.label &&
        vector_push(&sources->instances, instance))
        return &sources->instances.items[sources->instances.count - 1];
    instance_clear(&instance);
    return NULL;
}

static struct served_copy *reuse_instance(struct served_copy *instance, const char *copy)
{
    char *kept = strdup(copy);

    if (!kept)
        return NULL;
    free(instance->copy);
    instance->copy = kept;
    return instance;
}

static struct served_copy *find_instance(struct sources *sources, const char *name,
                                         const char *copy)
{
    struct served_copy *vacant = NULL;
    int namesakes = 0;

    VECTOR_FOREACH (instance, &sources->instances) {
        if (!text_equal(instance->name, name))
            continue;
        if (is_vacant(instance))
            vacant = vacant ?: instance;
        else if (text_equal(instance->copy, copy))
            return instance;
        namesakes++;
    }
    return vacant ? reuse_instance(vacant, copy) : add_instance(sources, name, copy, namesakes);
}

static void leave_instance(struct sources *sources, struct source *source)
{
    struct served_copy *instance = &sources->instances.items[source->instance - 1];

    source->instance = 0;
    instance->processes--;
    if (is_vacant(instance))
        write_instance(sources, instance);
}

static void enter_instance(struct sources *sources, struct source *source)
{
    struct served_copy *instance = find_instance(
        sources, params_text(source->facts, "instance", "unnamed"), facts_copy(source->facts));

    if (!instance) {
        writer_fail_for_memory(sources->writer);
        return;
    }
    source->instance = instance - sources->instances.items + 1;
    source->is_misplaced = false;
    if (instance->processes++ == 0)
        write_instance(sources, instance);
}

/* All leave before any enters, so that a copy that moves as a whole keeps its label. */
static void place_all(struct sources *sources)
{
    VECTOR_FOREACH (source, &sources->all)
        if ((*source)->instance && (*source)->is_misplaced)
            leave_instance(sources, *source);
    VECTOR_FOREACH (source, &sources->all)
        if (!(*source)->instance)
            enter_instance(sources, *source);
}

int64_t source_instance(struct sources *sources, struct source *source)
{
    if (!source->instance || source->is_misplaced)
        place_all(sources);
    if (source->instance)
        sources->instances.items[source->instance - 1].has_requests = true;
    return source->instance;
}

int64_t facts_number(const json_t *facts, const char *key)
{
    const char *text = params_text(facts, key, "");
    char *end;
    long number = strtol(text, &end, 10);

    return end == text || *end || number < 0 || number > INT32_MAX ? UNKNOWN : number;
}

int64_t facts_job_rank(const json_t *facts)
{
    int64_t rank = facts_number(facts, "job_rank");

    return rank >= 0 ? rank : facts_number(facts, "rank");
}

static void flush_source(struct sources *sources, struct source *source, int64_t origin_ns)
{
    const struct receipt *receipt = &source->receipt;

    writer_put(
        sources->writer,
        "REPLACE INTO processes VALUES (?, ?, ?, ?, ?, ?, max(?, 0), max(?, 0), ?, ?)",
        INTEGER(source->row), INTEGER(source->instance), INTEGER(source->pid),
        TEXT(params_text(source->facts, "role", NULL)),
        INTEGER(facts_number(source->facts, "rank")),
        INTEGER(source->device >= 0 ? source->device : facts_number(source->facts, "device")),
        INTEGER(source->joined_ns - origin_ns),
        INTEGER(source->left_ns == UNKNOWN ? UNKNOWN : source->left_ns - origin_ns),
        INTEGER(receipt->produced), INTEGER(receipt->stored));
    for (int cause = 0; cause < DROP_CAUSE_COUNT; cause++)
        if (receipt->dropped[cause])
            writer_put(sources->writer, "REPLACE INTO process_drops VALUES (?, ?, ?)",
                       INTEGER(source->row), TEXT(drop_cause_names[cause]),
                       INTEGER(receipt->dropped[cause]));
}

void sources_flush(struct sources *sources, int64_t origin_ns)
{
    place_all(sources);
    VECTOR_FOREACH (each, &sources->all) {
        struct source *source = *each;

        if (source->is_dirty ||
            memcmp(&source->receipt, &source->committed, sizeof(struct receipt)) != 0)
            flush_source(sources, source, origin_ns);
    }
}

void sources_note_commit(struct sources *sources)
{
    VECTOR_FOREACH (source, &sources->all) {
        (*source)->committed = (*source)->receipt;
        (*source)->is_dirty = false;
    }
}

void sources_retreat(struct sources *sources)
{
    VECTOR_FOREACH (each, &sources->all) {
        struct source *source = *each;

        source->receipt.dropped[DROP_STORAGE] += source->receipt.stored - source->committed.stored;
        source->receipt.stored = source->committed.stored;
    }
    /* Their rows may have gone with the commit. */
    VECTOR_FOREACH (instance, &sources->instances)
        write_instance(sources, instance);
}
