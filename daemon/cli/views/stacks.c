#include "cli/views/stacks.h"

#include <ctype.h>
#include <sys/param.h>

#include "analysis/stacks/groups.h"
#include "base/text.h"
#include "cli/views/language.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define BRIEF_FRAMES 4

static const char *state_phrase(const char *state)
{
    static const char *const phrases[][2] = {
        { "gil", "waiting for the GIL" },
        { "runnable", "waiting for a CPU" },
    };

    for (size_t i = 0; i < LENGTH(phrases); i++)
        if (text_equal(state, phrases[i][0]))
            return phrases[i][1];
    return state;
}

/* Each that any of the threads is in, once. */
static void append_states(char *line, size_t size, const json_t *threads)
{
    json_auto_t *seen = json_object();
    const json_t *thread;
    size_t i;

    json_array_foreach (threads, i, thread) {
        const char *state = json_string_value(json_at(thread, "state"));

        if (!state || json_object_get(seen, state))
            continue;
        text_append(line, size, " or ", "%s", state_phrase(state));
        json_object_set_new(seen, state, json_null());
    }
}

static void print_heading(const json_t *group, int indent)
{
    const json_t *threads = json_at(group, "threads"), *first = json_array_get(threads, 0);
    char name[STACK_GROUP_NAME_SIZE], who[CELL_SIZE] = "", states[CELL_SIZE] = "";
    char line[4 * CELL_SIZE] = "";

    text_append(who, sizeof(who), "", "%s", stack_group_name(group, name));
    if (json_at(first, "instance") && indent == 0)
        text_append(who, sizeof(who), " of ", "%s", CELL(first, "instance", NULL));
    text_append(line, sizeof(line), "", "%s", PHRASE(who));
    line[0] = (char)toupper((unsigned char)line[0]);
    if (json_array_size(threads) == 1 && json_at(first, "pid"))
        text_append(line, sizeof(line), " ", "(pid %.0f)", number_at(first, "pid"));
    append_states(states, sizeof(states), threads);
    if (states[0])
        text_append(line, sizeof(line), ": ", "%s", PHRASE(states));
    if (json_at(first, "span"))
        say(stdout, "%*s%s, in the span %s", indent, "", line, CELL(first, "span", NULL));
    else
        say(stdout, "%*s%s", indent, "", line);
}

static void print_group(const json_t *group, int indent, size_t most)
{
    const json_t *frames = json_at(group, "frames");
    size_t count = json_array_size(frames);

    print_heading(group, indent);
    for (size_t i = 0; i < MIN(count, most); i++) {
        const json_t *frame = json_array_get(frames, i);

        say(stdout, "%*s    %s (%s:%s)", indent, "", CELL(frame, "name", NULL),
            CELL(frame, "file", NULL), CELL(frame, "line", cell_whole));
    }
    if (count > most)
        say(stdout, "%*sand %zu more, which --json has", indent + 4, "", count - most);
}

void stacks_print(const json_t *groups)
{
    const json_t *group;
    size_t i;

    json_array_foreach (groups, i, group) {
        if (i > 0)
            putchar('\n');
        print_group(group, 0, SIZE_MAX);
    }
}

void stacks_print_briefly(const json_t *groups, int indent)
{
    const json_t *group;
    size_t i;

    json_array_foreach (groups, i, group)
        print_group(group, indent, BRIEF_FRAMES);
}
