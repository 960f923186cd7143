/*
 * Reports change what is known in memory. An update then takes a copy of one session's deliveries
 * to the job thread, which makes the file agree with it. There is one update at a time.
 */
#include "server/service/deliveries.h"

#include "base/jobs.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "proto/clock.h"
#include "server/service/import_job.h"

#define AWAITED_MAX 256
#define USER_AWAITED_MAX 128
#define UPDATE_FAILURES_MAX 60
#define TICK_NS NS_PER_S
struct awaited_worker {
    struct delivery delivery;
    struct capture *capture; /* until it has finished */
    enum delivery_state stored_state;
};

/* A session, and the workers that it awaits. */
struct awaiting_session {
    char id[SESSION_ID_SIZE];
    VECTOR(struct awaited_worker) workers;
    bool is_begun, is_finished;
    unsigned failures;
    int64_t retry_ns;
    TAILQ_ENTRY(awaiting_session) link;
};

struct update {
    struct job job;
    struct deliveries *owner;
    struct awaiting_session *session; /* NULL between updates */
    struct import_job work;
    bool is_beginning, imports, is_last;
    int result;
    struct error error;
};

struct deliveries {
    struct store *store;
    char *folder;
    const struct capture_limits *limits;
    struct jobs *jobs;
    struct alarm *alarm;
    atomic_bool must_stop;
    TAILQ_HEAD(, awaiting_session) sessions;
    struct update update;
};

static void drop_session(struct deliveries *deliveries, struct awaiting_session *session)
{
    TAILQ_REMOVE(&deliveries->sessions, session, link);
    VECTOR_FOREACH (worker, &session->workers)
        delivery_close_files(&worker->delivery);
    vector_clear(&session->workers);
    free(session);
}

static void run_update(struct job *job)
{
    struct update *update = (struct update *)job;

    if (update->is_beginning) {
        update->result = import_job_begin(&update->work, &update->error);
        return;
    }
    update->result = import_job_store(&update->work, update->imports, &update->error);
    update->is_last = true;
    VECTOR_FOREACH (delivery, &update->work.deliveries)
        update->is_last &= update->result == 0 && delivery_is_settled(delivery);
    update->is_last |= update->result == -ENOENT; /* the session has been deleted */
    if (update->is_last)
        import_job_end(&update->work);
}

static void note_stored(struct awaiting_session *session, const struct import_job *work)
{
    for (size_t i = 0; i < work->deliveries.count; i++) {
        const struct delivery *stored = &work->deliveries.items[i];
        struct awaited_worker *worker = &session->workers.items[i];

        worker->stored_state = stored->state;
        if (delivery_is_settled(stored)) {
            worker->delivery = *stored;
            delivery_close_files(&worker->delivery);
        }
    }
}

static void end_update(struct job *job)
{
    struct update *update = (struct update *)job;
    struct awaiting_session *session = TAKE(update->session);

    session->is_begun = true;
    if (update->result < 0 && !update->is_last && session->failures++ == 0)
        log_warning("session %s: %s", session->id, update->error.message);
    if (update->result < 0)
        session->retry_ns = monotonic_ns() + session->failures * TICK_NS;
    else if (!update->is_beginning)
        note_stored(session, &update->work);
    if (update->is_last || session->failures >= UPDATE_FAILURES_MAX)
        drop_session(update->owner, session);
    vector_clear(&update->work.deliveries);
    alarm_set(update->owner->alarm, 0);
}

/* A worker is shown as importing before the import, which can be long, begins. */
static void begin_update_if_due(struct deliveries *deliveries, struct awaiting_session *session)
{
    struct update *update = &deliveries->update;
    bool has_news = false, imports = false;

    VECTOR_FOREACH (worker, &session->workers) {
        has_news |= worker->stored_state != worker->delivery.state;
        imports |= worker->stored_state == DELIVERY_IMPORTING;
    }
    if (session->is_begun &&
        (!session->is_finished || !(has_news || imports) || monotonic_ns() < session->retry_ns))
        return;

    *update = (struct update){
        .job = { run_update, end_update },
        .owner = deliveries,
        .work = { deliveries->store, deliveries->folder, "", *deliveries->limits,
                  &deliveries->must_stop },
        .is_beginning = !session->is_begun,
        .imports = imports,
    };
    memcpy(update->work.id, session->id, sizeof(session->id));
    if (!vector_reserve(&update->work.deliveries, session->workers.count))
        return;
    VECTOR_FOREACH (worker, &session->workers)
        update->work.deliveries.items[update->work.deliveries.count++] = worker->delivery;
    update->session = session;
    jobs_submit(deliveries->jobs, &update->job);
}

static void tick(void *context)
{
    struct deliveries *deliveries = context;
    struct awaiting_session *session;

    TAILQ_FOREACH (session, &deliveries->sessions, link) {
        VECTOR_FOREACH (worker, &session->workers)
            if (session->is_finished)
                delivery_give_up_if_silent(&worker->delivery);
        if (!deliveries->update.session)
            begin_update_if_due(deliveries, session);
    }
    if (!TAILQ_EMPTY(&deliveries->sessions))
        alarm_set(deliveries->alarm, TICK_NS);
}

