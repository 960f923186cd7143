/* Whose events a window takes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/control.h"
#include "session/start.h"

struct peer;

/* A served model, as the scope of a window that its engine opens. */
struct engine_scope {
    uid_t uid; /* anyone can claim a name, so a window takes only its opener's own agents */
    char instance[CONTROL_INSTANCE_MAX];
    char copy[CONTROL_INSTANCE_MAX]; /* as facts_copy() gives it */
};

bool scope_equal(const struct engine_scope *a, const struct engine_scope *b);

#define SCOPE_TEXT_SIZE (2 * CONTROL_INSTANCE_MAX + 32)

/* Empty for NULL. The uid comes first, so that no name can pose as another user's engine. */
void scope_text(const struct engine_scope *scope, char text[static SCOPE_TEXT_SIZE]);

struct selection {
    const struct engine_scope *scope; /* NULL in an operator's window, which goes by: */
    const struct start *start;
};

bool selection_takes(const struct selection *selection, uid_t uid, const json_t *facts);
/* By the facts that have been read from the agent. */
bool selection_has(const struct selection *selection, const struct peer *peer);
