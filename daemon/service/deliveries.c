/*
 * Reports change what is known in memory. A round then takes a copy of one session's deliveries to
 * the job thread, which makes the file agree with it. There is one round at a time.
 */
#include "service/deliveries.h"

#include <fnmatch.h>
#include <signal.h>

#include "base/jobs.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "proto/clock.h"
#include "service/harvest.h"

#define AWAITED_MAX 256
#define USER_AWAITED_MAX 128
#define ROUND_FAILURES_MAX 60
#define TICK_NS NS_PER_S
/* Workers report at least each second, except while their profiler keeps Python from running. */
#define ABSENCE_NS (5 * NS_PER_S)
#define SILENCE_NS (300 * NS_PER_S)

static const char *const report_states[] = { "profiling", "parsing", "delivered", "failed", NULL };
static const enum delivery_state states_reported[] = { DELIVERY_PROFILING, DELIVERY_PARSING,
                                                       DELIVERY_IMPORTING, DELIVERY_FAILED };

const struct param report_params[] = {
    { "ticket", PARAM_TEXT, 1, TICKET_SIZE - 1 },
    { "state", PARAM_CHOICE, .choices = report_states },
    { "steps", PARAM_INTEGER, 0, 1e15 },
    { "pause_ns", PARAM_INTEGER, 0, 1e15 },
    { "file", PARAM_TEXT, 1, DELIVERY_NAME_SIZE - 1 },
    { "message", PARAM_TEXT, 0, 1024 },
    { 0 },
};

struct awaited {
    struct delivery delivery;
    struct capture *capture; /* until it has finished */
    enum delivery_state stored_state;
    pid_t reporter;
    int64_t heard_ns;
};

/* A session, and the workers that it awaits. */
struct ledger {
    char id[SESSION_ID_SIZE];
    VECTOR(struct awaited) workers;
    bool is_begun, is_finished;
    unsigned failures;
    int64_t retry_ns;
    TAILQ_ENTRY(ledger) link;
};

struct round {
    struct job job;
    struct deliveries *owner;
    struct ledger *ledger; /* NULL between rounds */
    struct harvest harvest;
    bool is_beginning, imports, is_last;
    int result;
    struct error error;
};

struct deliveries {
    struct shelf *shelf;
    char *folder;
    const struct capture_limits *limits;
    struct jobs *jobs;
    struct alarm *alarm;
    atomic_bool must_stop;
    TAILQ_HEAD(, ledger) ledgers;
    struct round round;
};

static bool is_settled(enum delivery_state state)
{
    return state >= DELIVERY_IMPORTED;
}

static void close_files(struct delivery *delivery)
{
    while (delivery->file_count)
        close(delivery->files[--delivery->file_count].fd);
}

static void fail(struct delivery *delivery, const char *message)
{
    delivery->state = DELIVERY_FAILED;
    error_write(&delivery->failure, "no_operators", "%s", message);
    close_files(delivery);
}

static void drop_ledger(struct deliveries *deliveries, struct ledger *ledger)
{
    TAILQ_REMOVE(&deliveries->ledgers, ledger, link);
    VECTOR_FOREACH (worker, &ledger->workers)
        close_files(&worker->delivery);
    vector_clear(&ledger->workers);
    free(ledger);
}

static void run_round(struct job *job)
{
    struct round *round = (struct round *)job;

    if (round->is_beginning) {
        round->result = harvest_begin(&round->harvest, &round->error);
        return;
    }
    round->result = harvest_store(&round->harvest, round->imports, &round->error);
    round->is_last = true;
    VECTOR_FOREACH (delivery, &round->harvest.deliveries)
        round->is_last &= round->result == 0 && is_settled(delivery->state);
    round->is_last |= round->result == -ENOENT; /* the session has been deleted */
    if (round->is_last)
        harvest_end(&round->harvest);
}

static void note_stored(struct ledger *ledger, const struct harvest *harvest)
{
    for (size_t i = 0; i < harvest->deliveries.count; i++) {
        const struct delivery *stored = &harvest->deliveries.items[i];
        struct awaited *worker = &ledger->workers.items[i];

        worker->stored_state = stored->state;
        if (is_settled(stored->state)) {
            worker->delivery = *stored;
            close_files(&worker->delivery);
        }
    }
}

static void end_round(struct job *job)
{
    struct round *round = (struct round *)job;
    struct ledger *ledger = TAKE(round->ledger);

    ledger->is_begun = true;
    if (round->result < 0 && !round->is_last && ledger->failures++ == 0)
        log_warning("session %s: %s", ledger->id, round->error.message);
    if (round->result < 0)
        ledger->retry_ns = monotonic_ns() + ledger->failures * TICK_NS;
    else if (!round->is_beginning)
        note_stored(ledger, &round->harvest);
    if (round->is_last || ledger->failures >= ROUND_FAILURES_MAX)
        drop_ledger(round->owner, ledger);
    vector_clear(&round->harvest.deliveries);
    alarm_set(round->owner->alarm, 0);
}

