#include "server/http/sessions.h"

#include "analysis/compare/compare.h"
#include "base/text.h"
#include "server/http/download.h"
#include "session/annotation.h"
#include "session/listing.h"

struct task {
    struct job job;
    struct exchange *exchange;
    struct store *store;
    int (*work)(struct task *task, struct error *error);
    int64_t min_free_bytes; /* a copy, since a reload changes it on the event loop */
    char id[SESSION_ID_SIZE];
    int result;
    bool has_changed_store;
    json_t *body;
};

static void run_task(struct job *job)
{
    struct task *task = (struct task *)job;
    struct exchange *exchange = task->exchange;

    if (exchange->session[0])
        task->result = store_resolve(task->store, exchange->session, task->id, &exchange->error);
    task->result = task->result ?: task->work(task, &exchange->error);
}

static void finish_task(struct job *job)
{
    AUTO_FREE struct task *task = (struct task *)job;

    if (task->has_changed_store)
        service_do_chores(task->exchange->server->service);
    call_finish(&task->exchange->call, task->result, task->body, &task->exchange->error);
}

static void submit(struct exchange *exchange, int (*work)(struct task *task, struct error *error))
{
    const struct service *service = exchange->server->service;
    struct task *task = malloc(sizeof(*task));

    if (!task) {
        call_finish(&exchange->call, error_no_memory(&exchange->error), NULL, &exchange->error);
        return;
    }
    *task = (struct task){ { run_task, finish_task },
                           exchange,
                           service->store,
                           work,
                           service->policy.limits.min_free_bytes };
    jobs_submit(exchange->server->store_jobs, &task->job);
}

static int list(struct task *task, struct error *error)
{
    return listing_build(task->store, task->exchange->call.params, &task->body, error);
}

static int describe(struct task *task, struct error *error)
{
    return store_describe(task->store, task->id, &task->body, error);
}

static int annotate(struct task *task, struct error *error)
{
    task->has_changed_store = true;
    return annotation_apply(task->store, task->id, task->exchange->call.params,
                            task->min_free_bytes, error)
               ?: describe(task, error);
}

static int delete_session(struct task *task, struct error *error)
{
    task->has_changed_store = true;
    task->body = json_pack("{s:s, s:b}", "id", task->id, "deleted", true);
    return store_delete(task->store, task->id, error);
}

static int pin(struct task *task, struct error *error)
{
    task->has_changed_store = true;
    return store_pin(task->store, task->id, true, error) ?: describe(task, error);
}

/* It is described first, because it may expire the moment that it has no pin. */
static int unpin(struct task *task, struct error *error)
{
    int described = describe(task, error);

    task->has_changed_store = true;
    json_object_set_new(task->body, "pinned", json_false());
    return store_pin(task->store, task->id, false, error) ?: described;
}

struct reader {
    struct question question;
    struct exchange *exchange;
};

static void release_text(void *text)
{
    json_decref(text);
}

static void reply(struct question *question, int r, json_t *text, const struct error *error)
{
    AUTO_FREE struct reader *reader = (struct reader *)question;

    if (r < 0) {
        call_finish(&reader->exchange->call, r, NULL, error);
        return;
    }

    struct MHD_Response *response = MHD_create_response_from_buffer_with_free_callback_cls(
        json_string_length(text), (void *)json_string_value(text), release_text, text);
    if (response)
        json_incref(text);
    exchange_reply_product(reader->exchange, question->product, response);
}

static void ask(struct exchange *exchange, const struct product *product, const char *baseline)
{
    struct reader *reader = malloc(sizeof(*reader));

    if (!reader) {
        call_finish(&exchange->call, error_no_memory(&exchange->error), NULL, &exchange->error);
        return;
    }
    *reader = (struct reader){ { product, exchange->session, baseline, exchange->call.params,
                                 exchange->call.client_fd, .answer = reply },
                               exchange };
    questions_ask(exchange->server->service->questions, &reader->question);
}

const struct param sessions_compare_params[] = {
    { "baseline", PARAM_TEXT, 1, WINDOW_TEXT_MAX, .help = "the session to compare with" },
    { "reruns", PARAM_LIST, 1, WINDOW_TEXT_MAX, .help = "more runs of this session's side" },
    { "baseline_reruns", PARAM_LIST, 1, WINDOW_TEXT_MAX, .help = "more runs of the baseline's" },
    { 0 },
};

void sessions_compare(struct exchange *exchange)
{
    static const struct product comparison = { "compare", "application/json", compare_params,
                                               .is_analysis = true,
                                               .write_against = product_write_comparison };
    const char *baseline = params_text(exchange->call.params, "baseline", NULL);

    if (baseline)
        ask(exchange, &comparison, baseline);
    else
        call_finish(&exchange->call,
                    error_set(&exchange->error, -EINVAL, "missing_parameter",
                              "say which session to compare with: baseline=ID"),
                    NULL, &exchange->error);
}

void sessions_list(struct exchange *exchange)
{
    submit(exchange, list);
}

void sessions_describe(struct exchange *exchange)
{
    submit(exchange, describe);
}

void sessions_annotate(struct exchange *exchange)
{
    submit(exchange, annotate);
}

void sessions_delete(struct exchange *exchange)
{
    submit(exchange, delete_session);
}

void sessions_pin(struct exchange *exchange)
{
    submit(exchange, pin);
}

void sessions_unpin(struct exchange *exchange)
{
    submit(exchange, unpin);
}

void sessions_serve_product(struct exchange *exchange)
{
    if (exchange->product->is_file && !exchange->product->is_analysis)
        download_start(exchange);
    else
        ask(exchange, exchange->product, params_text(exchange->call.params, "baseline", NULL));
}

const struct product *sessions_find_product(const char *name)
{
    static const struct product file = { "session.db", "application/vnd.sqlite3", .is_file = true };

    return text_equal(name, file.name) ? &file : product_find(name);
}
