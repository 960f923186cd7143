#include "session/annotation.h"

#include "base/json.h"
#include "base/text.h"
#include "session/start.h"
#include "session/writer.h"

const struct param annotation_params[] = {
    { "name", PARAM_TEXT, 0, WINDOW_TEXT_MAX, .help = "Its new name; empty for none" },
    { "labels", PARAM_PAIRS, 0, WINDOW_TEXT_MAX, .help = "Labels to set: key=value,..." },
    { "remove_labels", PARAM_LIST, 1, WINDOW_TEXT_MAX, .help = "The keys of labels to remove" },
    { 0 },
};

static void put_name(struct writer *writer, const json_t *params)
{
    const char *name = params_text(params, "name", NULL);

    if (name)
        writer_put(writer,
                   "UPDATE session SET name = nullif(?, '') WHERE name IS coalesce(?, name)",
                   TEXT(name), TEXT(params_text(params, "if_name", NULL)));
}

static void put_labels(struct writer *writer, const json_t *params)
{
    const char *key;
    json_t *value;
    size_t i;

    json_array_foreach (json_at(params, "remove_labels"), i, value)
        writer_put(writer, "DELETE FROM labels WHERE key = ?", TEXT(json_string_value(value)));
    json_object_foreach (json_at(params, "labels"), key, value)
        writer_put(writer, "REPLACE INTO labels VALUES (?, ?)", TEXT(key),
                   TEXT(json_string_value(value)));
}

static int write_draft(void *params, const char *draft, struct error *error)
{
    AUTO(writer) writer = NULL;
    int r = writer_amend(&writer, draft, error);

    if (r < 0)
        return r;
    session_distrust(writer_database(writer));
    put_name(writer, params);
    put_labels(writer, params);
    writer_execute(writer, "COMMIT");
    return writer_check(writer, error);
}

static int check_label_count(const json_t *session, const json_t *params, struct error *error)
{
    json_auto_t *labels = json_copy(json_at(session, "labels"));
    size_t before = json_object_size(labels), i;
    json_t *key;

    json_array_foreach (json_at(params, "remove_labels"), i, key)
        json_object_del(labels, json_string_value(key));
    json_object_update(labels, json_at(params, "labels"));
    if (json_object_size(labels) > PARAM_ITEMS_MAX && json_object_size(labels) > before)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "a session may have up to %d labels; remove some", PARAM_ITEMS_MAX);
    return 0;
}

/* Else the copy would end a window that is recording. */
static int check_room(const struct store *store, const json_t *session, int64_t min_free_bytes,
                      struct error *error)
{
    int64_t free_bytes = store_free_bytes(store);

    if (free_bytes >= 0 && free_bytes - params_integer(session, "size_bytes", 0) < min_free_bytes)
        return error_set(error, -ENOSPC, "disk_full",
                         "a session is changed in a copy, which would leave the disk of %s under "
                         "min_free_space; free some space",
                         store_folder(store));
    return 0;
}

int annotation_apply(struct store *store, const char *id, const json_t *params,
                     int64_t min_free_bytes, struct error *error)
{
    json_auto_t *session = NULL;

    if (json_object_size(params) == 0)
        return error_set(error, -EINVAL, "missing_parameter",
                         "say what to change: name=TEXT, labels=KEY=VALUE or remove_labels=KEY");

    /* What cannot be read, such as a file of a later format, is not written either. */
    int r = store_describe(store, id, &session, error);
    r = r ?: check_label_count(session, params, error);
    r = r ?: check_room(store, session, min_free_bytes, error);
    return r ?: store_amend(store, id, write_draft, (void *)params, error);
}
