#include "server/service/engine_tables.h"

#include <fcntl.h>

#include "base/files.h"
#include "base/text.h"
#include "output/product.h"

const struct param engine_table_params[] = {
    { "session", PARAM_TEXT, 1, SESSION_ID_SIZE - 1 },
    { "table", PARAM_TEXT, 1, 64 },
    { 0 },
};

struct table_job {
    struct job job;
    struct store *store;
    struct call *call;
    const char *id;
    const struct product *table;
    struct hangup *hangup;
    atomic_bool is_cancelled;
    int result;
    struct error error;
};

static int cannot_write(const struct table_job *fetch, struct error *error)
{
    return error_set(error, -EIO, "storage", "cannot write %s in %s: %m", fetch->table->name,
                     store_folder(fetch->store));
}

static int write_table(struct table_job *fetch, struct error *error)
{
    AUTO(session) session = NULL;
    AUTO_CLOSE int fd = files_open_scratch(store_folder(fetch->store)); /* a table can be large */
    AUTO_FCLOSE FILE *out = fd < 0 ? NULL : fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w");

    if (!out)
        return cannot_write(fetch, error);

    int r = store_open(fetch->store, fetch->id, &session, error);
    if (r < 0)
        return r;
    session_cancel_on(session, &fetch->is_cancelled);
    r = fetch->table->write(session, NULL, out, error);
    if (r < 0)
        return r;
    if (fflush(out) != 0 || ferror(out))
        return cannot_write(fetch, error);
    fetch->call->session_fd = TAKE_FD(fd);
    return 0;
}

static void run_fetch(struct job *job)
{
    struct table_job *fetch = (struct table_job *)job;

    fetch->result = write_table(fetch, &fetch->error);
}

static void answer_fetch(struct job *job)
{
    AUTO_FREE struct table_job *fetch = (struct table_job *)job;

    hangup_free(fetch->hangup);
    call_finish(fetch->call, fetch->result, json_object(), &fetch->error);
}

static void cancel_fetch(void *context)
{
    ((struct table_job *)context)->is_cancelled = true;
}

static int check_fetch(const struct service *service, const struct engine_scope *scope,
                       const struct table_job *fetch, struct error *error)
{
    if (!fetch->table || !fetch->table->data_sql)
        return error_set(error, -ENOENT, "no_such_table", "there is no such table");
    if (!stopped_find(&service->stopped, scope, fetch->id))
        return error_set(error, -ENOENT, "no_such_session",
                         "this engine has closed no session '%s' of late", fetch->id);
    return 0;
}

void engine_tables_send(struct service *service, const struct engine_scope *scope,
                        struct call *call)
{
    struct table_job *fetch = malloc(sizeof(*fetch));
    struct error error;

    if (fetch)
        *fetch = (struct table_job){
            .job = { run_fetch, answer_fetch },
            .store = service->store,
            .call = call,
            .id = params_text(call->params, "session", ""),
            .table = product_find(params_text(call->params, "table", "")),
        };

    int r = fetch ? check_fetch(service, scope, fetch, &error) : error_no_memory(&error);
    if (r >= 0) {
        fetch->hangup = hangup_new(service->event, call->client_fd, cancel_fetch, fetch);
        jobs_submit(service->tables, &fetch->job);
        return;
    }
    free(fetch);
    call_finish(call, r, NULL, &error);
}
