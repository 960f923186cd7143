/*
 * An engine's id for an instance cannot be trusted across nodes: one that is launched on each node
 * has several, and two that are launched alike may share one. Ranks can: the pieces of one instance
 * serve one model in one role, and no rank is in two of them. The id only says which go together.
 */
#include "base/text.h"
#include "import/merge/stages.h"

/* An instance, as one node saw it. The first of a group stands for all of it. */
struct piece {
    struct part *part;
    json_t *facts;
    json_t *ranks; /* a set; in a group's first, those of the whole group */
    struct piece *first;
    int64_t last_node, row;
};

typedef VECTOR(struct piece) pieces;

static void pieces_clear(pieces *all)
{
    VECTOR_FOREACH (piece, all) {
        json_decref(piece->facts);
        json_decref(piece->ranks);
    }
    vector_clear(all);
}

// clang-format off
static const char pieces_sql[] =
    "SELECT id, CAST(name AS TEXT) AS name, "
    "CAST(coalesce(" INSTANCE_FACT("i.id", "'instance'") ", name) AS TEXT) AS model, "
    INSTANCE_FACT("i.id", "'instance_id'") " AS copy, "
    INSTANCE_FACT("i.id", "'world_size'") " AS world_size, "
    INSTANCE_FACT("i.id", ROLE_KEYS) " AS role FROM instances i ORDER BY id LIMIT 1024";

static const char ranks_sql[] =
    "WITH own AS (SELECT rank, role, coalesce((SELECT value FROM process_facts "
    "  WHERE process = p.id AND key = 'dp_rank'), 0) AS dp FROM processes p WHERE instance = ?1) "
    "SELECT dp || '/' || rank, 1 FROM own WHERE rank >= 0 UNION "
    "SELECT dp, 1 FROM own WHERE role GLOB '*scheduler*' AND coalesce(rank, 0) <= 0";
// clang-format on

static int read_pieces(struct part *part, pieces *all, struct error *error)
{
    json_auto_t *rows = NULL;
    int r = rows_objects(part->session, pieces_sql, 0, &rows, error);

    for (size_t i = 0; r >= 0 && i < json_array_size(rows); i++) {
        json_t *facts = json_array_get(rows, i);

        if (!vector_push(all, (struct piece){ part, json_incref(facts), .last_node = part->node }))
            return error_no_memory(error);
        r = rows_pairs(part->session, ranks_sql, params_integer(facts, "id", 0),
                       &all->items[all->count - 1].ranks, error);
    }
    return r;
}

static const char *fact(const struct piece *piece, const char *key)
{
    return params_text(piece->facts, key, "");
}

static bool may_agree(const struct piece *a, const struct piece *b, const char *key)
{
    return !fact(a, key)[0] || !fact(b, key)[0] || text_equal(fact(a, key), fact(b, key));
}

static bool fits(const struct piece *group, const struct piece *piece)
{
    const char *rank;
    json_t *value;

    if (group->first != group || group->last_node == piece->part->node ||
        !text_equal(fact(group, "model"), fact(piece, "model")) ||
        !may_agree(group, piece, "world_size") || !may_agree(group, piece, "role"))
        return false;
    json_object_foreach (piece->ranks, rank, value)
        if (json_object_get(group->ranks, rank))
            return false;
    return true;
}

static bool has_same_id(const struct piece *a, const struct piece *b)
{
    return fact(a, "copy")[0] && text_equal(fact(a, "copy"), fact(b, "copy"));
}

static bool both_have_ranks(const struct piece *a, const struct piece *b)
{
    return json_object_size(a->ranks) > 0 && json_object_size(b->ranks) > 0;
}

static void absorb(pieces *all, struct piece *group, struct piece *piece)
{
    json_object_update(group->ranks, piece->ranks);
    if (!fact(group, "role")[0])
        json_object_set(group->facts, "role", json_object_get(piece->facts, "role"));
    group->last_node = piece->last_node;
    VECTOR_FOREACH (member, all)
        if (member->first == piece)
            member->first = group;
}

/* Each joins the nearest group before it that fits. Gives one that had a choice, or NULL. */
static const struct piece *unite(pieces *all,
                                 bool (*belongs)(const struct piece *a, const struct piece *b))
{
    const struct piece *doubtful = NULL;

    VECTOR_FOREACH (piece, all) {
        struct piece *nearest = NULL;

        for (struct piece *group = all->items; piece->first == piece && group < piece; group++) {
            if (!belongs(group, piece) || !fits(group, piece))
                continue;
            doubtful = nearest ? piece : doubtful;
            nearest = group;
        }
        if (nearest)
            absorb(all, nearest, piece);
    }
    return doubtful;
}

/* Where several instances have one name, each is NAME@NODE. */
static void put_instance(struct writer *writer, const pieces *all, const struct piece *group)
{
    const char *name = fact(group, "name");
    bool is_shared = false;

    VECTOR_FOREACH (other, all)
        is_shared |=
            other->first == other && other != group && text_equal(fact(other, "name"), name);

    AUTO_FREE char *label =
        is_shared ? text_format("%s@%s", name, group->part->name) : strdup(name);
    if (!label)
        writer_fail_for_memory(writer);
    writer_put(writer,
               "INSERT INTO instances SELECT ?1, iif(EXISTS (SELECT 1 FROM instances "
               "WHERE name = ?2), ?2 || '#' || hex(randomblob(4)), ?2)",
               INTEGER(group->row), TEXT(label));
}

int instances_unite(struct merger *merger, struct error *error)
{
    CLEANUP(pieces_clear) pieces all = { 0 };
    int64_t rows = 0;

    VECTOR_FOREACH (part, &merger->parts) {
        int r = read_pieces(part, &all, error);
        if (r < 0)
            return r;
    }
    VECTOR_FOREACH (piece, &all)
        piece->first = piece;
    unite(&all, has_same_id);

    const struct piece *doubtful = unite(&all, both_have_ranks);
    if (doubtful)
        writer_warn(merger->writer, "doubtful_instance",
                    "the ranks of %s on %s fit several instances, and were put with those on %s; "
                    "give each instance an NPUPROF_INSTANCE of its own",
                    fact(doubtful, "name"), doubtful->part->name, doubtful->first->part->name);
    VECTOR_FOREACH (piece, &all) {
        piece->row = piece->first == piece ? ++rows : piece->first->row;
        if (piece->first == piece)
            put_instance(merger->writer, &all, piece);
        if (!vector_push(&piece->part->instances,
                         (struct renumbering){ params_integer(piece->facts, "id", 0), piece->row }))
            return error_no_memory(error);
    }
    return 0;
}
