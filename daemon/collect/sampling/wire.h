/*
 * What the daemon and npuprof-sampler say to each other, one struct to a SOCK_SEQPACKET message.
 *
 * The child opens the driver and sends a hello. From then on it answers each request with one
 * reading per device, in the order asked, so the daemon knows at which device it hung or died.
 */
#pragma once

#include <stdint.h>

#include "collect/sampling/metrics.h"

#define WIRE_VERSION 3 /* an upgrade can replace the child under a running daemon */
#define WIRE_FD 3
#define WIRE_DEVICES_MAX 64
#define WIRE_ID_MAX 65535
#define WIRE_PROCESSES_MAX 64
#define WIRE_FAULTS_MAX 128
#define WIRE_FAULT_TEXTS_MAX 4
#define WIRE_COUNTS_MAX 64
#define WIRE_PROBLEM_SIZE 400
#define WIRE_LIBRARY_SIZE 256
#define WIRE_DRIVER_VERSION_SIZE 64

/* Each is empty if the driver does not tell. */
struct wire_identity {
    char pci_address[24];
    char full_model[100], die_id[48]; /* as npu-exporter spells them */
};

struct wire_device {
    int32_t id, card, chip;
    uint32_t rated_mhz;
    char model[96];
    struct wire_identity identity;
};

struct wire_hello {
    uint32_t version;
    uint32_t is_simulated;
    uint32_t device_count;
    uint32_t failed_cards;           /* listed by the driver, but unusable */
    char problem[WIRE_PROBLEM_SIZE]; /* if not empty, the child now exits */
    char library[WIRE_LIBRARY_SIZE];
    char driver_version[WIRE_DRIVER_VERSION_SIZE];
    struct wire_device devices[WIRE_DEVICES_MAX];
};

/* Each is one call to the driver. */
enum link_kind {
    LINK_HCCS,
    LINK_ROCE,
    LINK_PCIE,
    LINK_SIO,
    LINK_KIND_COUNT
};

struct wire_request {
    uint32_t wants_link; /* the counts of `link`, instead of the sensors */
    uint32_t link;
    uint32_t wants_all; /* also what is read rarely and is not yet due */
    uint32_t count;
    int32_t ids[WIRE_DEVICES_MAX];
};

struct wire_process {
    int64_t pid;
    uint64_t memory_bytes;
};

/* A count of -1 is unknown. */
struct wire_details {
    int32_t process_count, fault_count;
    struct wire_process processes[WIRE_PROCESSES_MAX];
    uint32_t faults[WIRE_FAULTS_MAX];
    char fault_texts[WIRE_FAULT_TEXTS_MAX][256];
};

/* In the places that dcmi.h names. */
struct wire_counts {
    uint64_t values[WIRE_COUNTS_MAX];
    uint32_t is_narrow; /* HCCS traffic is counted in 32 bits */
};

struct wire_reading {
    int32_t id;
    int32_t failure; /* the driver's code, if the device gave no counter at all */
    int64_t start_ns, end_ns;
    uint32_t asked; /* a bit for each metric: the others keep their values */
    uint32_t has_details;
    double values[DEVICE_METRIC_COUNT];    /* NAN is unknown */
    uint16_t late_ms[DEVICE_METRIC_COUNT]; /* how long after start_ns each came */
    struct wire_details details;
    struct wire_counts link;
};

_Static_assert(DEVICE_METRIC_COUNT <= 32, "`asked` has a bit for each metric");
