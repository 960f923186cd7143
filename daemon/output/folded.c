#include "analysis/diagnosis/rule.h"
#include "analysis/hotspots/selection.h"
#include "base/text.h"
#include "output/stack_files.h"
#include "output/stream.h"
#include "output/thrift.h"

/* Past so much text, a new stack keeps only its innermost function. */
#define FOLDED_SIZE_MAX (64 << 20)

struct folding {
    const struct call_tree *tree;
    struct stream *stream;
    size_t size;
};

/* The format has no escapes. */
static void add_text(struct bytes *line, const char *text)
{
    for (; *text; text++)
        bytes_add(line, *text == ';' || (unsigned char)*text < ' ' ? "_" : text, 1);
}

static void add_callers(struct bytes *line, const struct call_tree *tree, int32_t innermost,
                        size_t most)
{
    const struct function *functions[CALLS_DEPTH_MAX];
    size_t count = 0;

    CALLERS_FOREACH (call, tree, innermost)
        functions[count++] = call_function(tree, call);
    for (count = MIN(count, most); count-- > 0;) {
        bytes_add(line, ";", 1);
        add_text(line, functions[count]->qualified_name);
        add_text(line, " (");
        add_text(line, functions[count]->module);
        add_text(line, ")");
    }
}

/* Stacks that differ only in their lines, state or span add up. */
static bool fold_entry(struct folding *folding, const char *root, const struct profile_entry *entry,
                       json_t *times)
{
    AUTO_VECTOR struct bytes line = { 0 };

    add_text(&line, root);
    add_callers(&line, folding->tree, entry->kind->call,
                folding->size < FOLDED_SIZE_MAX ? CALLS_DEPTH_MAX : 1);
    bytes_add(&line, "", 1);
    if (line.has_failed)
        return false;

    json_t *time_ns = json_object_get(times, (char *)line.items);
    if (time_ns)
        return json_real_set(time_ns, json_real_value(time_ns) + entry->time_ns) == 0;
    folding->size += line.count;
    return json_object_set_new_nocheck(times, (char *)line.items, json_real(entry->time_ns)) == 0;
}

static bool fold_process(void *context, const struct selected_process *selected)
{
    struct folding *folding = context;
    AUTO_FREE char *root =
        text_format("%s: %s", selected->instance ?: "", PROCESS_NAME(selected->process));
    json_auto_t *times = json_object();
    const char *line;
    json_t *time_ns;

    VECTOR_FOREACH (entry, &selected->profile->entries)
        if (!root || !fold_entry(folding, root, entry, times))
            return false;
    json_object_foreach (times, line, time_ns) {
        stream_put(folding->stream, line);
        stream_put(folding->stream, " ");
        stream_integer(folding->stream, llround(ms(json_real_value(time_ns))));
        stream_put(folding->stream, "\n");
    }
    return true;
}

int folded_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    AUTO(selection) selection = NULL;
    AUTO(stream) stream = NULL;
    int r = selection_new(&selection, session, params, error);

    if (r >= 0)
        r = stream_new(&stream, out, STREAM_PLAIN, error);
    if (r < 0)
        return r;

    struct folding folding = { &selection_stacks(selection)->tree, stream };
    return selection_scan(selection, fold_process, &folding, error) ?: stream_finish(stream, error);
}
