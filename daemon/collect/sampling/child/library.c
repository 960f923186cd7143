#include "collect/sampling/child/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/auto.h"

#define CHIPS_PER_CARD_MAX 8

static const char *const usual_paths[] = {
    "libdcmi.so",
    "/usr/local/dcmi/libdcmi.so",
    "/usr/local/Ascend/driver/lib64/driver/libdcmi.so",
};

/* The library keeps its state per process, so this does too. */
static bool is_v2;
static struct {
#define X(symbol, parameters) int(*symbol) parameters;
    DCMI_PLAIN_CALLS(X)
#undef X
#define X(name, symbol, v2_symbol, parameters, arguments)       \
    int (*symbol)(int card, int index, DCMI_UNWRAP parameters); \
    int (*v2_symbol)(int logic_id, DCMI_UNWRAP parameters);
    DCMI_CHIP_CALLS(X)
#undef X
} symbols;

#define CALL(symbol, ...) (symbols.symbol ? symbols.symbol(__VA_ARGS__) : DCMI_UNSUPPORTED)
#define FAIL(hello, ...) (snprintf((hello)->problem, sizeof((hello)->problem), __VA_ARGS__), false)

#define X(name, symbol, v2_symbol, parameters, arguments)                                  \
    int library_##name(const struct chip_address *address, DCMI_UNWRAP parameters)         \
    {                                                                                      \
        return is_v2 ? CALL(v2_symbol, address->logic_id, DCMI_UNWRAP arguments)           \
                     : CALL(symbol, address->card, address->index, DCMI_UNWRAP arguments); \
    }
DCMI_CHIP_CALLS(X)
#undef X

int library_ddr(const struct chip_address *address, struct dcmi_ddr *ddr)
{
    return is_v2 ? DCMI_UNSUPPORTED
                 : CALL(dcmi_get_device_memory_info_v3, address->card, address->index, ddr);
}

int library_card_power(const struct chip_address *address, int *deciwatts)
{
    return is_v2 ? DCMI_UNSUPPORTED : CALL(dcmi_mcu_get_power_info, address->card, deciwatts);
}

static void *load_from(const char *path, struct wire_hello *hello)
{
    void *handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);

    if (handle)
        snprintf(hello->library, sizeof(hello->library), "%s", path);
    else
        (void)FAIL(hello,
                   "cannot load the NPU driver's library: %s; check --dcmi, and that "
                   "the driver's lib64 folders are known to ldconfig",
                   dlerror());
    return handle;
}

static void *load(const char *path, struct wire_hello *hello)
{
    if (path)
        return load_from(path, hello);

    (void)FAIL(hello, "no NPU driver: libdcmi.so is not on the library path, in /usr/local/dcmi or "
                      "in /usr/local/Ascend/driver; install the driver or name it with --dcmi");
    for (size_t i = 0; i < LENGTH(usual_paths); i++) {
        struct wire_hello attempt = { 0 };
        void *handle = load_from(usual_paths[i], &attempt);

        /* A file that is there and will not load says more than the absence of the others. */
        if (handle || (usual_paths[i][0] == '/' && access(usual_paths[i], F_OK) == 0))
            *hello = attempt;
        if (handle)
            return handle;
    }
    return NULL;
}

