#include "analysis/stacks/culprits.h"

#include "analysis/describe.h"

/* A profile's entry, with the functions by which it is grouped. */
struct share {
    int32_t culprit, innermost;
    const struct profile_entry *entry;
};

/* A stack may have nothing but libraries in it. */
static int32_t blamed_call(const struct call_tree *tree, const struct stack_kind *kind)
{
    int32_t culprit = tree->calls.items[kind->call].culprit;

    return culprit == CALL_NONE ? kind->call : culprit;
}

static int compare_shares(const void *a, const void *b)
{
    const struct share *x = a, *y = b;

    return ORDER(x->culprit, y->culprit) ?: ORDER(x->innermost, y->innermost) ?: ORDER(y->entry->time_ns, x->entry->time_ns) ?: ORDER(x->entry, y->entry);
}

static int compare_culprits(const void *a, const void *b)
{
    const struct culprit *x = a, *y = b;

    return ORDER(y->time_ns, x->time_ns) ?: ORDER(x->call, y->call);
}

/* Takes the shares of the culprit that `*next` has. */
static struct culprit sum_up(const struct call_tree *tree, const struct share **next,
                             const struct share *end)
{
    struct culprit culprit = { 0 };
    double most_ns = 0;

    for (int32_t function = (*next)->culprit; *next < end && (*next)->culprit == function;) {
        const struct share *first = *next;
        double time_ns = 0;

        for (;
             *next < end && (*next)->culprit == function && (*next)->innermost == first->innermost;
             ++*next) {
            time_ns += (*next)->entry->time_ns;
            culprit.samples += (*next)->entry->samples;
        }
        culprit.time_ns += time_ns;
        if (!culprit.kind || time_ns > most_ns)
            culprit.kind = first->entry->kind, most_ns = time_ns;
    }
    if (culprit.kind) {
        culprit.call = blamed_call(tree, culprit.kind);
        culprit.is_in_library = culprit.call != culprit.kind->call && most_ns > culprit.time_ns / 2;
    }
    return culprit;
}

bool culprits_find(const struct profile *profile, culprits *found)
{
    const struct call_tree *tree = &profile->stacks->tree;
    AUTO_VECTOR VECTOR(struct share) shares = { 0 };

    found->count = 0;
    VECTOR_FOREACH (entry, &profile->entries)
        if (!vector_push(&shares,
                         (struct share){ call_frame(tree, blamed_call(tree, entry->kind))->function,
                                         call_frame(tree, entry->kind->call)->function, entry }))
            return false;
    vector_sort(&shares, compare_shares);
    for (const struct share *next = shares.items; next && next < shares.items + shares.count;) {
        struct culprit culprit = sum_up(tree, &next, shares.items + shares.count);

        if (culprit.time_ns > 0 && !vector_push(found, culprit))
            return false;
    }
    vector_sort(found, compare_culprits);
    return true;
}

static json_t *describe_call(const struct call_tree *tree, int32_t call)
{
    return function_describe(call_function(tree, call), call_frame(tree, call)->line);
}

json_t *culprit_describe(const struct call_tree *tree, const struct culprit *culprit)
{
    json_auto_t *result =
        describe_call(tree, culprit->is_in_library ? culprit->kind->call : culprit->call);
    json_auto_t *more =
        json_pack("{s:o, s:s, s:o}", "ms", describe_number(round(culprit->time_ns / NS_PER_MS)),
                  "state", thread_state_names[culprit->kind->state], "called_by",
                  culprit->is_in_library ? describe_call(tree, culprit->call) : json_null());

    return json_object_update(result, more) == 0 ? TAKE(result) : NULL;
}
