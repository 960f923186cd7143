/*
 * A session, laid out for rules and for explaining a request.
 *
 * Each scheduler's time is cut into steps, back to back: the wait for a batch, then the batch. Time
 * that a step lost to a pause, a stall, a late rank or the host counts once, for the first of these
 * that fits. The rest is its work, of which the step-cost model tells how much was due. step_sums.h
 * turns all that into causes, account.h gives those to requests, and ledger.h adds requests up.
 *
 * Requests, spans and samples are spools in time order. Only one replica's steps are in memory.
 */
#pragma once

#include "analysis/diagnosis/gauges.h"
#include "analysis/workload.h"
#include "base/step_cost.h"
#include "session/cause.h"

/* Batch sizes that differ by less than a fifth, up to 1,024. */
#define SIZE_CLASSES 41

struct time_range {
    int64_t start_ns, end_ns;
};

typedef SPOOL(struct time_range) time_ranges;

int time_range_compare(const void *a, const void *b);

enum activity {
    ACTIVITY_GC,
    ACTIVITY_COMPILE,
    ACTIVITY_DETOKENIZE,
    ACTIVITY_DELIVER, /* from a request's finish until the API server had its last token */
    ACTIVITY_COUNT
};

/* A rank's part in a batch. The device's times are TIME_UNKNOWN unless all of them are known. */
struct turn {
    int64_t start_ns, launched_ns; /* on the host */
    int64_t device_fed_ns, device_end_ns;
    int32_t lag_ns; /* see session/pace.h; INT32_MAX if longer or unknown */
    int32_t batch;  /* its id */
};

/* How a rank held its peers up. */
enum lateness {
    LATE_START,
    LATE_LAUNCH,
    LATE_DEVICE,
    LATE_FORWARD, /* on the host or the device: there are no device times to tell */
    LATENESS_COUNT
};

/* A process of an engine. */
struct engine_process {
    int64_t id, instance_id;
    int32_t pid, rank, device, dp_rank, pp_rank; /* or COUNT_UNKNOWN */
    int16_t node;
    const char *node_name;  /* NULL unless the session was merged */
    int64_t clock_bound_ns; /* of its node; negative if unknown */
    int64_t joined_ns, left_ns;
    int64_t first_step_ns; /* as a rank; TIME_MAX without any */
    bool is_front, is_scheduler, is_worker, has_drops;
    time_ranges spans[ACTIVITY_COUNT]; /* by start */
    SPOOL(struct turn) turns;          /* by batch */
};

/* The wait for a batch, then the batch. Of two in flight, the second begins as the first ends. */
struct step {
    int64_t from_ns, begin_ns, end_ns; /* from `from_ns` the engine had work */
    int64_t gap_lost_ns[LOSS_COUNT], step_lost_ns[LOSS_COUNT];
    int64_t launch_ns;         /* the part of its work in which the devices only kept up */
    int64_t python_ns;         /* the part of its LOSS_HOST that only the stacks show */
    const struct batch *batch; /* NULL for a mere slice of time */
    const struct engine_process *straggler; /* the rank behind LOSS_RANK, or NULL */
    int32_t running, waiting; /* requests; the latter were ready, and not admitted to it */
    uint32_t backlog;         /* the step since which the queue has never been empty */
    /* Estimates, as floats because a long session has millions of steps. */
    float usual_ns;   /* what like steps take */
    float excess_ns;  /* the part of its work that was surely beyond that */
    float prompts_ns; /* the part that its prompts added */
    float
        claimed_ns; /* of all its time, by the root cause that claims most: see findings_claim() */
    enum cause claimant : 8;
    enum cause hold : 8;    /* the wait of those whom its batch left out */
    bool is_claim_even : 1; /* it lies all over the step, and not in its losses first */
    bool is_overlapped : 1, is_compared : 1;
    enum lateness lateness : 3;  /* the straggler's */
    bool spans_nodes : 1;        /* the ranks that were compared do */
    bool is_whole_node_late : 1; /* the straggler and all beside it */
};

/* A request, or one leg of it: twice its index in the workload, plus 1 unless it only prefills. */
typedef uint32_t request_key;

