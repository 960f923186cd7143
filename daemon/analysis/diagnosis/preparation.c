#include "analysis/diagnosis/preparation.h"

#include <pthread.h>

#include "analysis/diagnosis/deployment.h"
#include "base/text.h"

#define LONG_SESSION_BATCHES 2000

struct preparation {
    struct session *session, *twin;
    const struct workload *workload;
    pthread_t thread;
    bool has_thread;
    struct deployment *deployment;
    int result;
    struct error error;
};

static void *prepare(void *context)
{
    struct preparation *preparation = context;

    preparation->result =
        deployment_new(&preparation->deployment, preparation->twin ?: preparation->session,
                       preparation->workload, NULL, NULL, &preparation->error);
    if (preparation->result >= 0 && !deployment_survey(preparation->deployment))
        preparation->result = error_no_memory(&preparation->error);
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

struct preparation *preparation_begin(struct session *session, const struct workload *workload)
{
    struct preparation *preparation = calloc(1, sizeof(*preparation));

    if (!preparation)
        return NULL;
    preparation->session = session;
    preparation->workload = workload;
    preparation->has_thread = workload->batches.count >= LONG_SESSION_BATCHES &&
                              open_twin(preparation) &&
                              pthread_create(&preparation->thread, NULL, prepare, preparation) == 0;
    return preparation;
}

void preparation_free(struct preparation *preparation)
{
    if (!preparation)
        return;
    if (preparation->has_thread)
        pthread_join(preparation->thread, NULL);
    deployment_free(preparation->deployment);
    session_free(preparation->twin);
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
