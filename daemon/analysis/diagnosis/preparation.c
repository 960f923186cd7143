#include "analysis/diagnosis/preparation.h"

#include <pthread.h>

#include "analysis/diagnosis/deployment.h"
#include "base/text.h"

#define IS_LONG_SQL "SELECT 1 FROM batch_rows LIMIT 1 OFFSET 2000"

struct preparation {
    struct session *session, *twin;
    const struct workload *workload;
    pthread_t thread;
    pthread_mutex_t filling; /* held while the workload is being filled */
    bool has_thread, is_filled;
    struct deployment *deployment;
    int result;
    struct error error;
};

static int build(struct preparation *preparation, struct error *error)
{
    int r = deployment_new(&preparation->deployment, preparation->twin ?: preparation->session,
                           preparation->workload, error);

    pthread_mutex_lock(&preparation->filling);
    bool is_filled = preparation->is_filled;
    pthread_mutex_unlock(&preparation->filling);
    if (r < 0 || !is_filled)
        return r;

    r = deployment_add_requests(preparation->deployment, NULL, NULL, error);
    return r < 0 || deployment_survey(preparation->deployment) ? r : error_no_memory(error);
}

static void *prepare(void *context)
{
    struct preparation *preparation = context;

    preparation->result = build(preparation, &preparation->error);
    return NULL;
}

/* A second connection would see more of a session that is still being recorded. */
static bool open_twin(struct preparation *preparation)
{
    const struct session *session = preparation->session;
    AUTO(session) twin = NULL;
    struct error ignored;

    if (text_equal(session->state, "recording") ||
        session_open(&twin, session->path, &ignored) < 0 || !text_equal(twin->id, session->id))
        return false;
    session_cancel_on(twin, session->is_cancelled);
    preparation->twin = TAKE(twin);
    return true;
}

int preparation_begin(struct preparation **ret, struct workload **ret_workload,
                      struct session *session, struct range part, struct error *error)
{
    AUTO(workload) workload = NULL;
    int64_t is_long;
    int r = rows_integer(session, IS_LONG_SQL, &is_long, error);

    if (r >= 0)
        r = workload_new(&workload, session, part, error);
    if (r < 0)
        return r;

    AUTO(preparation) preparation = malloc(sizeof(*preparation));
    if (!preparation)
        return error_no_memory(error);
    *preparation =
        (struct preparation){ session, .workload = workload, .filling = PTHREAD_MUTEX_INITIALIZER };
    pthread_mutex_lock(&preparation->filling);
    preparation->has_thread = is_long && open_twin(preparation) &&
                              pthread_create(&preparation->thread, NULL, prepare, preparation) == 0;
    r = workload_fill(workload, session, error);
    preparation->is_filled = r >= 0;
    pthread_mutex_unlock(&preparation->filling);
    if (r < 0)
        return r;

    *ret = TAKE(preparation);
    *ret_workload = TAKE(workload);
    return 0;
}

void preparation_free(struct preparation *preparation)
{
    if (!preparation)
        return;
    if (preparation->has_thread)
        pthread_join(preparation->thread, NULL);
    deployment_free(preparation->deployment);
    session_free(preparation->twin);
    pthread_mutex_destroy(&preparation->filling);
    free(preparation);
}

int preparation_finish(struct preparation *preparation, struct deployment **ret,
                       struct error *error)
{
    if (preparation->has_thread)
        pthread_join(preparation->thread, NULL);
    else
        prepare(preparation);
    preparation->has_thread = false;
    if (preparation->result < 0)
        *error = preparation->error;
    *ret = preparation->deployment;
    return preparation->result;
}
