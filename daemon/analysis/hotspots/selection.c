#include "analysis/hotspots/selection.h"

#include "analysis/diagnosis/preparation.h"
#include "analysis/diagnosis/step_samples.h"
#include "analysis/statistics.h"
#include "base/text.h"

/* A step is slow if it took this many times as long as steps like it, with the wait before each. */
#define SLOW_FACTOR 1.5

/* The first ones are the kinds of batches. */
enum step_class {
    CLASS_HOST_PACED = BATCH_KIND_COUNT,
    CLASS_DEVICE_PACED,
    CLASS_SLOW,
    CLASS_USUAL,
    CLASS_COUNT
};

#define KIND_CLASSES ((1u << BATCH_KIND_COUNT) - 1)
#define PACE_CLASSES (1u << CLASS_HOST_PACED | 1u << CLASS_DEVICE_PACED)
#define SPEED_CLASSES (1u << CLASS_SLOW | 1u << CLASS_USUAL)

const char *const selection_step_classes[CLASS_COUNT + 1] = {
    [BATCH_PREFILL] = "prefill",
    [BATCH_DECODE] = "decode",
    [BATCH_MIXED] = "mixed",
    [CLASS_HOST_PACED] = "host_paced",
    [CLASS_DEVICE_PACED] = "device_paced",
    [CLASS_SLOW] = "slow",
    [CLASS_USUAL] = "usual",
};
const char *const selection_roles[] = { "front", "scheduler", "worker", NULL };
const struct param selection_params[] = { SELECTION_PARAMS, { 0 } };

struct selection {
    struct workload *workload;
    struct preparation *preparation;
    struct deployment *deployment;

    struct range range;
    bool has_instance, counts_idle;
    int64_t instance, rank;
    const char *role;
    unsigned classes; /* a bit for each that is asked for */

    /* While it is scanned. */
    double usual_loss_ns; /* what a step of the replica at hand usually takes beyond its work */
    bool has_process, has_pace;
};

void selection_free(struct selection *selection)
{
    if (!selection)
        return;
    preparation_free(selection->preparation);
    workload_free(selection->workload);
    free(selection);
}

/* Unless a mark has that name, a phase such as "decode" means the batches of that phase. */
static int read_part(struct selection *selection, struct session *session, const json_t *params,
                     struct error *error)
{
    int r = filter_part(session, params, &selection->range, error);

    for (enum batch_kind kind = 0; r == -EINVAL && kind < BATCH_KIND_COUNT; kind++)
        if (text_equal(params_text(params, "phase", ""), batch_kind_names[kind])) {
            selection->classes |= 1u << kind;
            return filter_range(params, &selection->range, error);
        }
    return r;
}

int selection_new(struct selection **ret, struct session *session, const json_t *params,
                  struct error *error)
{
    AUTO(selection) selection = calloc(1, sizeof(*selection));

    if (!selection)
        return error_no_memory(error);
    selection->counts_idle = params_flag(params, "idle", false);
    selection->rank = params_integer(params, "rank", COUNT_UNKNOWN);
    selection->role = params_text(params, "role", NULL);
    for (unsigned i = 0; i < CLASS_COUNT; i++)
        selection->classes |= params_has_item(params, "steps", selection_step_classes[i]) << i;

    int r = filter_instance(session, params, &selection->instance, error);
    selection->has_instance = r > 0;
    if (r >= 0)
        r = read_part(selection, session, params, error);
    if (r >= 0)
        r = preparation_begin(&selection->preparation, &selection->workload, session, RANGE_ALL,
                              error);
    if (r >= 0)
        r = preparation_finish(selection->preparation, &selection->deployment, error);
    if (r >= 0)
        *ret = TAKE(selection);
    return r;
}

const struct stacks *selection_stacks(const struct selection *selection)
{
    return selection->deployment->stacks;
}

struct range selection_range(const struct selection *selection)
{
    int64_t duration_ns = MAX(selection->workload->duration_ns, 0);

    return (struct range){ clamp(selection->range.from_ns, 0, duration_ns),
                           clamp(selection->range.to_ns, 0, duration_ns) };
}

static bool has_role(const struct engine_process *process, const char *role)
{
    if (text_equal(role, "front"))
        return process->is_front;
    return text_equal(role, "scheduler") ? process->is_scheduler : process->is_worker;
}

/* As the session has it. */
static const char *role_of(const struct engine_process *process)
{
    static const char *const roles[] = {
        NULL,     "front",        "scheduler",        "front+scheduler",
        "worker", "front+worker", "scheduler+worker", "front+scheduler+worker"
    };

    return roles[process->is_front | process->is_scheduler << 1 | process->is_worker << 2];
}

static bool selects_process(const struct selection *selection, const struct engine_process *process)
{
    return (!selection->has_instance || process->instance_id == selection->instance) &&
           (selection->rank < 0 || process->rank == selection->rank) &&
           (!selection->role || has_role(process, selection->role)) &&
           stacks_of_process(selection->deployment->stacks, process->id)->count > 0;
}

