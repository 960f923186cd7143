#include "analysis/diagnosis/hang.h"

#include <inttypes.h>

#include "analysis/describe.h"
#include "analysis/rank_step.h"
#include "base/text.h"

#define IN_FLIGHT_MAX 16
#define SETTLED_NS (2 * NS_PER_S) /* by then, each rank has come as far in a step as it will */
#define NAMES_MAX 4               /* in a sentence */

/* How far a rank had come in the step, in order. */
enum progress {
    PROGRESS_GONE,
    PROGRESS_NOT_ENTERED,
    PROGRESS_LAUNCHING,
    PROGRESS_LAUNCHED,
    PROGRESS_ON_DEVICE,
    PROGRESS_LEFT,
};

static const struct {
    const char *name, *told, *told_if_ended;
} progresses[] = {
    [PROGRESS_GONE] = { "gone", "had gone away", "had gone away" },
    [PROGRESS_NOT_ENTERED] = { "not_entered", "never entered the step", "entered the step late" },
    [PROGRESS_LAUNCHING] = { "in_step", "never left the step", "was stuck in the step" },
    [PROGRESS_LAUNCHED] = { "launched", "launched the step and never left it",
                            "was stuck after launching the step" },
    [PROGRESS_ON_DEVICE] = { "on_device", "launched the step, which the device never finished",
                             "launched the step, in which the device was stuck" },
    [PROGRESS_LEFT] = { "left", "left the step", "left the step" },
};

struct standing {
    const struct engine_process *process;
    enum progress progress;
    bool is_suspect;
};

struct examination {
    struct evaluation *evaluation;
    int64_t time_ns;
    struct batch batch;     /* the oldest that was in flight */
    enum progress progress; /* of the rank that is being read */
    VECTOR(struct standing) ranks;
};

static bool had_passed(const struct examination *examination, int64_t time_ns)
{
    return time_ns != TIME_UNKNOWN && time_ns <= examination->time_ns;
}

/* False if none was. An older one without an end has lost that event if a newer one has ended. */
static bool find_batch(struct examination *examination, const struct replica *replica)
{
    __auto_type batches = examination->evaluation->deployment->workload->batches;
    struct spool_cursor cursor = spool_open(&batches);
    size_t first = replica->first_batch, index = first, oldest;

    while (index < first + replica->batch_count &&
           had_passed(examination, ((const struct batch *)spool_at(&cursor, index))->start_ns))
        index++;
    for (oldest = index; oldest > first; oldest--) {
        const struct batch *batch = spool_at(&cursor, oldest - 1);

        if (had_passed(examination, batch->end_ns))
            break;
        examination->batch = *batch;
    }
    return oldest < index && index - oldest <= IN_FLIGHT_MAX;
}

/* A missing end on the device tells only if its start is known: it may not have been read. */
static bool note_progress(void *context, UNUSED int64_t process, UNUSED int32_t batch,
                          const struct rank_step *step)
{
    struct examination *examination = context;

    if (!had_passed(examination, step->host_start_ns))
        return true;
    if (!had_passed(examination, step->host_end_ns))
        examination->progress = had_passed(examination, step->host_launched_ns)
                                    ? PROGRESS_LAUNCHED
                                    : PROGRESS_LAUNCHING;
    else if (step->device_start_ns != TIME_UNKNOWN && !had_passed(examination, step->device_end_ns))
        examination->progress = PROGRESS_ON_DEVICE;
    else
        examination->progress = PROGRESS_LEFT;
    return true;
}

static void add_rank(struct examination *examination, const struct engine_process *process)
{
    struct evaluation *evaluation = examination->evaluation;
    char condition[96];

    snprintf(condition, sizeof(condition), "process = %" PRId64 " AND batch = %d", process->id,
             examination->batch.id);
    examination->progress = PROGRESS_NOT_ENTERED;
    if (evaluation->failure >= 0)
        evaluation->failure = rank_steps_visit(evaluation->deployment->session, condition,
                                               note_progress, examination, evaluation->error);
    if (had_passed(examination, process->left_ns))
        examination->progress = PROGRESS_GONE;
    evaluation->is_out_of_memory |=
        !vector_push(&examination->ranks, (struct standing){ process, examination->progress });
}

/* Often only one rank waits for the tokens, so that it has not returned says nothing against it. */
static enum progress progress_of(const struct standing *rank)
{
    return rank->progress == PROGRESS_LAUNCHED ? PROGRESS_ON_DEVICE : rank->progress;
}

/* A stage of a pipeline waits for the one before. Unknown stages are all the first. */
static int compare_standings(const struct standing *a, const struct standing *b)
{
    return ORDER(progress_of(a), progress_of(b)) ?: ORDER(a->process->pp_rank, b->process->pp_rank);
}

/* Marks those that came least far, if others came further, and gives their number. */
static size_t mark_suspects(struct examination *examination)
{
    const struct standing *least = examination->ranks.items;
    size_t suspects = 0;

    VECTOR_FOREACH (rank, &examination->ranks)
        if (compare_standings(rank, least) < 0)
            least = rank;
    VECTOR_FOREACH (rank, &examination->ranks)
        suspects += compare_standings(rank, least) == 0;
    if (!least || least->progress == PROGRESS_LEFT ||
        (suspects == examination->ranks.count && least->progress != PROGRESS_GONE))
        return 0;
    VECTOR_FOREACH (rank, &examination->ranks)
        rank->is_suspect = compare_standings(rank, least) == 0;
    return suspects;
}

