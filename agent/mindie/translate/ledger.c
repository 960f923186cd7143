#include "ledger.h"

#include <stdlib.h>

#include "proto/clock.h"
#include "proto/hash.h"

void ledger_init(struct ledger *ledger)
{
    ledger->seed = monotonic_ns(); /* clients choose ids, but cannot aim them at one bucket */
    TAILQ_INIT(&ledger->by_use);
}

static size_t bucket_of(const struct ledger *ledger, const char *id)
{
    return hash_bytes(ledger->seed, id, strlen(id)) % LEDGER_BUCKETS;
}

static struct life *find(struct ledger *ledger, const char *id)
{
    struct life *life;

    LIST_FOREACH (life, &ledger->buckets[bucket_of(ledger, id)], bucket)
        if (strcmp(life->id, id) == 0) {
            TAILQ_REMOVE(&ledger->by_use, life, by_use);
            TAILQ_INSERT_TAIL(&ledger->by_use, life, by_use);
            return life;
        }
    return NULL;
}

static struct life *find_or_add(struct ledger *ledger, const char *id, void *process)
{
    struct life *life = find(ledger, id);

    if (life)
        return life;
    life = malloc(sizeof(*life) + strlen(id) + 1);
    if (!life)
        return NULL;
    *life = (struct life){ .process = process, .story.input_tokens = NPUPROF_UNKNOWN };
    memcpy(life->id, id, strlen(id) + 1);
    LIST_INSERT_HEAD(&ledger->buckets[bucket_of(ledger, id)], life, bucket);
    TAILQ_INSERT_TAIL(&ledger->by_use, life, by_use);
    ledger->count++;
    return life;
}

struct life *ledger_find(struct ledger *ledger, const char *id)
{
    struct life *life = find(ledger, id);

    return life && life->link ? find(ledger, life->link) : life;
}

struct life *ledger_enter(struct ledger *ledger, const char *id, void *process)
{
    struct life *life = find_or_add(ledger, id, process);

    return life && life->link ? find_or_add(ledger, life->link, process) : life;
}

void ledger_link(struct ledger *ledger, const char *number, const char *id, void *process)
{
    struct life *life = find_or_add(ledger, number, process);

    if (!life)
        return;
    free(life->link);
    life->link = strdup(id);
    find_or_add(ledger, id, process);
}

void ledger_remove(struct ledger *ledger, struct life *life)
{
    LIST_REMOVE(life, bucket);
    TAILQ_REMOVE(&ledger->by_use, life, by_use);
    ledger->count--;
    free(life->link);
    free(life);
}
