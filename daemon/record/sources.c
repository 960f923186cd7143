#include "record/sources.h"

#include "base/params.h"
#include "base/text.h"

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
        .facts = json_object(),
        .is_dirty = true,
    };
    source_add_name(sources, source, "(unnamed)"); /* an agent's name 0 */
    return TAKE(source);
}

static void instance_clear(struct served_copy *instance)
{
    free(instance->name);
    free(instance->copy_id);
    free(instance->container);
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

void source_set_fact(struct sources *sources, struct source *source, const char *key,
                     const char *value)
{
    if (json_object_size(source->facts) >= SOURCE_FACTS_MAX &&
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
    if (text_equal(key, "instance") || text_equal(key, "instance_id"))
        source->instance = 0;
    source->is_dirty = true;
}

/* A second copy that is served under a name is called NAME#2. */
static int64_t add_instance(struct sources *sources, const char *name, const char *copy_id,
                            const char *container, int copies)
{
    struct served_copy instance = { strdup(name), strdup(copy_id), strdup(container) };

    if (!instance.name || !instance.copy_id || !instance.container ||
        !vector_push(&sources->instances, instance)) {
        instance_clear(&instance);
        writer_fail_for_memory(sources->writer);
        return 0;
    }

    AUTO_FREE char *label = copies ? text_format("%s#%d", name, copies + 1) : strdup(name);
    int64_t row = (int64_t)sources->instances.count;
    writer_put(sources->writer,
               "INSERT OR IGNORE INTO instances SELECT ?1, iif(EXISTS (SELECT 1 FROM instances "
               "WHERE name = ?2), ?2 || '#' || hex(randomblob(4)), ?2)",
               INTEGER(row), TEXT(label));
    return row;
}

bool is_same_copy(const char *id, const char *container, const char *other_id,
                  const char *other_container)
{
    return id[0] && other_id[0] ? text_equal(id, other_id) : text_equal(container, other_container);
}

static int64_t find_or_add_instance(struct sources *sources, const char *name, const char *copy_id,
                                    const char *container)
{
    int copies = 0;

    VECTOR_FOREACH (instance, &sources->instances) {
        if (!text_equal(instance->name, name))
            continue;
        copies++;
        if (!is_same_copy(copy_id, container, instance->copy_id, instance->container))
            continue;

        char *adopted = instance->copy_id[0] ? NULL : strdup(copy_id);
        if (adopted) {
            free(instance->copy_id);
            instance->copy_id = adopted;
        }
        return instance - sources->instances.items + 1;
    }
    return add_instance(sources, name, copy_id, container, copies);
}

int64_t source_instance(struct sources *sources, struct source *source)
{
    if (!source->instance)
        source->instance =
            find_or_add_instance(sources, params_text(source->facts, "instance", "unnamed"),
                                 params_text(source->facts, "instance_id", ""),
                                 params_text(source->facts, "container.id", ""));
    return source->instance;
}

int64_t facts_number(const json_t *facts, const char *key)
{
    const char *text = params_text(facts, key, "");
    char *end;
    long number = strtol(text, &end, 10);

    return end == text || *end || number < 0 || number > INT32_MAX ? UNKNOWN : number;
}

static void flush_source(struct sources *sources, struct source *source, int64_t origin_ns)
{
    const struct receipt *receipt = &source->receipt;
    int64_t instance = source_instance(sources, source);

    writer_put(
        sources->writer,
        "REPLACE INTO processes VALUES (?, ?, ?, ?, ?, ?, max(?, 0), max(?, 0), ?, ?)",
        INTEGER(source->row), INTEGER(instance), INTEGER(source->pid),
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
        writer_put(sources->writer, "INSERT OR IGNORE INTO instances VALUES (?, ?)",
                   INTEGER(instance - sources->instances.items + 1), TEXT(instance->name));
}
