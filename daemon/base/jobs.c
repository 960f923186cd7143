#include "base/jobs.h"

#include <pthread.h>
#include <sys/resource.h>

#include "base/loop.h"

#define NICENESS 10

STAILQ_HEAD(job_queue, job);

struct jobs {
    pthread_mutex_t lock;
    pthread_cond_t became_idle;
    struct job_queue waiting, finished;
    unsigned threads, max_threads;
    struct wakeup *wakeup;
};

static struct job *pop(struct job_queue *queue)
{
    struct job *job = STAILQ_FIRST(queue);

    if (job)
        STAILQ_REMOVE_HEAD(queue, link);
    return job;
}

static void *work(void *context)
{
    struct jobs *jobs = context;

    pthread_mutex_lock(&jobs->lock);
    for (struct job *job; (job = pop(&jobs->waiting));) {
        pthread_mutex_unlock(&jobs->lock);
        job->run(job);
        pthread_mutex_lock(&jobs->lock);
        STAILQ_INSERT_TAIL(&jobs->finished, job, link);
        wakeup_signal(jobs->wakeup);
    }
    if (--jobs->threads == 0)
        pthread_cond_signal(&jobs->became_idle);
    pthread_mutex_unlock(&jobs->lock);
    return NULL;
}

static bool finish_one(struct jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    struct job *job = pop(&jobs->finished);
    pthread_mutex_unlock(&jobs->lock);

    if (!job)
        return false;
    job->done(job);
    return true;
}

static void finish_all(void *context)
{
    while (finish_one(context))
        continue;
}

int jobs_new(struct jobs **ret, sd_event *event, unsigned max_threads, struct error *error)
{
    AUTO(jobs) jobs = malloc(sizeof(*jobs));

    if (!jobs)
        return error_no_memory(error);
    *jobs = (struct jobs){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .became_idle = PTHREAD_COND_INITIALIZER,
        .waiting = STAILQ_HEAD_INITIALIZER(jobs->waiting),
        .finished = STAILQ_HEAD_INITIALIZER(jobs->finished),
        .max_threads = max_threads,
    };

    int r = wakeup_new(&jobs->wakeup, event, finish_all, jobs, error);
    if (r < 0)
        return r;

    *ret = TAKE(jobs);
    return 0;
}

void jobs_free(struct jobs *jobs)
{
    if (!jobs)
        return;
    do {
        pthread_mutex_lock(&jobs->lock);
        while (jobs->threads)
            pthread_cond_wait(&jobs->became_idle, &jobs->lock);
        pthread_mutex_unlock(&jobs->lock);
    } while (finish_one(jobs));
    wakeup_free(jobs->wakeup);
    free(jobs);
}

void jobs_submit(struct jobs *jobs, struct job *job)
{
    pthread_t thread;
    bool must_work_here = false;

    pthread_mutex_lock(&jobs->lock);
    STAILQ_INSERT_TAIL(&jobs->waiting, job, link);
    if (jobs->threads < jobs->max_threads) {
        bool is_started = pthread_create(&thread, NULL, work, jobs) == 0;

        if (is_started)
            pthread_detach(thread);
        must_work_here = !is_started && jobs->threads == 0;
        jobs->threads += is_started || must_work_here;
    }
    pthread_mutex_unlock(&jobs->lock);

    if (must_work_here) /* out of threads: late is better than never */
        work(jobs);
}

/* On Linux each thread has its own. Work that found no thread runs on the event loop's. */
void jobs_lower_priority(void)
{
    if (gettid() != getpid())
        setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, getpid()) + NICENESS);
}
