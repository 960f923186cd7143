#include "session/listing.h"

#include "base/json.h"
#include "base/text.h"
#include "session/start.h"

const struct param listing_params[] = {
    { "search", PARAM_TEXT, 0, WINDOW_TEXT_MAX,
      .help = "Only those with all of these words in their id, name, state or labels" },
    { "pinned", PARAM_BOOLEAN, .help = "Only those that are pinned, or with false the others" },
    { "limit", PARAM_INTEGER, 0, 1e6, .help = "At most this many" },
    { "offset", PARAM_INTEGER, 0, 1e15, .help = "Skip this many" },
    { 0 },
};

/* NULL if it has just been deleted. */
static json_t *describe(struct store *store, const char *id)
{
    struct error problem;
    json_t *session = NULL;
    int r = store_describe(store, id, &session, &problem);

    if (r < 0 && r != -ENOENT)
        return json_pack("{s:s, s:s, s:b}", "id", id, "error", problem.message, "pinned",
                         store_is_pinned(store, id));
    return session;
}

static bool has_word(const json_t *session, const char *word)
{
    static const char *const fields[] = { "id", "name", "state", "level", "stop_reason" };
    const char *key;
    json_t *value;

    for (size_t i = 0; i < LENGTH(fields); i++)
        if (strcasestr(json_text_at(session, fields[i]), word))
            return true;
    json_object_foreach (json_at(session, "labels"), key, value) {
        AUTO_FREE char *label = text_format("%s=%s", key, json_string_value(value) ?: "");

        if (label && strcasestr(label, word))
            return true;
    }
    return false;
}

static bool has_words(const json_t *session, const char *search)
{
    char words[WINDOW_TEXT_MAX + 1], *rest = words;

    snprintf(words, sizeof(words), "%s", search);
    for (const char *word; (word = strsep(&rest, " \t"));)
        if (!has_word(session, word))
            return false;
    return true;
}

int listing_build(struct store *store, const json_t *params, json_t **ret, struct error *error)
{
    AUTO_VECTOR session_files files = { 0 };
    json_auto_t *page = json_array();
    const char *search = params_text(params, "search", "");
    int64_t offset = params_integer(params, "offset", 0), total = 0;
    int64_t limit = params_integer(params, "limit", -1);
    int64_t end = limit < 0 ? INT64_MAX : offset + limit;
    int r = store_files(store, &files, error);

    if (r < 0)
        return r;
    VECTOR_FOREACH (file, &files) {
        bool is_pinned = store_is_pinned(store, file->id);
        bool is_on_page = total >= offset && total < end;

        if (params_flag(params, "pinned", is_pinned) != is_pinned)
            continue;
        if (!is_on_page && !search[0]) { /* counted without being opened */
            total++;
            continue;
        }

        json_auto_t *session = describe(store, file->id);
        if (!session || !has_words(session, search))
            continue;
        total++;
        if (is_on_page && json_array_append(page, session) < 0)
            return error_no_memory(error);
    }
    *ret = json_pack("{s:I, s:I, s:o, s:o, s:O}", "total", (json_int_t)total, "offset",
                     (json_int_t)offset, "limit", json_count_or_null(limit), "next_offset",
                     json_count_or_null(limit && end < total ? end : -1), "sessions", page);
    return *ret ? 0 : error_no_memory(error);
}
