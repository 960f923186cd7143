#include "cli/files/archive_index.h"

#include <dirent.h>

#include "base/params.h"
#include "base/text.h"
#include "cli/files/paths.h"
#include "session/rows.h"

#define NODES_IN_SOURCE 3 /* where a stamp's source has the number of merged nodes */

void archive_index_clear(struct archive_index *index)
{
    json_decref(index->stems);
    json_decref(index->counts);
}

void archive_index_add(struct archive_index *index, json_t *parts, const char *stem)
{
    const char *part;
    json_t *unused;

    json_object_foreach (parts, part, unused)
        json_object_set_new(index->stems, part, json_string(stem));
    json_object_set_new(index->counts, stem, json_integer((json_int_t)json_object_size(parts)));
}

/* Returns 1 if the next stamp needs reading too. Single nodes' sessions never overlap. */
static int read_stamp(struct archive_index *index, const char *folder, const char *stem,
                      bool is_of_merged, struct error *error)
{
    AUTO_FREE char *path = text_format("%s/" ARCHIVE_STAMPS "/%s", folder, stem);
    json_auto_t *stamp = path && stem[0] != '.' ? json_load_file(path, 0, NULL) : NULL;
    const json_t *nodes = json_array_get(json_object_get(stamp, "source"), NODES_IN_SOURCE);

    if (!nodes)
        return 1;
    if ((json_integer_value(nodes) > 0) != is_of_merged)
        return error_set(error, -EINVAL, "other_kind",
                         "%s holds %s sessions, and a merged session repeats its nodes' rows; "
                         "choose another folder, or %s --merged",
                         folder, is_of_merged ? "single nodes'" : "merged",
                         is_of_merged ? "leave out" : "give");
    archive_index_add(index, json_object_get(stamp, "parts"), stem);
    return is_of_merged;
}

int archive_index_read(struct archive_index *index, const char *folder, bool is_of_merged,
                       struct error *error)
{
    AUTO_FREE char *path = path_join(folder, ARCHIVE_STAMPS);

    *index = (struct archive_index){ json_object(), json_object() };
    if (!path || !index->stems || !index->counts)
        return error_no_memory(error);

    DIR *stamps = opendir(path); /* if it cannot be read, the first write says why */
    int r = stamps != NULL;

    for (struct dirent *file; r > 0 && (file = readdir(stamps));)
        r = read_stamp(index, folder, file->d_name, is_of_merged, error);
    if (stamps)
        closedir(stamps);
    return r < 0 ? r : 0;
}

int archive_parts_of(struct session *session, json_t **ret, struct error *error)
{
    return rows_pairs(session, "SELECT session || '@' || name, 1 FROM nodes", 0, ret, error);
}

/* The groups of one capture, merged apart, all have its id. */
static void make_free(const struct archive_index *index, char stem[ARCHIVE_STEM_SIZE])
{
    size_t length = strlen(stem);

    for (int group = 2; params_integer(index->counts, stem, 0) > 0; group++)
        snprintf(stem + length, ARCHIVE_STEM_SIZE - length, "-%d", group);
}

int archive_index_place(const struct archive_index *index, json_t *parts,
                        char stem[ARCHIVE_STEM_SIZE], struct error *error)
{
    const char *part, *holder = NULL, *example = NULL;
    bool has_one_holder = true;
    size_t held = 0;
    json_t *unused;

    json_object_foreach (parts, part, unused) {
        const char *found = params_text(index->stems, part, NULL);

        if (!found)
            continue;
        has_one_holder &= !holder || text_equal(holder, found);
        holder = found;
        example = part;
        held++;
    }
    if (!holder) {
        make_free(index, stem);
        return 1;
    }
    if (has_one_holder && (int64_t)held == params_integer(index->counts, holder, 0)) {
        snprintf(stem, ARCHIVE_STEM_SIZE, "%s", holder);
        return 1;
    }
    if (held == json_object_size(parts))
        return 0;
    return error_set(error, -EEXIST, "overlapping_merge",
                     "session %.100s is in the archive already, merged with other nodes as %s; "
                     "archive this merge into another folder",
                     example, holder);
}