/* A whole request's, as the ledger ranks it. Each is NAN if that side does not count it. */
struct latencies {
    float ttft_ms, tpot_ms;
};

static inline struct latencies latencies_of(const struct request *request)
{
    double ttft_ms = request_counts_for_latency(request) ? request_ttft_ms(request) : NAN;
    bool has_ended = !isnan(ttft_ms + request_e2e_ms(request));

    return (struct latencies){ (float)ttft_ms,
                               has_ended ? (float)fmax(request_tpot_ms(request), 0) : NAN };
}

/* A request's time in its replica. One that two instances served has a timeline for each leg. */
struct request_timeline {
    struct life life;
    int64_t handed_ns, ready_ns; /* tokenized; and with its remote KV cache too */
    int64_t last_seen_ns;        /* if its end was not reported; otherwise TIME_UNKNOWN */
    struct time_range share;     /* of the whole request's life, that this leg accounts for */
    struct latencies latencies;
    request_key request;
    int32_t input_tokens, cached_tokens;
    int32_t prompt_tokens;     /* those that its batches computed, or COUNT_UNKNOWN */
    uint32_t first_preemption; /* an index in its replica's */
    int16_t replica;           /* an index, or -1 */
    bool is_preempted : 1;
    bool awaits_prefill : 1; /* its wait for a remote KV cache holds a prefill that was not seen */
};

static inline bool timeline_only_prefills(const struct request_timeline *timeline)
{
    return timeline->request % 2 == 0;
}

/* A request with its timelines. */
struct request_legs {
    struct request whole;
    struct request_timeline prefill, last; /* the former only if another instance prefilled it */
    bool has_prefill;
    int16_t prefill_node;
};

static inline int64_t request_legs_start_ns(const struct request_legs *legs)
{
    return MIN(legs->last.life.start_ns,
               legs->has_prefill ? legs->prefill.life.start_ns : TIME_MAX);
}

/* A timeline among its replica's steps. */
struct request_steps {
    /* The step in which it became ready; its first; its first decode; past its last. */
    uint32_t ready, first, decode, end;
    int64_t wait_ns, prefill_ns, decode_ns;
};

/* A step in which some of a request's prompt was computed. */
struct chunk {
    request_key request;
    uint32_t step;
    int32_t tokens, input_tokens; /* of the chunk, and of the whole prompt */
    int32_t length;               /* of the sequence, with the chunk */
};

/* From losing its KV cache to having it again. */
struct preemption {
    request_key request;
    bool was_final; /* no token followed */
    int64_t start_ns, end_ns, recomputed_tokens;
};

/* What a replica's siblings need to know of a step. */
struct step_load {
    int64_t from_ns, end_ns;
    int32_t running, waiting;
};

/* A time in which steps took longer than like steps outside it. */
struct slowdown {
    struct time_range time;
    bool has_start, has_end; /* false where it may have lasted longer */
    double factor;
};

struct slowdowns {
    size_t count;
    struct slowdown items[4];
};

/* One scheduler with its ranks. If it reported no batches, its steps are equal slices of time. */
struct replica {
    int64_t scheduler; /* its row, or 0 */
    int instance;      /* an index in the workload, or -1 */
    int32_t dp_rank;
    int16_t node; /* its scheduler's */
    bool has_steps, has_drops;
    bool receives_while_prefilled; /* it waits for a KV cache from before that is computed */
    const char *engine;            /* "" if unknown */
    json_t *settings;
    const struct engine_process *head; /* the process of its scheduler's row, or NULL */
    VECTOR(const struct engine_process *) processes;
    size_t first_batch, batch_count;          /* in the workload */
    int32_t first_step, last_waiting;         /* as its first batch says, and its last */
    SPOOL(struct request_timeline) timelines; /* by start */
    SPOOL(struct chunk) chunks;               /* by step */
    SPOOL(struct chunk) preempted_chunks;     /* those of preempted requests, by request */
    SPOOL(struct preemption) preemptions;     /* by request, then time */