static struct awaiting_session *find_session(struct deliveries *deliveries, const char *id)
{
    struct awaiting_session *session;

    TAILQ_FOREACH (session, &deliveries->sessions, link)
        if (text_equal(session->id, id))
            break;
    return session;
}

static bool has_vacancy(struct deliveries *deliveries, uid_t uid)
{
    unsigned all = 0, own = 0;
    struct awaiting_session *session;

    TAILQ_FOREACH (session, &deliveries->sessions, link)
        VECTOR_FOREACH (worker, &session->workers) {
            all++;
            own += worker->delivery.order.credentials.uid == uid;
        }
    return all < AWAITED_MAX && own < USER_AWAITED_MAX;
}

bool deliveries_expect(struct deliveries *deliveries, struct capture *capture,
                       const struct operator_order *order)
{
    struct awaiting_session *session = find_session(deliveries, capture->id);
    AUTO_FREE struct awaiting_session *fresh = session ? NULL : calloc(1, sizeof(*fresh));
    struct awaited_worker worker = { delivery_await(order), capture };

    session = session ?: fresh;
    if (!session || !has_vacancy(deliveries, order->credentials.uid) ||
        !vector_push(&session->workers, worker))
        return false;
    if (TAKE(fresh)) {
        memcpy(session->id, capture->id, sizeof(session->id));
        TAILQ_INSERT_TAIL(&deliveries->sessions, session, link);
    }
    alarm_set(deliveries->alarm, 0);
    return true;
}

void deliveries_note_finish(struct deliveries *deliveries, const char *id)
{
    struct awaiting_session *session = find_session(deliveries, id);

    if (!session)
        return;
    session->is_finished = true;
    VECTOR_FOREACH (worker, &session->workers) {
        worker->capture = NULL;
        worker->delivery.heard_ns = monotonic_ns();
    }
    alarm_set(deliveries->alarm, 0);
}

bool deliveries_is_profiled(const struct deliveries *deliveries, const struct sampler *sampler,
                            int device)
{
    const struct awaiting_session *session;

    TAILQ_FOREACH (session, &deliveries->sessions, link)
        VECTOR_FOREACH (worker, &session->workers) {
            if (worker->delivery.state != DELIVERY_PROFILING)
                continue;

            int own = sampler_device_of(sampler, worker->delivery.order.credentials.pid);
            if (own == device || own < 0)
                return true;
        }
    return false;
}

static struct awaited_worker *find_worker(struct deliveries *deliveries, const char *ticket,
                                          uid_t uid)
{
    struct awaiting_session *session;

    TAILQ_FOREACH (session, &deliveries->sessions, link)
        VECTOR_FOREACH (worker, &session->workers)
            if (worker->delivery.order.credentials.uid == uid &&
                text_equal(worker->delivery.order.ticket, ticket))
                return worker;
    return NULL;
}

int deliveries_take_report(struct deliveries *deliveries, const json_t *params,
                           const struct ucred *sender, int *fd, struct error *error)
{
    struct awaited_worker *worker =
        find_worker(deliveries, params_text(params, "ticket", ""), sender->uid);

    if (!worker || worker->delivery.state >= DELIVERY_IMPORTING)
        return error_set(error, -ENOENT, "no_such_order", "no session awaits this delivery");

    struct delivery *delivery = &worker->delivery;
    int r = delivery_take_report(delivery, params, sender->pid, fd, error);

    if (delivery->state >= DELIVERY_IMPORTING)
        alarm_set(deliveries->alarm, 0);
    if (worker->capture)
        orders_note_facts(worker->capture, &delivery->order, delivery_facts(delivery));
    return r;
}

int deliveries_new(struct deliveries **ret, sd_event *event, struct store *store,
                   const char *state_dir, const struct capture_limits *limits, struct error *error)
{
    AUTO(deliveries) deliveries = malloc(sizeof(*deliveries));

    if (!deliveries)
        return error_no_memory(error);
    *deliveries = (struct deliveries){
        .store = store,
        .folder = text_format("%s/deliveries", state_dir),
        .limits = limits,
        .sessions = TAILQ_HEAD_INITIALIZER(deliveries->sessions),
    };

    int r = deliveries->folder ? 0 : error_no_memory(error);
    r = r ?: jobs_new(&deliveries->jobs, event, 1, error);
    r = r ?: alarm_new(&deliveries->alarm, event, tick, deliveries, error);
    if (r < 0)
        return r;
    import_job_abandon_all(store, deliveries->folder);

    *ret = TAKE(deliveries);
    return 0;
}

void deliveries_free(struct deliveries *deliveries)
{
    if (!deliveries)
        return;
    deliveries->must_stop = true;
    jobs_free(deliveries->jobs);
    if (!TAILQ_EMPTY(&deliveries->sessions))
        import_job_abandon_all(deliveries->store, deliveries->folder);
    for (struct awaiting_session *session = TAILQ_FIRST(&deliveries->sessions), *next; session;
         session = next) {
        next = TAILQ_NEXT(session, link);
        drop_session(deliveries, session);
    }
    alarm_free(deliveries->alarm);
    free(deliveries->folder);
    free(deliveries);
}
