#include "collect/history/history.h"

#include "base/log.h"
#include "base/loop.h"
#include "base/params.h"
#include "base/text.h"
#include "collect/history/rosters.h"
#include "proto/clock.h"

/* An event does not wait for its minute's end, since the node may not live to see that. */
#define NEWS_INTERVAL_NS (5 * NS_PER_S)

struct history {
    struct node *node;
    struct history_file *file; /* the jobs' own */
    struct jobs *jobs;
    struct alarm *alarm;
    struct minutes *minutes; /* NULL while it is off */
    struct rosters rosters;
    struct entry_queue entries;
    struct history_job save;
    bool is_saving, is_save_due, has_news;
    int64_t read_ns, saved_ns;
    struct error problem;
};

static struct node_reading read_node(struct history *history)
{
    const struct sampler *sampler = node_sampler(history->node);
    struct models *models = node_models(history->node);
    json_auto_t *recorder = node_describe_recorder(history->node);
    struct node_reading reading = { { monotonic_ns(), clock_ns(CLOCK_REALTIME) },
                                    .dropped_events =
                                        params_integer(recorder, "dropped_events", 0) };

    reading.npus = sampler_npus(sampler, &reading.npu_count);
    rosters_update(&history->rosters, node_peers(history->node), sampler, models, &history->entries,
                   &reading);
    history->read_ns = reading.now.monotonic_ns;
    return reading;
}

static void count(struct history *history)
{
    if (!history->minutes)
        return;

    struct node_reading reading = read_node(history);
    minutes_count(history->minutes, &reading);
    history->is_save_due |= minutes_take_completion(history->minutes);
    history->has_news |= history->entries.has_news;
}

static void run_job(struct job *base)
{
    struct history_job *job = (struct history_job *)base;
    struct history_file *file = job->history->file;

    history_file_add(file, &job->entries);
    job->run(job, file);
    error_write(&job->problem, "history", "%s", history_file_problem(file) ?: "");
}

static void finish_job(struct job *base)
{
    struct history_job *job = (struct history_job *)base;

    job->history->problem = job->problem;
    job->done(job);
}

static void submit(struct history *history, struct history_job *job)
{
    if (history->minutes)
        minutes_flush_firings(history->minutes);
    job->job = (struct job){ run_job, finish_job };
    job->history = history;
    job->entries = history->entries;
    history->entries = (struct entry_queue){ 0 };
    jobs_submit(history->jobs, &job->job);
}

void history_submit(struct history *history, struct history_job *job)
{
    count(history);
    submit(history, job);
}

/* One at a time, so that a disk which hangs piles up nothing but the bounded entries. */
static void save_if_due(struct history *history)
{
    int64_t now_ns = monotonic_ns();

    if (!history->jobs || history->is_saving ||
        !(history->is_save_due ||
          (history->has_news && now_ns - history->saved_ns >= NEWS_INTERVAL_NS)))
        return;
    history->is_saving = true;
    history->is_save_due = history->has_news = false;
    history->saved_ns = now_ns;
    submit(history, &history->save);
}

static void run_save(UNUSED struct history_job *job, struct history_file *file)
{
    history_file_save(file, clock_ns(CLOCK_REALTIME) / NS_PER_S);
}

static void finish_save(struct history_job *job)
{
    struct history *history = job->history;

    history->is_saving = false;
    save_if_due(history);
    if (!history->minutes && history_problem(history)) /* no minute's end will try again */
        alarm_set(history->alarm, MINUTE_S * NS_PER_S);
}

static void on_alarm(void *context)
{
    struct history *history = context;

    count(history);
    if (history->minutes)
        alarm_set(history->alarm, minutes_delay_ns(history->minutes));
    else
        history->is_save_due = true;
    save_if_due(history);
}

int history_new(struct history **ret, sd_event *event, struct node *node, const char *state_dir,
                struct error *error)
{
    AUTO(history) history = calloc(1, sizeof(*history));
    AUTO_FREE char *path = text_format("%s/" HISTORY_FILE_NAME, state_dir);

    if (!history || !path || !(history->file = history_file_new(path, HISTORY_BYTES_MAX)))
        return error_no_memory(error);
    history->node = node;
    history->save = (struct history_job){ .run = run_save, .done = finish_save };

    int r = jobs_new(&history->jobs, event, 1, error)
                ?: alarm_new(&history->alarm, event, on_alarm, history, error);
    if (r < 0)
        return r;

    *ret = TAKE(history);
    return 0;
}

void history_shut_down(struct history *history)
{
    if (!history->jobs)
        return;
    history->is_save_due |= history_problem(history) != NULL;
    history_set_recording(history, false);
    save_if_due(history);
    jobs_free(history->jobs); /* in which the end of one save may submit the last */
    history->jobs = NULL;
}

void history_free(struct history *history)
{
    if (!history)
        return;
    history_shut_down(history);
    alarm_free(history->alarm);
    entry_queue_clear(&history->entries);
    history_file_free(history->file);
    free(history);
}

static void start(struct history *history)
{
    struct node_reading reading = read_node(history);

    history->minutes = minutes_new(node_models(history->node), &history->entries, &reading);
    if (history->minutes)
        alarm_set(history->alarm, minutes_delay_ns(history->minutes));
    else
        log_error("out of memory; no history is kept");
}

static void stop(struct history *history)
{
    count(history);
    minutes_free(TAKE(history->minutes));
    rosters_clear(&history->rosters);
    alarm_cancel(history->alarm);
    history->is_save_due = true;
    save_if_due(history);
}

void history_set_recording(struct history *history, bool is_recording)
{
    if (history->jobs && is_recording != history_is_recording(history))
        (is_recording ? start : stop)(history);
}

bool history_is_recording(const struct history *history)
{
    return history->minutes;
}

void history_note_firing(struct history *history, const struct history_firing *firing)
{
    if (history->minutes)
        minutes_add_firing(history->minutes, firing);
}

void history_note_departure(struct history *history, const struct peer *peer)
{
    if (peer->reader && peer->connected_ns > history->read_ns)
        count(history);
}

const char *history_problem(const struct history *history)
{
    return history->problem.message[0] ? history->problem.message : NULL;
}
