/* The facts that an engine states of its model, as lines of KEY=VALUE. */
#include <math.h>

#include "analysis/efficiency/transformer.h"
#include "base/text.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_copy((const char *)data, size);
    json_auto_t *values = json_object();
    struct model_facts facts = { values };
    struct transformer model;

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *key = strsep(&line, "=");

        json_object_set_new(values, key, json_string(line ?: ""));
    }
    if (!transformer_init(&model, &facts)) {
        REQUIRE(facts.reason[0]);
        return 0;
    }

    struct demand demand = transformer_step(&model, 100, 1);
    demand_add(&demand, transformer_attention(&model, 100, 5000, true), 1);
    REQUIRE(isfinite(demand.flops) && demand.flops > 0);
    REQUIRE(isfinite(demand.bytes) && demand.bytes > 0);
    return 0;
}
