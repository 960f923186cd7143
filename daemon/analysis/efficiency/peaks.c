/*
 * A cube core does one 16 x 16 x 16 product a cycle. The cores and clocks are those of the CANN
 * runtime's platform_config/Ascend*.ini; the products equal the BF16 figures in msmodeling's
 * tensor_cast/device.py, which also gives the bandwidths. A 310P's is half of that reported for the
 * Duo card. No data sheet of Huawei's confirms any of them.
 */
#include "analysis/efficiency/peaks.h"

#include <math.h>

#include "base/text.h"

#define FLOPS_PER_CYCLE (2 * 16 * 16 * 16)

/* An A3's are those of one of its two chips. */
static const struct chip {
    const char *name;
    double cores, mhz, gb_per_s;
} chips[] = {
    { "910B1", 24, 1850, 1600 },          { "910B2", 24, 1800, 1600 },
    { "910B2C", 24, 1800, 1600 },         { "910B3", 20, 1800, 1600 },
    { "910B4", 20, 1500, 800 },           { "910B4-1", 20, 1500, 1600 },
    { "Ascend910_9391", 24, 1850, 1600 }, { "Ascend910_9392", 24, 1850, 1600 },
    { "Ascend910_9381", 24, 1800, 1600 }, { "Ascend910_9382", 24, 1800, 1600 },
    { "Ascend910_9372", 20, 1800, 1600 }, { "Ascend910_9362", 20, 1500, 1600 },
    { "Ascend910_9363", 20, 1500, 800 },  { "310P3", 8, 1060, 204 },
};

struct peaks peaks_of_chip(const char *name)
{
    for (const struct chip *chip = chips; chip < chips + LENGTH(chips); chip++)
        if (text_equal(chip->name, name))
            return (struct peaks){ chip->cores * chip->mhz * FLOPS_PER_CYCLE / 1e6,
                                   chip->gb_per_s };
    return (struct peaks){ NAN, NAN };
}
