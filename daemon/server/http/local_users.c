#include "server/http/local_users.h"

#include "server/http/accounts.h"
#include "server/http/caller.h"

/* So that a name service that hangs leaves connections for root, and for a health check. */
#define LOOKUPS_MAX 256

struct lookup {
    struct job job;
    struct exchange *exchange;
    void (*proceed)(struct exchange *exchange);
    json_t *groups; /* a copy, since a reload frees the server's */
    int result;
    struct error error;
};

int local_users_check(struct exchange *exchange, struct error *error)
{
    struct caller caller;
    int r = caller_identify(exchange->call.client_fd, &caller, error);

    if (r < 0 || !caller.is_local) /* allow_from has judged the others */
        return r;
    exchange->uid = caller.uid;
    exchange->has_stranger = caller.uid != 0 && caller.uid != geteuid();
    return 0;
}

static void run_lookup(struct job *job)
{
    struct lookup *lookup = (struct lookup *)job;

    lookup->result = accounts_check_member(lookup->exchange->uid, lookup->groups, &lookup->error);
}

static void end_lookup(struct job *job)
{
    AUTO_FREE struct lookup *lookup = (struct lookup *)job;
    struct exchange *exchange = lookup->exchange;

    json_decref(lookup->groups);
    exchange->server->lookups--;
    if (lookup->result < 0) { /* in place of any other, which could tell what paths exist */
        exchange->refusal = lookup->result;
        exchange->error = lookup->error;
    }
    lookup->proceed(exchange);
}

static int begin_lookup(struct exchange *exchange, void (*proceed)(struct exchange *exchange),
                        struct error *error)
{
    struct server *server = exchange->server;

    if (server->lookups == LOOKUPS_MAX)
        return error_set(error, -EAGAIN, "busy",
                         "%d requests are waiting for this host's name service to tell their "
                         "users' groups; try again, or use sudo",
                         LOOKUPS_MAX);

    json_auto_t *groups = json_deep_copy(access_groups(server->access));
    struct lookup *lookup = groups ? malloc(sizeof(*lookup)) : NULL;
    if (!lookup)
        return error_no_memory(error);
    *lookup = (struct lookup){ { run_lookup, end_lookup }, exchange, proceed, TAKE(groups) };
    server->lookups++;
    jobs_submit(server->lookup_jobs, &lookup->job);
    return 0;
}

void local_users_check_groups(struct exchange *exchange, void (*proceed)(struct exchange *exchange))
{
    int r = service_check_running(exchange->server->service, &exchange->error)
                ?: begin_lookup(exchange, proceed, &exchange->error);

    if (r < 0) {
        exchange->refusal = r;
        proceed(exchange);
    }
}
