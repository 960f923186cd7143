/* What the stages of a merge share. Each stage has its own file, and they run in this order. */
#pragma once

#include "base/vector.h"
#include "import/merge/alignment.h"
#include "import/merge/merge.h"
#include "session/fleet.h"
#include "session/rows.h"
#include "session/writer.h"

struct renumbering {
    int64_t id, to;
};

/* By id. */
typedef VECTOR(struct renumbering) renumberings;

/* One node's session. */
struct part {
    const struct merge_input *input;
    struct session *session;
    int64_t node; /* its row in `nodes` */
    long place;   /* in the capture's list of nodes */
    char name[FLEET_NAME_MAX + 16];
    json_t *labels, *facts;
    struct alignment alignment;
    renumberings instances;
};

struct merger {
    struct writer *writer;
    VECTOR(struct part) parts;
    int64_t origin_ns;
    bool is_measured;               /* every node's clock */
    VECTOR(int64_t) first_token_ns; /* the earliest in the log for each request's id */
};

/* instances.c: decides which nodes' instances are one, and fills `part.instances`. */
int instances_unite(struct merger *merger, struct error *error);

/* copy.c: every row, with new ids and on the common clock. */
int copy_parts(struct merger *merger, const struct merge *merge, struct error *error);

/* remote_ranks.c: the steps of a rank whose scheduler is on another node. */
void remote_ranks_tie(struct merger *merger);

/* fragments.c: a request that one node of an instance received and another computed. */
void fragments_fuse(struct merger *merger);

/* legs.c: a request that one instance prefilled and another decoded. */
void legs_join(struct merger *merger);

/* What an instance's processes state under one of these keys. */
#define INSTANCE_FACT(instance, keys)                                                           \
    "(SELECT max(value) FROM processes p CROSS JOIN process_facts f ON f.process = p.id WHERE " \
    "p.instance = " instance " AND key IN (" keys "))"
#define ROLE_KEYS "'setting.kv_role', 'setting.disaggregation_mode'"
