#include "collect/capture/kernel_level.h"

#include "base/parse/strview.h"
#include "base/text.h"
#include "collect/capture/notes.h"

/* The first 910 is a 910A, 910B, 910ProB or the like; an A2 is a 910B1, 910B2C and so on. */
static bool lacks_mspti(const char *model)
{
    static const char *const models[] = { "310",     "910A",        "910B", "910ProA",
                                          "910ProB", "910PremiumA", NULL };

    return text_after(model, "310P") || strview_is_among(strview_of(model), models);
}

/* A node's chips are all alike. */
bool kernel_level_asks(const struct capture *capture, struct peer *peer)
{
    size_t count;
    const struct device *device = sampler_devices(capture->shared->sampler, &count);

    peer->kernel_problem[0] = '\0';
    if (!capture->start.kernels || !orders_is_chosen(&capture->start, peer))
        return false;
    if (!count || !lacks_mspti(device->model))
        return true;
    snprintf(peer->kernel_problem, sizeof(peer->kernel_problem),
             "a %s has no MSPTI, which needs an Atlas A2, A3 or 950; use level=operator",
             device->model);
    return false;
}

/* Returns how many of the members after `first` had its problem. */
static int take_alike(const struct member *first)
{
    int count = 0;

    for (struct member *member = TAILQ_NEXT(first, link); member; member = TAILQ_NEXT(member, link))
        if (text_equal(member->peer->kernel_problem, first->peer->kernel_problem)) {
            member->peer->kernel_problem[0] = '\0';
            count++;
        }
    return count;
}

void kernel_level_warn(struct capture *capture)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link) {
        char *problem = member->peer->kernel_problem, label[PEER_LABEL_SIZE], others[32] = "";

        if (!problem[0])
            continue;

        int count = take_alike(member);
        if (count)
            snprintf(others, sizeof(others), " and %d more", count);
        capture_warn(capture, "no_kernels", "%s for %s%s: %s",
                     member->peer->records_kernels ? "only kernels are recorded"
                                                   : "no kernels are recorded",
                     peer_label(member->peer, label), others, problem);
        problem[0] = '\0';
    }
}

bool kernel_level_runs_on(const struct capture *capture, int device)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        if ((member->device == device || member->device < 0) && peer_may_run_mspti(member->peer))
            return true;
    return false;
}
