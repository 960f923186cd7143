#include "analysis/stacks/calls.h"

#include "analysis/stacks/owners.h"
#include "analysis/stacks/waits.h"
#include "base/json.h"
#include "base/text.h"

void call_tree_clear(struct call_tree *tree)
{
    VECTOR_FOREACH (function, &tree->functions) {
        free(function->qualified_name);
        free(function->file);
    }
    vector_clear(&tree->functions);
    vector_clear(&tree->frames);
    vector_clear(&tree->calls);
}

static bool is_latest_function(const struct call_tree *tree, const char *name, const char *file)
{
    size_t count = tree->functions.count;
    const struct function *latest = count ? &tree->functions.items[count - 1] : NULL;

    return latest && text_equal(latest->qualified_name, name) && text_equal(latest->file, file);
}

/* The rows of one function come together. */
static bool add_frame(void *context, sqlite3_stmt *row)
{
    struct call_tree *tree = context;
    AUTO_FREE char *name = row_copy_text(row, 1);
    AUTO_FREE char *file = row_copy_text(row, 2);

    if (!name || !file)
        return false;
    if (!is_latest_function(tree, name, file) &&
        !vector_push(&tree->functions, (struct function){ TAKE(name), TAKE(file) }))
        return false;
    return vector_push(&tree->frames,
                       (struct frame){ sqlite3_column_int64(row, 0),
                                       (int32_t)tree->functions.count - 1, row_count(row, 3) });
}

static int compare_frames(const void *a, const void *b)
{
    return ORDER(((const struct frame *)a)->id, ((const struct frame *)b)->id);
}

static int classify_functions(struct call_tree *tree, struct session *session, struct error *error)
{
    CLEANUP(owners_clear) struct owners owners = { 0 };
    int r = owners_load(&owners, session, error);

    VECTOR_FOREACH (function, &tree->functions) {
        owners_assign(&owners, function);
        function->wait = wait_of_function(function);
    }
    return r;
}

static bool add_call(void *context, sqlite3_stmt *row)
{
    struct call_tree *tree = context;
    int64_t caller_id = sqlite3_column_int64(row, 1), frame_id = sqlite3_column_int64(row, 2);
    ptrdiff_t frame = rows_find(&tree->frames, frame_id);
    ptrdiff_t caller =
        sqlite3_column_type(row, 1) == SQLITE_NULL ? -1 : rows_find(&tree->calls, caller_id);
    struct call call = { .caller = CALL_NONE, .culprit = CALL_NONE };

    if (frame < 0)
        return true;
    if (caller >= 0 && tree->calls.items[caller].depth < CALLS_DEPTH_MAX) {
        call = tree->calls.items[caller];
        call.caller = (int32_t)caller;
    }

    const struct function *function = &tree->functions.items[tree->frames.items[frame].function];
    call.id = sqlite3_column_int64(row, 0);
    call.frame = (int32_t)frame;
    call.depth++;
    call.waits |= 1 << function->wait;
    call.is_in_engine |= function->owner == OWNER_ENGINE;
    if (function->owner != OWNER_LIBRARY)
        call.culprit = (int32_t)tree->calls.count;
    return vector_push(&tree->calls, call);
}

// clang-format off
static const char frames_sql[] =
    "SELECT * FROM (SELECT id, " CALLS_TEXT("function") " AS name, " CALLS_TEXT("file") " AS file, "
    "line FROM frames ORDER BY id LIMIT " TEXT_OF(CALLS_FRAMES_MAX) ") ORDER BY file, name";
static const char calls_sql[] =
    "SELECT id, parent, frame FROM stack_nodes ORDER BY id LIMIT " TEXT_OF(CALLS_MAX);
// clang-format on

int call_tree_load(struct call_tree *tree, struct session *session, struct error *error)
{
    int r = rows_read(session, frames_sql, add_frame, tree, error);

    vector_sort(&tree->frames, compare_frames);
    if (r >= 0)
        r = classify_functions(tree, session, error);
    return r < 0 ? r : rows_read(session, calls_sql, add_call, tree, error);
}

json_t *function_describe(const struct function *function, int32_t line)
{
    return json_pack("{s:s, s:s, s:s, s:o, s:s, s:s}", "name", function->name, "qualified_name",
                     function->qualified_name, "file", function->file, "line",
                     json_count_or_null(line), "module", function->module, "owner",
                     owner_names[function->owner]);
}

json_t *call_describe(const struct call_tree *tree, int32_t innermost)
{
    json_auto_t *frames = json_array();

    CALLERS_FOREACH (call, tree, innermost) {
        const struct function *function = call_function(tree, call);

        if (json_array_append_new(frames,
                                  json_pack("{s:s, s:s, s:o}", "name", function->qualified_name,
                                            "file", function->file, "line",
                                            json_count_or_null(call_frame(tree, call)->line))) < 0)
            return NULL;
    }
    return TAKE(frames);
}
