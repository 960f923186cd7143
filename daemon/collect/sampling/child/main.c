/*
 * npuprof-sampler: the daemon's hands in the NPU driver, which is not thread-safe and can block for
 * a minute or crash. It keeps no schedule and makes no decisions: see wire.h.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/auto.h"
#include "base/text.h"
#include "collect/sampling/child/chip.h"
#include "collect/sampling/child/claim.h"
#include "proto/clock.h"

static struct wire_hello hello;
static struct chip chips[WIRE_DEVICES_MAX];

static bool attach_to_daemon(void)
{
    struct pollfd daemon = { .fd = WIRE_FD };

    /* The poll catches a daemon that died before the signal was asked for. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fcntl(WIRE_FD, F_SETFD, FD_CLOEXEC) < 0)
        return false;
    return poll(&daemon, 1, 0) == 0;
}

/* The driver's init runs a shell and several tools. */
static void prepare_for_driver(void)
{
    setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", false);
    unsetenv("NOTIFY_SOCKET");
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }); /* a driver that keeps crashing fills no disk */
}

static bool may_open_driver(const char *root)
{
    const char *consent = getenv("NPUPROF_CLAIM_DEVICES");

    if ((consent && text_equal(consent, "1")) || !driver_would_claim_devices(root))
        return true;
    snprintf(hello.problem, sizeof(hello.problem),
             "the NPU driver is left alone: outside the host's mount namespace, opening it would "
             "claim the devices and keep model containers from starting. Run npuprofd on the host "
             "with no mount sandbox, or set NPUPROF_CLAIM_DEVICES=1 if it shares the model's "
             "container");
    return false;
}

static bool open_driver(const char *kind, const char *path, const char *root)
{
    struct chip_address addresses[WIRE_DEVICES_MAX];

    if (!text_equal(kind, "sim") && !may_open_driver(root))
        return false;
    if (!library_open(path[0] ? path : NULL, root, &hello, addresses))
        return false;
    for (size_t i = 0; i < hello.device_count; i++)
        chips[i].address = addresses[i];
    return true;
}

static bool answer(int id, const struct wire_request *request)
{
    struct wire_reading reading = { .id = id, .failure = DCMI_NO_DEVICE };

    reading.start_ns = monotonic_ns();
    for (size_t i = 0; i < hello.device_count; i++) {
        if (hello.devices[i].id != id)
            continue;
        if (request->wants_link)
            reading.failure = chip_count_link(&chips[i], request->link, &reading.link);
        else
            chip_read(&chips[i], request->wants_all, &reading);
    }
    reading.end_ns = monotonic_ns();
    return TEMP_FAILURE_RETRY(send(WIRE_FD, &reading, sizeof(reading), 0)) >= 0;
}

static void serve(void)
{
    struct wire_request request;

    while (TEMP_FAILURE_RETRY(recv(WIRE_FD, &request, sizeof(request), 0)) == sizeof(request))
        for (size_t i = 0; i < request.count && i < WIRE_DEVICES_MAX; i++)
            if (!answer(request.ids[i], &request))
                return;
}

/* The arguments are "sim" or "driver", the library's path or "", and the root folder. */
int main(int argc, char **argv)
{
    if (argc != 4 || !attach_to_daemon()) {
        fputs("npuprof-sampler is started by npuprofd, not by hand\n", stderr);
        return 2;
    }
    prepare_for_driver();

    bool is_open = open_driver(argv[1], argv[2], argv[3]);
    hello.version = WIRE_VERSION;
    if (TEMP_FAILURE_RETRY(send(WIRE_FD, &hello, sizeof(hello), 0)) >= 0 && is_open)
        serve();
    return is_open ? EXIT_SUCCESS : EXIT_FAILURE;
}
