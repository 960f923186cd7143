#include "analysis/stacks/profile.h"

struct profile *profile_new(const struct stacks *stacks)
{
    AUTO(profile) profile = calloc(1, sizeof(*profile));

    if (!profile)
        return NULL;
    profile->stacks = stacks;
    profile->places = calloc(stacks->kinds.count + 1, sizeof(*profile->places));
    return profile->places && vector_reserve(&profile->entries, stacks->kinds.count) ? TAKE(profile)
                                                                                     : NULL;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    free(profile->entries.items);
    free(profile->places);
    free(profile);
}

void profile_add(struct profile *profile, const struct stack_kind *kind, double time_ns)
{
    uint32_t *place = &profile->places[kind - profile->stacks->kinds.items];

    if (*place == 0) {
        profile->entries.items[profile->entries.count++] = (struct profile_entry){ kind };
        *place = (uint32_t)profile->entries.count;
    }
    profile->entries.items[*place - 1].time_ns += time_ns;
    profile->entries.items[*place - 1].samples++;
    profile->time_ns += time_ns;
    profile->samples++;
}

void profile_reset(struct profile *profile)
{
    VECTOR_FOREACH (entry, &profile->entries)
        profile->places[entry->kind - profile->stacks->kinds.items] = 0;
    profile->entries.count = 0;
    profile->time_ns = 0;
    profile->samples = 0;
}
