#include "analysis/diagnosis/preparation.h"

#include "analysis/diagnosis/deployment.h"
#include "analysis/side_task.h"

struct preparation {
    const struct workload *workload;
    pthread_mutex_t filling; /* held while the workload is being filled */
    bool is_filled;
    struct side_task task;
    struct deployment *deployment;
};

static int build(void *context, struct session *session, struct error *error)
{
    struct preparation *preparation = context;
    int r = deployment_new(&preparation->deployment, session, preparation->workload, error);

    pthread_mutex_lock(&preparation->filling);
    bool is_filled = preparation->is_filled;
    pthread_mutex_unlock(&preparation->filling);
    if (r < 0 || !is_filled)
        return r;

    r = deployment_add_requests(preparation->deployment, NULL, NULL, error);
    return r < 0 || deployment_survey(preparation->deployment) ? r : error_no_memory(error);
}

int preparation_begin(struct preparation **ret, struct workload **ret_workload,
                      struct session *session, struct range part, struct error *error)
{
    AUTO(workload) workload = NULL;
    int r = workload_new(&workload, session, part, error);

    if (r < 0)
        return r;

    AUTO(preparation) preparation = malloc(sizeof(*preparation));
    if (!preparation)
        return error_no_memory(error);
    *preparation = (struct preparation){ workload, PTHREAD_MUTEX_INITIALIZER };
    pthread_mutex_lock(&preparation->filling);
    side_task_begin(&preparation->task, session, build, preparation);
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
    side_task_wait(&preparation->task);
    deployment_free(preparation->deployment);
    side_task_clear(&preparation->task);
    pthread_mutex_destroy(&preparation->filling);
    free(preparation);
}

int preparation_finish(struct preparation *preparation, struct deployment **ret,
                       struct error *error)
{
    int r = side_task_finish(&preparation->task, error);

    *ret = preparation->deployment;
    return r;
}
