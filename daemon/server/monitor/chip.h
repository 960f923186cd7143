/* An NPU as one scrape sees it, with its labels. */
#pragma once

#include "base/text.h"
#include "base/vector.h"
#include "collect/sampling/links.h"
#include "server/monitor/exposition.h"

struct labelled_chip {
    struct npu npu;
    char id[12];
    const struct link_meter *links[LINK_KIND_COUNT]; /* or NULL */
    struct label labels[6];
    struct label pod[4]; /* with no values if no agent in a pod uses it */
};

typedef VECTOR(struct labelled_chip) chips;

/* Our own series have no pod, so that an alert on one outlasts the pod that its fault ends. */
static inline void chip_sample(struct exposition *out, const struct labelled_chip *chip,
                               const struct label *labels, double value)
{
    const struct label *pod = text_after(out->name, "npuprof_") ? NULL : chip->pod;

    out->common = chip->labels;
    exposition_sample(out, labels ?: pod, value);
    out->common = NULL;
}