static unsigned classes_of(const struct selection *selection, const struct step *step)
{
    enum pace pace = step->batch->pace.set_by;
    bool is_slow =
        (double)step_ns(step) > SLOW_FACTOR * ((double)step->usual_ns + selection->usual_loss_ns);

    return 1u << batch_kind(step->batch) | (pace == PACE_HOST) << CLASS_HOST_PACED |
           (pace == PACE_DEVICE) << CLASS_DEVICE_PACED | 1u << (is_slow ? CLASS_SLOW : CLASS_USUAL);
}

/* Of the classes that exclude each other, any that was asked for will do. */
static bool selects_step(const struct selection *selection, const struct step *step)
{
    static const unsigned families[] = { KIND_CLASSES, PACE_CLASSES, SPEED_CLASSES };

    if (!selection->classes)
        return true;
    if (!step || !step->batch)
        return false;

    unsigned classes = classes_of(selection, step);
    for (size_t i = 0; i < LENGTH(families); i++)
        if (selection->classes & families[i] && !(selection->classes & families[i] & classes))
            return false;
    return true;
}

static bool measure_usual_loss(struct selection *selection, const struct replica *replica)
{
    struct values losses = { 0 };
    struct distribution distribution;

    VECTOR_FOREACH (step, &replica->steps)
        if (step->batch)
            values_add(&losses, (double)step_ns(step) - step->usual_ns);

    bool ok = values_finish(&losses, &distribution);
    selection->usual_loss_ns = distribution.percentiles[P50];
    return ok;
}

static int64_t count_steps(struct selection *selection, const struct replica *replica)
{
    int64_t count = 0;

    VECTOR_FOREACH (step, &replica->steps) {
        if (!step->batch)
            continue;
        selection->has_pace |= step->batch->pace.set_by != PACE_UNKNOWN;
        count += range_holds(selection->range, step->begin_ns) && selects_step(selection, step);
    }
    return count;
}

/* Gives the time that was left out as idle. */
static double fill_profile(const struct selection *selection, const struct replica *replica,
                           const struct engine_process *process, struct profile *profile)
{
    struct sample_walk walk;
    double idle_ns = 0;

    profile_reset(profile);
    sample_walk_begin(&walk, selection->deployment, replica, process, selection->range.from_ns,
                      selection->range.to_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));) {
        if (!selects_step(selection, sample->step))
            continue;
        if (sample->is_idle && !selection->counts_idle)
            idle_ns += (double)sample->weight_ns;
        else
            profile_add(profile, sample->kind, (double)sample->weight_ns);
    }
    return idle_ns;
}

struct scan {
    process_visitor *visit;
    void *context;
    struct profile *profile;
    bool *is_visited; /* for each process: an API server is in all of its instance's replicas */
};

static bool scan_replica(struct selection *selection, struct replica *replica, struct scan *scan)
{
    struct deployment *deployment = selection->deployment;
    struct selected_process selected = {
        .instance = deployment_instance_name(deployment, replica->instance),
        .profile = scan->profile,
    };

    VECTOR_FOREACH (process, &replica->processes) {
        bool *is_visited = &scan->is_visited[*process - deployment->processes.items];

        if (*is_visited || !selects_process(selection, *process))
            continue;
        if (!selected.process) {
            if (!deployment_load_steps(deployment, replica) ||
                !measure_usual_loss(selection, replica))
                return false;
            selected.steps = count_steps(selection, replica);
        }
        *is_visited = selection->has_process = true;
        selected.process = *process;
        selected.role = role_of(*process);
        selected.idle_ns = fill_profile(selection, replica, *process, scan->profile);
        if (!scan->visit(scan->context, &selected))
            return false;
    }
    return true;
}

static int check_scan(const struct selection *selection, struct error *error)
{
    const char *id = selection->deployment->session->id;

    if (selection_stacks(selection)->sample_count == 0)
        return 0;
    if (!selection->has_process &&
        (selection->has_instance || selection->role || selection->rank >= 0))
        return error_set(error, -EINVAL, "no_such_process",
                         "session %s has no stacks of such a process; without instance, role and "
                         "rank, the answer lists those that were sampled",
                         id);
    if (selection->classes & PACE_CLASSES && !selection->has_pace)
        return error_set(error, -EINVAL, "no_device_times",
                         "session %s has no device times, so it cannot tell which steps' pace the "
                         "host set",
                         id);
    return workload_check(selection->workload, error);
}

int selection_scan(struct selection *selection, process_visitor *visit, void *context,
                   struct error *error)
{
    struct deployment *deployment = selection->deployment;
    AUTO(profile) profile = profile_new(deployment->stacks);
    AUTO_FREE bool *is_visited = calloc(deployment->processes.count + 1, sizeof(*is_visited));
    struct scan scan = { visit, context, profile, is_visited };

    if (!profile || !is_visited)
        return error_no_memory(error);
    VECTOR_FOREACH (replica, &deployment->replicas)
        if (!scan_replica(selection, replica, &scan))
            return error_no_memory(error);
    return check_scan(selection, error);
}
