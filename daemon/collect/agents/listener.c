#include "collect/agents/listener.h"

#include <grp.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/files.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "proto/clock.h"

#define GREETING_TIMEOUT_NS (5 * NS_PER_S)
#define REFUSAL_MEMORY_NS (3 * NS_PER_S)
#define LOG_INTERVAL_NS (60 * NS_PER_S)

struct listener {
    sd_event *event;
    const struct peer_handlers *handlers;
    void *context;
    char *bound_path;
    int fd, lock_fd;
    sd_event_source *source;
    struct alarm *sweep;
    struct peers peers;
    unsigned max_peers, max_peers_per_user;
    struct refusal refusal;
    int64_t refused_ns, logged_ns;
};

struct peers *listener_peers(struct listener *listener)
{
    return &listener->peers;
}

const char *listener_path(const struct listener *listener)
{
    return listener->bound_path;
}

const struct refusal *listener_refusal(const struct listener *listener)
{
    bool is_recent =
        listener->refused_ns && monotonic_ns() - listener->refused_ns < REFUSAL_MEMORY_NS;

    return is_recent ? &listener->refusal : NULL;
}

const struct refusal *listener_refuse(struct listener *listener, const struct peer *peer,
                                      const char *problem)
{
    listener->refusal.uid = peer->credentials.uid;
    error_write(&listener->refusal.error, "agent_refused",
                "the agent in pid %d was turned away: %s", peer->credentials.pid, problem);
    listener->refused_ns = monotonic_ns();
    if (!listener->logged_ns || listener->refused_ns - listener->logged_ns > LOG_INTERVAL_NS) {
        log_warning("%s", listener->refusal.error.message);
        listener->logged_ns = listener->refused_ns;
    }
    return &listener->refusal;
}

void listener_drop(struct listener *listener, struct peer *peer)
{
    TAILQ_REMOVE(&listener->peers, peer, link);
    peer_free(peer);
}

/* Hangs up on those that never said who they are, and listens again after a shortage. */
static void sweep(void *context)
{
    struct listener *listener = context;
    int64_t now_ns = monotonic_ns();
    struct peer *peer;

    sd_event_source_set_enabled(listener->source, SD_EVENT_ON);
    TAILQ_FOREACH (peer, &listener->peers, link) {
        if (!peer->reader && now_ns - peer->connected_ns >= GREETING_TIMEOUT_NS)
            shutdown(peer->fd, SHUT_RDWR);
        else if (!peer->reader)
            alarm_set(listener->sweep, NS_PER_S);
    }
}

static const char *exceeded_quota(struct listener *listener, uid_t uid)
{
    unsigned all = 0, own = 0;
    struct peer *peer;

    TAILQ_FOREACH (peer, &listener->peers, link) {
        all++;
        own += peer->credentials.uid == uid;
    }
    if (all > listener->max_peers)
        return "too many are connected; raise max_agents";
    return own > listener->max_peers_per_user
               ? "its user has too many connected; raise max_agents_per_user"
               : NULL;
}

static int on_connection(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                         void *context)
{
    struct listener *listener = context;
    int connection = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct error error;
    struct peer *peer;

    if (connection < 0 && errno != EAGAIN) /* out of descriptors: trying at once would spin */
        sd_event_source_set_enabled(listener->source, SD_EVENT_OFF);
    alarm_set_at_latest(listener->sweep, NS_PER_S);
    if (connection < 0)
        return 0;
    if (peer_new(&peer, listener->event, connection, listener->handlers, listener->context,
                 &error) < 0) {
        log_warning("cannot take an agent: %s", error.message);
        return 0;
    }
    TAILQ_INSERT_TAIL(&listener->peers, peer, link);

    const char *excess = exceeded_quota(listener, peer->credentials.uid);
    if (excess)
        listener->handlers->on_gone(listener->context, peer, excess);
    return 0;
}

