#include "analysis/side_task.h"

#include "base/text.h"
#include "session/rows.h"

static bool is_long(struct session *session)
{
    struct error ignored; /* the caller's own pass will meet it too */
    int64_t found = 0;

    rows_integer(session, "SELECT 1 FROM batch_rows LIMIT 1 OFFSET 2000", &found, &ignored);
    return found;
}

/* A second connection would see more of a session that is still being recorded. */
static struct session *open_twin(const struct session *session)
{
    AUTO(session) twin = NULL;
    struct error ignored;

    if (text_equal(session->state, "recording") ||
        session_open(&twin, session->path, &ignored) < 0 || !text_equal(twin->id, session->id))
        return NULL;
    session_cancel_on(twin, session->is_cancelled);
    return TAKE(twin);
}

static void *work(void *context)
{
    struct side_task *task = context;

    task->twin = open_twin(task->session);
    if (task->twin)
        task->result = task->run(task->context, task->twin, &task->error);
    return NULL;
}

void side_task_begin(struct side_task *task, struct session *session, side_task_function *run,
                     void *context)
{
    *task = (struct side_task){ run, context, session };
    task->has_thread = is_long(session) && pthread_create(&task->thread, NULL, work, task) == 0;
}

void side_task_wait(struct side_task *task)
{
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    task->has_thread = false;
}

int side_task_finish(struct side_task *task, struct error *error)
{
    side_task_wait(task);
    if (!task->twin)
        return task->run(task->context, task->session, error);
    if (task->result < 0)
        *error = task->error;
    return task->result;
}

void side_task_clear(struct side_task *task)
{
    side_task_wait(task);
    session_free(TAKE(task->twin));
}
