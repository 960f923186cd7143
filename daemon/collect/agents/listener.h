/* The agents' socket, and the peers that are connected to it. */
#pragma once

#include "collect/agents/peer.h"

struct listener_settings {
    const char *path;
    const char *group; /* NULL: the daemon's own */
    mode_t mode;
    unsigned max_peers, max_peers_per_user;
};

struct refusal {
    uid_t uid;
    struct error error;
};

struct listener;

/* Takes the socket over from a daemon that died, but not from one that lives. */
int listener_new(struct listener **ret, sd_event *event, const struct listener_settings *settings,
                 const struct peer_handlers *handlers, void *context, struct error *error);
void listener_free(struct listener *listener);
DEFINE_AUTO(listener)

const char *listener_path(const struct listener *listener);
/* Oldest first. Those with no arena reader are not agents yet. */
struct peers *listener_peers(struct listener *listener);

/* Notes why the peer is being turned away. */
const struct refusal *listener_refuse(struct listener *listener, const struct peer *peer,
                                      const char *problem);
/* That of the last few seconds, or NULL. A refused agent keeps trying. */
const struct refusal *listener_refusal(const struct listener *listener);

/* Frees the peer. */
void listener_drop(struct listener *listener, struct peer *peer);