/* A worker is shown as importing before the import, which can be long, begins. */
static void begin_round_if_due(struct deliveries *deliveries, struct ledger *ledger)
{
    struct round *round = &deliveries->round;
    bool has_news = false, imports = false;

    VECTOR_FOREACH (worker, &ledger->workers) {
        has_news |= worker->stored_state != worker->delivery.state;
        imports |= worker->stored_state == DELIVERY_IMPORTING;
    }
    if (ledger->is_begun &&
        (!ledger->is_finished || !(has_news || imports) || monotonic_ns() < ledger->retry_ns))
        return;

    *round = (struct round){
        .job = { run_round, end_round },
        .owner = deliveries,
        .harvest = { deliveries->shelf, deliveries->folder, "", *deliveries->limits,
                     &deliveries->must_stop },
        .is_beginning = !ledger->is_begun,
        .imports = imports,
    };
    memcpy(round->harvest.id, ledger->id, sizeof(ledger->id));
    if (!vector_reserve(&round->harvest.deliveries, ledger->workers.count))
        return;
    VECTOR_FOREACH (worker, &ledger->workers)
        round->harvest.deliveries.items[round->harvest.deliveries.count++] = worker->delivery;
    round->ledger = ledger;
    jobs_submit(deliveries->jobs, &round->job);
}

static void give_up_if_silent(struct awaited *worker)
{
    int64_t silence_ns = monotonic_ns() - worker->heard_ns;
    struct delivery *delivery = &worker->delivery;

    if (delivery->state >= DELIVERY_IMPORTING || silence_ns < ABSENCE_NS)
        return;
    if (worker->reporter > 0 && kill(worker->reporter, 0) < 0 && errno == ESRCH)
        fail(delivery, "the process ended before it had delivered them");
    else if (delivery->state == DELIVERY_WAITING)
        fail(delivery, "it ran no step while the window was open; send requests meanwhile");
    else if (silence_ns >= SILENCE_NS)
        fail(delivery, "it has not been heard from for five minutes");
}

static void look_around(void *context)
{
    struct deliveries *deliveries = context;
    struct ledger *ledger;

    TAILQ_FOREACH (ledger, &deliveries->ledgers, link) {
        VECTOR_FOREACH (worker, &ledger->workers)
            if (ledger->is_finished)
                give_up_if_silent(worker);
        if (!deliveries->round.ledger)
            begin_round_if_due(deliveries, ledger);
    }
    if (!TAILQ_EMPTY(&deliveries->ledgers))
        alarm_set(deliveries->alarm, TICK_NS);
}

static struct ledger *find_ledger(struct deliveries *deliveries, const char *id)
{
    struct ledger *ledger;

    TAILQ_FOREACH (ledger, &deliveries->ledgers, link)
        if (text_equal(ledger->id, id))
            break;
    return ledger;
}

static bool has_vacancy(struct deliveries *deliveries, uid_t uid)
{
    unsigned all = 0, own = 0;
    struct ledger *ledger;

    TAILQ_FOREACH (ledger, &deliveries->ledgers, link)
        VECTOR_FOREACH (worker, &ledger->workers) {
            all++;
            own += worker->delivery.order.credentials.uid == uid;
        }
    return all < AWAITED_MAX && own < USER_AWAITED_MAX;
}

bool deliveries_expect(struct deliveries *deliveries, struct capture *capture,
                       const struct operator_order *order)
{
    struct ledger *ledger = find_ledger(deliveries, capture->id);
    AUTO_FREE struct ledger *fresh = ledger ? NULL : calloc(1, sizeof(*fresh));
    struct awaited worker = { { *order, .steps = -1, .pause_ns = -1 },
                              capture,
                              .reporter = order->credentials.pid };

    ledger = ledger ?: fresh;
    if (!ledger || !has_vacancy(deliveries, order->credentials.uid) ||
        !vector_push(&ledger->workers, worker))
        return false;
    if (TAKE(fresh)) {
        memcpy(ledger->id, capture->id, sizeof(ledger->id));
        TAILQ_INSERT_TAIL(&deliveries->ledgers, ledger, link);
    }
    alarm_set(deliveries->alarm, 0);
    return true;
}

void deliveries_note_finish(struct deliveries *deliveries, const char *id)
{
    struct ledger *ledger = find_ledger(deliveries, id);

    if (!ledger)
        return;
    ledger->is_finished = true;
    VECTOR_FOREACH (worker, &ledger->workers) {
        worker->capture = NULL;
        worker->heard_ns = monotonic_ns();
    }
    alarm_set(deliveries->alarm, 0);
}

