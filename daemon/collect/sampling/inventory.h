/* What is known of the NPUs and their driver, and what is amiss. driver.c keeps it up to date. */
#pragma once

#include "base/vector.h"
#include "collect/sampling/npu.h"

/* Starts as all zeroes. */
struct inventory {
    VECTOR(struct npu) npus;       /* by id; one that vanishes stays, and says so */
    VECTOR(struct device) devices; /* the same, as captures see them */
    unsigned failed_cards, failures;
    bool is_off, is_simulated;
    char library[WIRE_LIBRARY_SIZE], version[WIRE_DRIVER_VERSION_SIZE];
    char outage[WIRE_PROBLEM_SIZE]; /* why the main lane has no process */
    char problem[512];              /* as of the last inventory_review() */
};

void inventory_clear(struct inventory *inventory);

/* NULL if there is none with this physical id. */
struct npu *inventory_find(const struct inventory *inventory, int id);
/* Adds the devices that are new, and says whether there were any. */
bool inventory_take_hello(struct inventory *inventory, const struct wire_hello *hello,
                          bool is_from_quarantine);
/* Works out the problem. True if that has changed. */
bool inventory_review(struct inventory *inventory);

/* As their namesakes in sampler.h. */
int inventory_device_of(const struct inventory *inventory, pid_t pid);
json_t *inventory_describe_devices(const struct inventory *inventory);
json_t *inventory_describe_driver(const struct inventory *inventory);