    /* Known only while its steps are loaded. */
    VECTOR(struct batch) batches;
    VECTOR(struct step) steps;
    size_t skipped_steps, step_count; /* a rule sees a stretch of them: after so many, of all */
    SPOOL(struct request_steps) request_steps; /* as the timelines */
    struct claim {
        const char *unchecked; /* why its rule could not look, or NULL */
        bool is_made;
    } claims[CLAIM_COUNT];
    struct step_cost *step_cost; /* of the steps' work; NULL without batches */

    /* Known once they have been. */
    bool have_preemptions_ended; /* until then each lasts to its request's end */
    int64_t busy_ns;
    double request_ms;       /* the time that all its requests took */
    double prefill_token_ns; /* what one more prompt token adds to a step; NAN if unknown */
    double fixed_step_ns;    /* what a step takes whatever is in it; 0 if unknown */
    bool are_launches_net;   /* its steps' `launch_ns` leave out the time that the kernels need */
    struct slowdowns slowdowns;

    /* For comparing replicas: see deployment_survey(). */
    SPOOL(struct step_load) loads;      /* only if it has siblings */
    struct tally decodes[SIZE_CLASSES]; /* step_unpaused_ns(); only in a merged session */
};

enum leg {
    LEG_WHOLE,
    LEG_DECODE,
    LEG_PREFILL,
};

/* The end of the first "tokenize" span with a request's id that follows its arrival. */
struct handover {
    int64_t request, time_ns;
    enum leg leg;
};

struct rated_device {
    int32_t id, rated_mhz;
    int16_t node;
};

struct deployment {
    struct session *session;
    const struct workload *workload;
    const struct gauges *gauges; /* set before any rule runs */
    struct stacks *stacks;       /* see step_samples.h */
    VECTOR(struct engine_process) processes;
    VECTOR(struct replica) replicas;
    VECTOR(struct rated_device) devices;
    SPOOL(struct handover) handovers; /* by request, until the requests are added */
    bool has_profiles;                /* of operators */
    bool has_legs;                    /* whether any request passed from one instance to another */
    struct replica *loaded;           /* the one whose steps are in memory, or NULL */
};

typedef void request_visitor(void *context, const struct request_legs *request);

/* The processes with their spans. Both arguments must outlive it; the workload may yet be filled.
 */
int deployment_new(struct deployment **ret, struct session *session,
                   const struct workload *workload, struct error *error);
void deployment_free(struct deployment *deployment);
DEFINE_AUTO(deployment)

/* Gives each replica its requests, once the workload is filled. `visit`, if any, sees them by id.
 */
int deployment_add_requests(struct deployment *deployment, request_visitor *visit, void *context,
                            struct error *error);

/* Notes what the rules that compare replicas need of each. False without memory. */
bool deployment_survey(struct deployment *deployment);

/* Puts its steps in memory with all that they lost, in place of another's. False without memory. */
bool deployment_load_steps(struct deployment *deployment, struct replica *replica);

bool deployment_has_sibling(const struct deployment *deployment, const struct replica *replica);

/* The engine's id for it, as a string or null. NULL without memory. */
json_t *deployment_request_name(const struct deployment *deployment, request_key request);

static inline const char *deployment_instance_name(const struct deployment *deployment,
                                                   int instance)
{
    return instance < 0 ? NULL : deployment->workload->instances.items[instance].name;
}

static inline const char *deployment_node_name(const struct deployment *deployment, int node)
{
    return session_node(deployment->session, node).name;
}

/* When that node's window closed. */
static inline int64_t deployment_end_ns(const struct deployment *deployment, int node)
{
    return time_clamp(session_node(deployment->session, node).end_ns);
}

/* The first step that ends after `time_ns`; the count if there is none. */
uint32_t replica_step_at(const struct replica *replica, int64_t time_ns);

/* The same, but quick if that step lies a little after `*near`, which it then becomes. */
uint32_t replica_step_near(const struct replica *replica, int64_t time_ns, uint32_t *near);

/* How many of its timelines start before then. */
static inline size_t replica_arrivals_before(const struct replica *replica, int64_t time_ns)
{
    return spool_count_before(&replica->timelines, each, each->life.start_ns < time_ns);
}