static struct awaited *find_worker(struct deliveries *deliveries, const char *ticket, uid_t uid)
{
    struct ledger *ledger;

    TAILQ_FOREACH (ledger, &deliveries->ledgers, link)
        VECTOR_FOREACH (worker, &ledger->workers)
            if (worker->delivery.order.credentials.uid == uid &&
                text_equal(worker->delivery.order.ticket, ticket))
                return worker;
    return NULL;
}

/* Text alone, so that no foreign database is ever opened here. */
static int take_file(struct delivery *delivery, const char *name, int *fd, struct error *error)
{
    if (*fd < 0 || delivery->file_count == DELIVERY_FILES_MAX ||
        fnmatch("*.@(csv|json)", name, FNM_EXTMATCH | FNM_PATHNAME | FNM_PERIOD) != 0)
        return error_set(error, -EINVAL, "bad_delivery",
                         "a worker may deliver %d open files, named NAME.csv or NAME.json",
                         DELIVERY_FILES_MAX);

    struct delivered_file *file = &delivery->files[delivery->file_count++];
    snprintf(file->name, sizeof(file->name), "%s", name);
    file->fd = TAKE_FD(*fd);
    return 0;
}

static enum delivery_state reported_state(const json_t *params)
{
    for (size_t i = 0; report_states[i]; i++)
        if (text_equal(report_states[i], params_text(params, "state", "")))
            return states_reported[i];
    return DELIVERY_WAITING;
}

int deliveries_take_report(struct deliveries *deliveries, const json_t *params,
                           const struct ucred *sender, int *fd, struct error *error)
{
    struct awaited *worker =
        find_worker(deliveries, params_text(params, "ticket", ""), sender->uid);
    const char *name = params_text(params, "file", NULL);
    enum delivery_state state = reported_state(params);

    if (!worker || worker->delivery.state >= DELIVERY_IMPORTING)
        return error_set(error, -ENOENT, "no_such_order", "no session awaits this delivery");

    struct delivery *delivery = &worker->delivery;
    if (state < delivery->state) /* the worker's last word, overtaken by its child's first */
        return 0;
    worker->heard_ns = monotonic_ns();
    worker->reporter = sender->pid;
    delivery->state = state;
    if (params_integer(params, "pause_ns", 0)) { /* else its profiler is still starting */
        delivery->steps = params_integer(params, "steps", -1);
        delivery->pause_ns = params_integer(params, "pause_ns", -1);
    }

    int r = name ? take_file(delivery, name, fd, error) : 0;
    if (r < 0 || state == DELIVERY_FAILED)
        fail(delivery, r < 0 ? error->message : params_text(params, "message", "it gave no cause"));
    if (delivery->state >= DELIVERY_IMPORTING)
        alarm_set(deliveries->alarm, 0);
    if (worker->capture)
        orders_note_facts(worker->capture, &delivery->order, delivery_facts(delivery));
    return r;
}

int deliveries_new(struct deliveries **ret, sd_event *event, struct shelf *shelf,
                   const char *state_dir, const struct capture_limits *limits, struct error *error)
{
    AUTO(deliveries) deliveries = malloc(sizeof(*deliveries));

    if (!deliveries)
        return error_no_memory(error);
    *deliveries = (struct deliveries){
        .shelf = shelf,
        .folder = text_format("%s/deliveries", state_dir),
        .limits = limits,
        .ledgers = TAILQ_HEAD_INITIALIZER(deliveries->ledgers),
    };

    int r = deliveries->folder ? 0 : error_no_memory(error);
    r = r ?: jobs_new(&deliveries->jobs, event, 1, error);
    r = r ?: alarm_new(&deliveries->alarm, event, look_around, deliveries, error);
    if (r < 0)
        return r;
    harvest_abandon_all(shelf, deliveries->folder);

    *ret = TAKE(deliveries);
    return 0;
}

void deliveries_free(struct deliveries *deliveries)
{
    if (!deliveries)
        return;
    deliveries->must_stop = true;
    jobs_free(deliveries->jobs);
    if (!TAILQ_EMPTY(&deliveries->ledgers))
        harvest_abandon_all(deliveries->shelf, deliveries->folder);
    for (struct ledger *ledger = TAILQ_FIRST(&deliveries->ledgers), *next; ledger; ledger = next) {
        next = TAILQ_NEXT(ledger, link);
        drop_ledger(deliveries, ledger);
    }
    alarm_free(deliveries->alarm);
    free(deliveries->folder);
    free(deliveries);
}
