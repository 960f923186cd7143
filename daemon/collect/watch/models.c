#include "collect/watch/models.h"

#include <math.h>

#include "base/text.h"
#include "proto/clock.h"

#define LINGER_NS (300 * NS_PER_S)

const char *const ledger_phase_names[LEDGER_PHASES] = { "ttft", "decode" };

bool model_is_present(const struct model_totals *model, int64_t now_ns)
{
    return model->seen_ns && now_ns - model->seen_ns < LINGER_NS;
}

static struct model_totals *place_for(struct models *models, const char *name, int64_t now_ns)
{
    struct model_totals *others = &models->places[MODELS_MAX], *vacant = others;

    if (text_equal(name, MODEL_OTHERS))
        return others;
    for (struct model_totals *model = models->places; model < others; model++) {
        if (model->seen_ns && text_equal(model->name, name))
            return model;
        if (!model_is_present(model, now_ns) &&
            (vacant == others || model->seen_ns < vacant->seen_ns))
            vacant = model;
    }
    if (vacant != others)
        *vacant = (struct model_totals){ 0 };
    return vacant;
}

struct model_totals *models_find(struct models *models, const char *name, int64_t now_ns)
{
    char cut[MODEL_NAME_SIZE];

    text_copy_to(cut, sizeof(cut), name, strlen(name));

    struct model_totals *model = place_for(models, cut, now_ns);
    if (!model->seen_ns) {
        snprintf(model->name, sizeof(model->name), "%s",
                 model == &models->places[MODELS_MAX] ? MODEL_OTHERS : cut);
        model->named_ns = now_ns;
        model->peak_waiting = model->peak_kv_usage = NAN;
    }
    model->seen_ns = now_ns;
    return model;
}
