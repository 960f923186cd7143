#include "server/http/sessions.h"

#include "analysis/compare/compare.h"
#include "base/text.h"
#include "server/http/download.h"

struct task {
    struct job job;
    struct exchange *exchange;
    struct store *store;
    int (*work)(struct task *task, struct error *error);
    char id[SESSION_ID_SIZE];
    int result;
    bool has_changed_store;
    json_t *body; /* or: */
    char *text;
    size_t size;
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
    AUTO_FREE char *text = task->text;

    if (task->has_changed_store)
        service_do_chores(task->exchange->server->service);
    if (task->result >= 0 && text)
        exchange_reply_json_text(task->exchange, MHD_HTTP_OK, TAKE(text), task->size);
    else
        call_finish(&task->exchange->call, task->result, task->body, &task->exchange->error);
}

static void submit(struct exchange *exchange, int (*work)(struct task *task, struct error *error))
{
    struct task *task = malloc(sizeof(*task));

    if (!task) {
        call_finish(&exchange->call, error_no_memory(&exchange->error), NULL, &exchange->error);
        return;
    }
    *task = (struct task){
        { run_task, finish_task }, exchange, exchange->server->service->store, work
    };
    jobs_submit(exchange->server->answer_jobs, &task->job);
}

static int list(struct task *task, struct error *error)
{
    json_t *sessions;
    int r = store_list(task->store, &sessions, error);

    if (r >= 0)
        task->body = json_pack("{s:o}", "sessions", sessions);
    return r;
}

static int describe(struct task *task, struct error *error)
{
    return store_describe(task->store, task->id, &task->body, error);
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

static int unpin(struct task *task, struct error *error)
{
    task->has_changed_store = true;
    return store_pin(task->store, task->id, false, error) ?: describe(task, error);
}

static int write_answer(struct task *task, struct error *error)
{
    AUTO(session) session = NULL;
    int r = store_open(task->store, task->id, &session, error);

    if (r < 0)
        return r;

    FILE *out = open_memstream(&task->text, &task->size);
    if (!out)
        return error_no_memory(error);
    r = task->exchange->product->write(session, task->exchange->call.params, out, error);
    return fclose(out) != 0 && r >= 0 ? error_no_memory(error) : r;
}

const struct param sessions_compare_params[] = {
    { "baseline", PARAM_TEXT, 1, WINDOW_TEXT_MAX, .help = "the session to compare with" },
    { 0 },
};

static void side_clear(struct compared_side *side)
{
    compared_run_clear(&side->runs[0]);
}

static int read_side(struct store *store, const char *name, struct compared_side *side,
                     struct error *error)
{
    AUTO(session) session = NULL;
    char id[SESSION_ID_SIZE];
    int r = store_resolve(store, name, id, error) ?: store_open(store, id, &session, error);

    return r < 0 ? r : compared_run_read(&side->runs[side->count++], session, error);
}

static int compare(struct task *task, struct error *error)
{
    const char *baseline = params_text(task->exchange->call.params, "baseline", NULL);
    CLEANUP(side_clear) struct compared_side a = { 0 };
    CLEANUP(side_clear) struct compared_side b = { 0 };
    enum gate_result result;

    if (!baseline)
        return error_set(error, -EINVAL, "missing_parameter",
                         "say which session to compare with: baseline=ID");

    int r = read_side(task->store, baseline, &a, error);
    if (r >= 0)
        r = read_side(task->store, task->id, &b, error);
    if (r < 0)
        return r;
    task->body = compare_sides(&a, &b, NULL, 0, &result);
    return task->body ? 0 : error_no_memory(error);
}

void sessions_compare(struct exchange *exchange)
{
    submit(exchange, compare);
}

void sessions_list(struct exchange *exchange)
{
    submit(exchange, list);
}

void sessions_describe(struct exchange *exchange)
{
    submit(exchange, describe);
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
    if (exchange->product->is_file)
        download_start(exchange);
    else
        submit(exchange, write_answer);
}

const struct product *sessions_find_product(const char *name)
{
    static const struct product file = { "session.db", "application/vnd.sqlite3", .is_file = true };

    return text_equal(name, file.name) ? &file : product_find(name);
}