/* A rank that has not reported a step, or has lost some, tells nothing. */
static void add_ranks(struct examination *examination, const struct replica *replica)
{
    VECTOR_FOREACH (process, &replica->processes)
        if (had_passed(examination, (*process)->first_step_ns) && !(*process)->has_drops)
            add_rank(examination, *process);
}

/* Data-parallel replicas may share collectives, so the cause can lie in one that stands still. */
static void add_siblings(struct examination *examination)
{
    const struct evaluation *evaluation = examination->evaluation;
    const struct batch *batch = &examination->batch;

    VECTOR_FOREACH (other, &evaluation->deployment->replicas)
        if (other != evaluation->replica && replica_is_sibling(other, evaluation->replica) &&
            find_batch(examination, other) &&
            time_or(batch->done_ns, TIME_MAX) - batch->begin_ns >= SETTLED_NS)
            add_ranks(examination, other);
}

/* An engine that gives a step up ends all its ranks, so look at them before the first has gone. */
static void precede_departures(struct examination *examination)
{
    int64_t settled_ns = examination->batch.begin_ns + SETTLED_NS;

    VECTOR_FOREACH (process, &examination->evaluation->replica->processes)
        examination->time_ns =
            MIN(examination->time_ns, MAX((*process)->left_ns - SETTLED_NS, settled_ns));
}

static json_t *describe_ranks(const struct examination *examination)
{
    json_auto_t *ranks = json_array();

    VECTOR_FOREACH (rank, &examination->ranks) {
        const struct engine_process *process = rank->process;

        // clang-format off
        if (json_array_append_new(ranks, json_pack("{s:o, s:o, s:o, s:s?, s:o, s:s, s:b}",
                "rank", describe_count(count_or_nan(process->rank)),
                "dp_rank", describe_count(count_or_nan(process->dp_rank)),
                "pid", describe_count(count_or_nan(process->pid)),
                "node", process->node_name,
                "device", describe_count(count_or_nan(process->device)),
                "state", progresses[rank->progress].name,
                "suspect", rank->is_suspect)) < 0)
            return NULL;
        // clang-format on
    }
    return TAKE(ranks);
}

/* "rank 1 on node7 (NPU 5), rank 2 on node7 (NPU 6) and 4 more" */
static void name_ranks(FILE *out, const struct examination *examination, bool are_suspects,
                       size_t count)
{
    size_t named = 0;

    VECTOR_FOREACH (rank, &examination->ranks) {
        if (rank->is_suspect != are_suspects || named == NAMES_MAX)
            continue;
        named++;
        fputs(named == 1 ? "" : named == count ? " and " : ", ", out);
        fputs(PROCESS_NAME(rank->process), out);
        if (rank->process->dp_rank >= 0 &&
            rank->process->dp_rank != examination->evaluation->replica->dp_rank)
            fprintf(out, " of replica %d", rank->process->dp_rank);
        if (are_suspects && rank->process->device >= 0)
            fprintf(out, " (NPU %d)", rank->process->device);
    }
    if (named < count)
        fprintf(out, " and %zu more", count - named);
}

static void tell(FILE *out, const struct examination *examination, const struct standing *least,
                 size_t suspects, bool has_ended)
{
    size_t waiting = examination->ranks.count - suspects;
    const char *told =
        has_ended ? progresses[least->progress].told_if_ended : progresses[least->progress].told;

    if (suspects == 0) {
        fprintf(out, " Every rank %s, so none stands out.", told);
        return;
    }
    fputs(" The cause is in ", out);
    name_ranks(out, examination, true, suspects);
    fprintf(out, ", which %s", told);
    if (waiting > 0) {
        fputs("; ", out);
        name_ranks(out, examination, false, waiting);
        fputs(" only waited", out);
    }
    fputs(".", out);
}

static bool is_alone(const struct examination *examination)
{
    const struct evaluation *evaluation = examination->evaluation;
    const struct replica *replica = evaluation->replica;

    return examination->ranks.count == 1 && !replica_has_tensor_parallelism(replica) &&
           !replica_has_pipeline(replica) &&
           !deployment_has_sibling(evaluation->deployment, replica);
}

static size_t find_suspects(struct examination *examination)
{
    struct standing *first = examination->ranks.items;
    size_t suspects = mark_suspects(examination);

    if (suspects > 0 || !first)
        return suspects;
    if (is_alone(examination))
        return first->is_suspect =
                   first->progress > PROGRESS_NOT_ENTERED && first->progress < PROGRESS_LEFT;
    add_siblings(examination);
    return mark_suspects(examination);
}

struct hang hang_examine(struct evaluation *evaluation, int64_t time_ns)
{
    struct examination examination = { evaluation, time_ns };
    struct hang hang = { 0 };

    if (find_batch(&examination, evaluation->replica)) {
        precede_departures(&examination);
        add_ranks(&examination, evaluation->replica);
    }

    bool has_ended = examination.batch.end_ns != TIME_UNKNOWN;
    size_t suspects = find_suspects(&examination);
    const struct standing *least = examination.ranks.items;
    while (suspects > 0 && !least->is_suspect)
        least++;

    FILE *out = least ? fmemopen(hang.sentence, sizeof(hang.sentence) - 1, "w") : NULL;
    if (out) {
        tell(out, &examination, least, suspects, has_ended);
        fclose(out);
    }
    hang.suspect = suspects > 0 ? least->process : NULL;
    hang.ranks = describe_ranks(&examination);
    vector_clear(&examination.ranks);
    return hang;
}
