/* Every verb, in the order of `npuprof --help`. Each is a `const struct verb verb_NAME`. */
#pragma once

#include "cli/verb.h"

#define VERBS(X) \
    X(start)     \
    X(stop)      \
    X(mark)      \
    X(snapshot)  \
    X(recorder)  \
    X(run)       \
    X(top)       \
    X(history)   \
    X(status)    \
    X(nodes)     \
    X(devices)   \
    X(agents)    \
    X(stacks)    \
    X(doctor)    \
    X(sessions)  \
    X(show)      \
    X(diagnose)  \
    X(explain)   \
    X(plan)      \
    X(compare)   \
    X(hotspots)  \
    X(operators) \
    X(export)    \
    X(archive)   \
    X(otlp)      \
    X(report)    \
    X(sql)       \
    X(reconcile) \
    X(merge)     \
    X(import)    \
    X(msprof)    \
    X(rename)    \
    X(label)     \
    X(pin)       \
    X(unpin)     \
    X(rm)

#define VERB_DECLARE(name) extern const struct verb verb_##name;
VERBS(VERB_DECLARE)

/* Ends with NULL. */
extern const struct verb *const verbs[];

/* NULL if there is none. */
const struct verb *verbs_find(const char *name);
