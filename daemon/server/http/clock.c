#include "server/http/clock.h"

#include "base/text.h"
#include "proto/clock.h"
#include "server/http/server.h"
#include "session/fleet.h"

void clock_tell(struct exchange *exchange)
{
    json_t *body = json_pack("{s:s, s:I}", "clock", clock_name(), "monotonic_us",
                             (json_int_t)(monotonic_ns() / NS_PER_US));

    call_finish(&exchange->call, 0, body, NULL);
}

static int keep(struct node *node, const json_t *reading, struct error *error)
{
    const char *id = params_text(reading, "session", "");
    struct capture *capture = node_first_capture(node);

    while (capture && !text_equal(capture->id, id))
        capture = TAILQ_NEXT(capture, link);
    if (!capture || capture->state >= CAPTURE_FINISHING)
        return error_set(error, -EBUSY, "not_recording",
                         "session %s is not open, so it takes no clock reading", id);

    AUTO_FREE char *key =
        text_format(CLOCK_READING_PREFIX "%s", params_text(reading, "moment", ""));
    AUTO_FREE char *value = json_dumps(reading, JSON_COMPACT);
    if (!key || !value)
        return error_no_memory(error);
    consumer_enqueue(capture->consumer,
                     &(struct packet){ PACKET_HOST_FACT, .text = key, .detail = value });
    return 0;
}

void clock_keep_reading(struct exchange *exchange)
{
    json_t *reading = exchange->call.params;
    int r = clock_reading_check(reading, &exchange->error)
                ?: keep(exchange->server->service->node, reading, &exchange->error);

    call_finish(&exchange->call, r, r < 0 ? NULL : json_copy(reading), &exchange->error);
}