static int claim_path(struct listener *listener, const char *path, struct error *error)
{
    AUTO_FREE char *folder = strdup(path);
    AUTO_FREE char *lock_path = text_format("%s.lock", path);
    int r = folder && lock_path ? files_make_folders(dirname(folder), 0755) : -ENOMEM;
    struct stat status;

    if (r >= 0)
        r = listener->lock_fd = files_lock(lock_path);
    if (r == -EWOULDBLOCK)
        return error_set(
            error, -EBUSY, "socket_in_use",
            "another npuprofd is using the socket %s; stop it, or give another --socket", path);
    if (r < 0)
        return error_set(error, r, "socket",
                         "cannot create the socket %s: %s; give a --socket in a writable folder",
                         path, strerror(-r));
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST, "socket",
                         "%s exists and is not a socket; give another --socket", path);
    unlink(path);
    return 0;
}

static int set_access(const struct listener_settings *settings, struct error *error)
{
    const struct group *group = settings->group ? getgrnam(settings->group) : NULL;

    if (settings->group && !group)
        return error_set(error, -EINVAL, "socket", "there is no group '%s'; check socket_group",
                         settings->group);
    if (group && chown(settings->path, -1, group->gr_gid) < 0)
        return error_set(error, -errno, "socket",
                         "cannot give %s to group %s: %m; the daemon's user must be in it",
                         settings->path, settings->group);
    if (chmod(settings->path, settings->mode) < 0)
        return error_set(error, -errno, "socket", "cannot set the mode of %s: %m", settings->path);
    return 0;
}

static int bind_socket(struct listener *listener, const struct listener_settings *settings,
                       struct error *error)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t size = strlen(settings->path);

    if (size >= sizeof(address.sun_path))
        return error_set(
            error, -ENAMETOOLONG, "socket",
            "a socket's path may have %zu bytes, and %s has %zu; give a shorter --socket",
            sizeof(address.sun_path) - 1, settings->path, size);
    memcpy(address.sun_path, settings->path, size);

    int r = claim_path(listener, settings->path, error);
    if (r < 0)
        return r;
    listener->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->fd < 0 || bind(listener->fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_set(error, -errno, "socket", "cannot create the socket %s: %m",
                         settings->path);
    listener->bound_path = realpath(settings->path, NULL);

    r = set_access(settings, error);
    if (r >= 0 && listen(listener->fd, SOMAXCONN) < 0)
        return error_set(error, -errno, "socket", "cannot listen on %s: %m", settings->path);
    return r;
}

int listener_new(struct listener **ret, sd_event *event, const struct listener_settings *settings,
                 const struct peer_handlers *handlers, void *context, struct error *error)
{
    AUTO(listener) listener = malloc(sizeof(*listener));

    if (!listener)
        return error_no_memory(error);
    *listener = (struct listener){
        .event = event,
        .handlers = handlers,
        .context = context,
        .fd = -1,
        .lock_fd = -1,
        .peers = TAILQ_HEAD_INITIALIZER(listener->peers),
        .max_peers = settings->max_peers,
        .max_peers_per_user = settings->max_peers_per_user,
    };

    int r = bind_socket(listener, settings, error)
                ?: alarm_new(&listener->sweep, event, sweep, listener, error);
    if (r < 0)
        return r;
    r = sd_event_add_io(event, &listener->source, listener->fd, EPOLLIN, on_connection, listener);
    if (r < 0)
        return loop_refused(r, error);

    *ret = TAKE(listener);
    return 0;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    for (struct peer *peer = TAILQ_FIRST(&listener->peers), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, link);
        peer_free(peer);
    }
    alarm_free(listener->sweep);
    sd_event_source_disable_unref(listener->source);
    if (listener->bound_path)
        unlink(listener->bound_path);
    closep(&listener->fd);
    closep(&listener->lock_fd);
    free(listener->bound_path);
    free(listener);
}
