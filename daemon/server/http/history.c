#include "server/http/history.h"

#include "base/json.h"
#include "base/text.h"
#include "proto/clock.h"

#define SESSIONS_MAX 50 /* each must be opened */

struct reader {
    struct history_job job;
    struct exchange *exchange;
    struct store *store;
    struct history_query query;
    int64_t now_s;
    bool is_recording;
    int result;
    char *text;
    size_t size;
};

/* A session began no later than its id says, and by the recorder's span at most earlier. */
static bool may_overlap(const struct session_file *file, struct wall_range range)
{
    return file->id_ms >= 0 && file->id_ms / 1000 < range.to_s + DAY_S &&
           file->modified_ns / NS_PER_S >= range.from_s - MINUTE_S;
}

static bool overlaps(const json_t *session, struct wall_range range)
{
    struct wall_range start;
    struct error error;

    return wall_range_parse(&start, json_text_at(session, "started_at"), NULL, MOMENT_MAX_S, 1,
                            &error) == 0 &&
           start.from_s < range.to_s &&
           (double)start.to_s + number_at(session, "duration_s") > (double)range.from_s;
}

static int add_sessions(json_t *answer, struct store *store, struct wall_range range,
                        struct error *error)
{
    AUTO_VECTOR session_files files = { 0 };
    json_auto_t *sessions = json_array();
    json_t *warnings = json_object_get(answer, "warnings");
    struct error problem;

    if (store_files(store, &files, &problem) < 0)
        json_array_append_new(warnings, json_string(problem.message));
    VECTOR_FOREACH (file, &files) {
        json_auto_t *session = NULL;

        if (!may_overlap(file, range) || store_describe(store, file->id, &session, &problem) < 0 ||
            !overlaps(session, range))
            continue;
        if (json_array_size(sessions) == SESSIONS_MAX) {
            json_array_append_new(
                warnings,
                json_sprintf("only the last %d sessions are listed; ask for a shorter range",
                             SESSIONS_MAX));
            break;
        }
        json_array_insert(sessions, 0, session);
    }
    return json_object_set(answer, "sessions", sessions) < 0 ? error_no_memory(error) : 0;
}

/* Printing too is done here, since a long answer would hold up the event loop. */
static int make_answer(struct reader *reader, struct history_file *file, struct error *error)
{
    struct history_query *query = &reader->query;
    int r = history_file_read(file, reader->now_s, history_query_answer, query, error)
                ?: add_sessions(query->answer, reader->store, query->range, error);

    if (r < 0)
        return r;
    json_object_set_new(query->answer, "recording", json_boolean(reader->is_recording));
    if (history_file_problem(file))
        json_array_append_new(json_object_get(query->answer, "warnings"),
                              json_string(history_file_problem(file)));
    reader->text = json_print_to_text(query->answer, &reader->size);
    return reader->text ? 0 : error_no_memory(error);
}

static void run(struct history_job *job, struct history_file *file)
{
    struct reader *reader = (struct reader *)job;

    reader->result = make_answer(reader, file, &reader->exchange->error);
    json_decref(reader->query.answer);
}

static void reply(struct history_job *job)
{
    AUTO_FREE struct reader *reader = (struct reader *)job;
    AUTO_FREE char *text = reader->text;

    if (reader->result < 0)
        call_finish(&reader->exchange->call, reader->result, NULL, &reader->exchange->error);
    else
        exchange_reply_json_text(reader->exchange, MHD_HTTP_OK, TAKE(text), reader->size);
}

void history_tell(struct exchange *exchange)
{
    struct service *service = exchange->server->service;
    int64_t now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
    struct history_query query;
    int r = history_query_parse(&query, exchange->call.params, now_s, &exchange->error);
    struct reader *reader = r < 0 ? NULL : malloc(sizeof(*reader));

    if (!reader) {
        call_finish(&exchange->call, r ?: error_no_memory(&exchange->error), NULL,
                    &exchange->error);
        return;
    }
    *reader = (struct reader){
        { .run = run, .done = reply },         exchange, service->store, query, now_s,
        history_is_recording(service->history)
    };
    history_submit(service->history, &reader->job);
}