static void bind_symbols(void *handle)
{
#define X(symbol, parameters) symbols.symbol = dlsym(handle, #symbol);
    DCMI_PLAIN_CALLS(X)
#undef X
#define X(name, symbol, v2_symbol, parameters, arguments) \
    symbols.symbol = dlsym(handle, #symbol);              \
    symbols.v2_symbol = dlsym(handle, #v2_symbol);
    DCMI_CHIP_CALLS(X)
#undef X
}

static bool start(const char *root, struct wire_hello *hello)
{
    char manager[PATH_MAX];

    if (!symbols.dcmi_init && !symbols.dcmiv2_init)
        return FAIL(hello, "%s is not the NPU driver's library: it has no dcmi_init; check --dcmi",
                    hello->library);

    int code = CALL(dcmi_init);
    is_v2 = code == DCMI_UNSUPPORTED;
    if (is_v2)
        code = CALL(dcmiv2_init);
    if (code == 0)
        return true;

    /* One code covers a missing module, a missing permission and missing devices. */
    snprintf(manager, sizeof(manager), "%s/dev/davinci_manager", root);
    if (code == DCMI_INTERNAL && access(manager, R_OK | W_OK) < 0)
        return FAIL(hello, "the NPU driver cannot open /dev/davinci_manager: %m; %s",
                    errno == ENOENT ? "load the driver's kernel modules"
                                    : "add the daemon's user to its group, usually HwHiAiUser");
    if (code == DCMI_CLAIMED)
        return FAIL(hello, "a container holds the NPUs (%d); run npuprofd on the host", code);
    return FAIL(hello, "the NPU driver did not start: %s (%d); check `npu-smi info`",
                code == DCMI_INTERNAL ? "no device is visible or up" : dcmi_code_text(code), code);
}

static void name_model(const struct chip_address *address, struct wire_device *device)
{
    struct dcmi_chip info = { 0 };

    if (library_identity(address, &info) != 0) {
        info = (struct dcmi_chip){ 0 };
        if (is_v2 || CALL(dcmi_get_device_chip_info, address->card, address->index, &info) != 0)
            return;
    }
    /* An A3 calls itself Ascend910, and only npu_name tells which. */
    bool has_variant = info.npu_name[0] && strncmp(info.npu_name, info.name, DCMI_NAME_SIZE) != 0;
    snprintf(device->model, sizeof(device->model), "%.32s%s%.32s", info.name,
             has_variant ? "_" : "", has_variant ? info.npu_name : "");
    snprintf(device->identity.full_model, sizeof(device->identity.full_model), "%.32s-%.32s-%.32s",
             info.name, info.type, info.version);
}

static void locate(const struct chip_address *address, struct wire_identity *identity)
{
    struct dcmi_pcie pcie = { 0 };
    struct dcmi_die die = { 0 };

    if (library_pcie(address, &pcie) == 0)
        snprintf(identity->pci_address, sizeof(identity->pci_address), "%04x:%02x:%02x.%x",
                 pcie.domain, pcie.bus & 0xff, pcie.device & 0xff, pcie.function & 0xf);
    if (library_die(address, DCMI_DIE_VIRTUAL, &die) == 0)
        snprintf(identity->die_id, sizeof(identity->die_id), "%08X-%08X-%08X-%08X-%08X",
                 die.words[0], die.words[1], die.words[2], die.words[3], die.words[4]);
}

static bool add_device(struct wire_hello *hello, struct chip_address *addresses,
                       struct chip_address address)
{
    unsigned id = 0;
    int code = is_v2 ? CALL(dcmiv2_get_chip_phy_id_by_dev_id, address.logic_id, &id)
                     : CALL(dcmi_get_device_phyid_from_logicid, address.logic_id, &id);

    if (code != 0 || id > WIRE_ID_MAX || hello->device_count == WIRE_DEVICES_MAX)
        return false;

    struct wire_device *device = &hello->devices[hello->device_count];
    unsigned mhz = 0;

    addresses[hello->device_count++] = address;
    *device = (struct wire_device){ .id = id, .card = address.card, .chip = address.index };
    name_model(&address, device);
    if (library_frequency(&address, DCMI_FREQ_AICORE_RATED, &mhz) == 0)
        device->rated_mhz = mhz;
    locate(&address, &device->identity);
    return true;
}

static bool add_card(struct wire_hello *hello, struct chip_address *addresses, int card)
{
    int count = 0;
    bool is_whole = true;

    if (card < 0 || CALL(dcmi_get_device_num_in_card, card, &count) != 0)
        return false;
    for (int index = 0; index < count && index < CHIPS_PER_CARD_MAX; index++) {
        struct chip_address address = { card, index };

        is_whole &= CALL(dcmi_get_device_logic_id, &address.logic_id, card, index) == 0 &&
                    add_device(hello, addresses, address);
    }
    return is_whole;
}

static bool list_devices(struct wire_hello *hello, struct chip_address *addresses)
{
    int list[DCMI_CARDS_MAX] = { 0 }, count = 0;
    int code = is_v2 ? CALL(dcmiv2_get_device_list, list, &count, DCMI_CARDS_MAX)
               : symbols.dcmi_get_card_list
                   ? CALL(dcmi_get_card_list, &count, list, DCMI_CARDS_MAX)
                   : CALL(dcmi_get_card_num_list, &count, list, DCMI_CARDS_MAX);

    if (code != 0)
        return FAIL(hello, "the NPU driver cannot list its devices: %s (%d); check `npu-smi info`",
                    dcmi_code_text(code), code);
    for (int i = 0; i < count && i < DCMI_CARDS_MAX; i++)
        if (is_v2 ? !add_device(hello, addresses, (struct chip_address){ -1, -1, list[i] })
                  : !add_card(hello, addresses, list[i]))
            hello->failed_cards++;
    if (hello->device_count == 0)
        return FAIL(hello, "the NPU driver lists no working device; check `npu-smi info`");
    return true;
}

static void read_version(struct wire_hello *hello)
{
    char text[256] = "";
    int code = is_v2 ? CALL(dcmiv2_get_driver_version, text, sizeof(text))
                     : CALL(dcmi_get_driver_version, text, sizeof(text));

    if (code == 0)
        memcpy(hello->driver_version, text, sizeof(hello->driver_version) - 1);
}

bool library_open(const char *path, const char *root, struct wire_hello *hello,
                  struct chip_address addresses[static WIRE_DEVICES_MAX])
{
    void *handle = load(path, hello);
    if (!handle)
        return false;

    __typeof__(npuprof_dcmi_simulator) *simulator = dlsym(handle, "npuprof_dcmi_simulator");
    const char *mistake = simulator ? simulator() : NULL;
    hello->is_simulated = simulator != NULL;
    if (mistake)
        return FAIL(hello, "%s", mistake);

    bind_symbols(handle);
    if (!start(root, hello))
        return false;
    read_version(hello);
    return list_devices(hello, addresses);
}
