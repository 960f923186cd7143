/* Which MindIE this process belongs to, and as what. All its processes find the same answer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct identity {
    bool is_worker;
    int32_t rank; /* negative: none */
    char instance[256], instance_id[64];
};

/* Also states the server's settings as facts. */
void identity_find(struct identity *ret, bool is_forked);
