/* The agents in a capture: who is let in, the rounds that drain their rings, and who is late. */
#pragma once

#include "collect/capture/member.h"

struct members {
    TAILQ_HEAD(, member) list;
    unsigned count;
    uint32_t sources;     /* how many have ever joined */
    size_t catalog_bytes; /* of those that have left, whose names the consumer still holds */
    struct alarm *round;
    unsigned rounds_owed; /* events need two rounds to be replayed */
    int64_t round_ns;
};

int members_init(struct capture *capture, struct error *error);
void members_clear(struct capture *capture);

/* Takes in the agents that are connected, after the trace buffer if any, and starts the rounds. */
void members_gather(struct capture *capture);
/* Takes the agent in if the window is open and wants it. */
bool members_offer(struct capture *capture, struct peer *peer);
void members_remove(struct capture *capture, struct member *member);

void members_tell_to_stop(struct capture *capture);
/* The last round, which takes all that is left. */
void members_dismiss(struct capture *capture);

bool members_have_acknowledged(const struct capture *capture);
void members_name_latecomers(struct capture *capture, const char *action, const char *consequence);
bool members_have_pid(const void *members, pid_t pid);