/* Without requests to go by, an engine is taken to be busy throughout. */
static inline bool replica_is_busy(const struct replica *replica, const struct step *step)
{
    return step->batch || step->running > 0 || replica->timelines.count == 0;
}

/* NULL if the engine did not state it. */
static inline const char *replica_setting(const struct replica *replica, const char *name)
{
    return json_string_value(json_object_get(replica->settings, name));
}

static inline bool replica_has_several(const struct replica *replica, const char *setting)
{
    return strtol(replica_setting(replica, setting) ?: "", NULL, 10) > 1;
}

static inline bool replica_has_tensor_parallelism(const struct replica *replica)
{
    return replica_has_several(replica, "tensor_parallel_size") ||
           replica_has_several(replica, "tp_size");
}

static inline bool replica_has_pipeline(const struct replica *replica)
{
    return replica_has_several(replica, "pipeline_parallel_size") ||
           replica_has_several(replica, "pp_size");
}

static inline bool replica_is_sibling(const struct replica *a, const struct replica *b)
{
    return a->instance == b->instance;
}

static inline bool process_only_fronts(const struct engine_process *process)
{
    return process->is_front && !process->is_scheduler && !process->is_worker;
}

static inline int64_t overlap_ns(int64_t a_start, int64_t a_end, int64_t b_start, int64_t b_end)
{
    return MAX(MIN(a_end, b_end) - MAX(a_start, b_start), 0);
}

static inline int64_t losses_sum(const int64_t lost_ns[static LOSS_COUNT])
{
    int64_t sum = 0;

    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        sum += lost_ns[loss];
    return sum;
}

static inline int64_t step_ns(const struct step *step)
{
    return step->end_ns - step->from_ns;
}

static inline int64_t step_lost_ns(const struct step *step, enum loss loss)
{
    return step->gap_lost_ns[loss] + step->step_lost_ns[loss];
}

/* The step, less all that it lost. */
static inline int64_t step_work_ns(const struct step *step)
{
    return step->end_ns - step->begin_ns - losses_sum(step->step_lost_ns);
}

/* What the batch lost to pauses and stalls. */
static inline int64_t step_stood_ns(const struct step *step)
{
    return step->step_lost_ns[LOSS_GC] + step->step_lost_ns[LOSS_COMPILE] +
           step->step_lost_ns[LOSS_STALL];
}

/* The step, less that. */
static inline int64_t step_unpaused_ns(const struct step *step)
{
    return step->end_ns - step->begin_ns - step_stood_ns(step);
}

/* Its work, less the excess. */
static inline int64_t step_due_ns(const struct step *step)
{
    return MAX(step_work_ns(step) - (int64_t)step->excess_ns, 0);
}

/*
 * What its prompts took from the requests that were decoding, in it or beside it. The rest of a
 * step that only prefills is theirs too, unless it is one more that the token budget added.
 */
static inline int64_t step_stalling_ns(const struct step *step)
{
    return step->batch && step->batch->decode_size == 0 && step->hold != CAUSE_TOKEN_BUDGET
               ? step_due_ns(step)
               : (int64_t)step->prompts_ns;
}

/* A stall has one cause, so a claim that is too small for it leaves it alone. */
static inline bool step_stall_is_claimed(const struct step *step)
{
    return step->claimant >= CAUSE_CLAIMED && step->claimant < CAUSE_NPU_THROTTLED &&
           step->claimed_ns >= (float)step_lost_ns(step, LOSS_STALL);
}

/* A scheduler that runs ahead holds nothing up. */
static inline bool step_awaits(const struct step *step, const struct engine_process *process)
{
    return process->is_worker || !step->is_overlapped;
}

static inline bool step_only_decodes(const struct step *step)
{
    return step->batch && batch_kind(step->batch) == BATCH_DECODE;
}

/* 0 for NAN. */
static inline int64_t part_of(int64_t whole, double share)
{
    return share >= 1 ? whole : share > 0 ? (int64_t)((double)whole * share) : 0;
}

static inline double ms(double time_ns)
{
    return time_ns / NS_PER_MS;
}
