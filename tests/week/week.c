/*
 * week SEED [HOURS [INCIDENTS]]: plants incidents in a simulated service, by default 30 in a week,
 * and scores the triggers at their default settings. It fails if more than one in 30 is missed, if
 * there is more than a false save a day, or if memory grows.
 */
#include <malloc.h>
#include <math.h>
#include <sys/param.h>

#include "collect/watch/rests.h"
#include "service.h"

#define MINUTE_NS (60 * NS_PER_S)
#define INCIDENTS_MAX 1000
/* An incident is found if a firing dates it to between these. */
#define EARLY_NS (10 * NS_PER_S)
#define LATE_NS MINUTE_NS

enum kind {
    PAUSE,
    WORSE_PAUSE, /* within the rest after the one before */
    SLOWDOWN,
    SLOW_FRONT_END,
    HANG,
    FULL_KV_CACHE,
    CRASH,
    CREEP, /* a slowdown that takes minutes to come; any time in them is right */
    LATE_TOKENS,
    SURGE,
    THROTTLING,
    SICK_DEVICE,
    KIND_COUNT
};

/* A length is drawn evenly by its logarithm. */
static const struct {
    const char *name;
    double shortest_s, longest_s;
} kinds[] = {
    [PAUSE] = { "pause", 0.5, 1.5 },
    [WORSE_PAUSE] = { "worse pause", 3.5, 4.5 },
    [SLOWDOWN] = { "slowdown", 30, 3000 },
    [SLOW_FRONT_END] = { "slow front end", 30, 600 },
    [HANG] = { "hang", 8, 180 },
    [FULL_KV_CACHE] = { "full KV cache", 60, 300 },
    [CRASH] = { "crash", 30, 300 },
    [CREEP] = { "creep", 300, 1200 },
    [LATE_TOKENS] = { "late tokens", 20, 600 },
    [SURGE] = { "surge", 30, 180 },
    [THROTTLING] = { "throttling", 5, 900 },
    [SICK_DEVICE] = { "sick device", 5, 900 },
};

struct incident {
    enum kind kind;
    int64_t start_ns, length_ns;
    int64_t over_ns;            /* when its queue had gone too; 0 until then */
    int64_t dated_ns, fired_ns; /* the first firing that found it */
    enum trigger trigger;
    unsigned saves;
};

struct run {
    struct service *service;
    struct incident incidents[INCIDENTS_MAX], *latest;
    struct rests rests;
    int64_t saving_until_ns;
    unsigned firings, false_firings, saves, false_saves;
};

static double seconds(int64_t ns)
{
    return (double)ns / NS_PER_S;
}

/* As the daemon does, with trigger_interval and trigger_delay at their defaults. */
static void on_trigger(void *context, const struct firing *firing)
{
    struct run *run = context;
    struct incident *incident = run->latest;
    int64_t now_ns = run->service->now_ns;
    bool is_saving = now_ns < run->saving_until_ns;
    bool saves = rests_admit(&run->rests, firing, 10 * MINUTE_NS, is_saving, now_ns) && !is_saving;
    bool is_true = incident && (!incident->over_ns || now_ns < incident->over_ns + MINUTE_NS);

    run->saving_until_ns = saves ? now_ns + 2 * NS_PER_S : run->saving_until_ns;
    run->firings++;
    run->saves += saves;
    run->false_firings += !is_true;
    run->false_saves += saves && !is_true;
    if (!is_true) {
        printf("%6.2f h  false %s: %s\n", seconds(now_ns - START_NS) / 3600,
               saves ? "save" : "firing", firing->message);
        return;
    }

    int64_t error_ns = firing->time_ns - incident->start_ns;
    incident->saves += saves;
    if (incident->fired_ns || error_ns < -EARLY_NS ||
        error_ns > (incident->kind == CREEP ? incident->length_ns : LATE_NS))
        return;
    incident->dated_ns = firing->time_ns;
    incident->fired_ns = now_ns;
    incident->trigger = firing->trigger;
}

static struct faults draw_faults(struct service *service, const struct incident *incident)
{
    switch (incident->kind) {
    case PAUSE:
    case WORSE_PAUSE:
    case HANG:
        return (struct faults){ .pause_ns = incident->length_ns };
    case SLOWDOWN:
        return (struct faults){ .slowness = service_uniform(service, 0.4, 1.4) };
    case SLOW_FRONT_END:
        return (struct faults){ .front_ns = (int64_t)service_uniform(service, 2e9, 8e9) };
    case FULL_KV_CACHE:
        return (struct faults){ .max_running = MAX(service->running_count / 3, 1) };
    case LATE_TOKENS:
        return (struct faults){ .delivery_ns = (int64_t)service_uniform(service, 0.4e9, 2e9) };
    case SURGE:
        return (struct faults){ .surge_per_s = 4 * service->mix.peak_per_s };
    case THROTTLING:
        return (struct faults){ .slowness = 0.25, .is_throttled = true };
    default:
        return (struct faults){ .is_sick = incident->kind == SICK_DEVICE };
    }
}

static void run_until(struct service *service, int64_t end_ns)
{
    while (service->now_ns < end_ns)
        service_run(service);
}

/* It begins once there are requests to suffer from it. */
static void plant(struct run *run, struct incident *incident, enum kind kind)
{
    struct service *service = run->service;
    double length_s =
        exp(service_uniform(service, log(kinds[kind].shortest_s), log(kinds[kind].longest_s)));

    while (service->running_count < 2)
        service_run(service);
    *incident = (struct incident){ kind, service->now_ns, (int64_t)(length_s * NS_PER_S) };
    run->latest = incident;
    service->faults = draw_faults(service, incident);
    if (kind == CRASH)
        service_crash(service, incident->length_ns);
    for (int64_t ns; (ns = service->now_ns - incident->start_ns) < incident->length_ns;) {
        if (kind == CREEP)
            service->faults.slowness = (double)ns / (double)incident->length_ns;
        service_run(service);
    }
    service->faults = (struct faults){ 0 };
    while (service->queue_head != service->queue_tail)
        service_run(service);
    incident->over_ns = service->now_ns;
}

/* A worse pause must be saved, and not only counted. */
static bool tell(const struct incident *incident)
{
    bool is_found = incident->fired_ns && (incident->saves || incident->kind != WORSE_PAUSE);

    printf("%6.2f h  %-14s %6.1f s  ", seconds(incident->start_ns - START_NS) / 3600,
           kinds[incident->kind].name, seconds(incident->length_ns));
    if (incident->fired_ns)
        printf("%-11s after %5.1f s, dated %+6.1f s, ", trigger_names[incident->trigger],
               seconds(incident->fired_ns - incident->start_ns),
               seconds(incident->dated_ns - incident->start_ns));
    printf("%u saves%s\n", incident->saves, is_found ? "" : "  MISSED");
    return is_found;
}

static size_t allocated_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/* Each incident has a share of the time to itself, and begins in the first half of that. */
static void simulate(struct run *run, int count, int64_t length_ns, size_t *ret_first_bytes)
{
    struct service *service = run->service;
    double share_ns = (double)length_ns / count;

    run_until(service, START_NS + 10 * MINUTE_NS);
    *ret_first_bytes = allocated_bytes();
    for (int i = 0; i < count; i++) {
        enum kind kind = i % KIND_COUNT;

        if (kind == WORSE_PAUSE)
            run_until(service, service->now_ns + (int64_t)service_uniform(service, 70e9, 400e9));
        else
            run_until(service,
                      START_NS + (int64_t)(share_ns * service_uniform(service, i, i + 0.5)));
        plant(run, &run->incidents[i], kind);
    }
    run_until(service, MAX(START_NS + length_ns, service->now_ns + 10 * MINUTE_NS));
}

int main(int argc, char **argv)
{
    static const struct watch_limits limits = { ~0U, .stall_ns = 5 * NS_PER_S };
    static struct run run;
    long hours = argc > 2 ? strtol(argv[2], NULL, 10) : 168;
    long count = argc > 3 ? strtol(argv[3], NULL, 10) : 30, found = 0, saved = 0;
    size_t first_bytes;

    if (argc < 2 || hours < 1 || count < 1 || count > INCIDENTS_MAX) {
        fputs("Usage: week SEED [HOURS [INCIDENTS]]\n", stderr);
        return 2;
    }
    printf("Seed %s, %ld hours\n", argv[1], hours);
    run.service = service_new(strtoull(argv[1], NULL, 10));
    run.service->tracker.watch = (struct watch){ &limits, on_trigger, &run };
    simulate(&run, (int)count, hours * 60 * MINUTE_NS, &first_bytes);

    size_t last_bytes = allocated_bytes();
    for (const struct incident *incident = run.incidents; incident < run.incidents + count;
         incident++) {
        found += tell(incident);
        saved += incident->saves > 0;
    }
    printf(
        "%ld of %ld found at the right time, %ld saved; %u of %u saves and %u of %u firings were "
        "false; %ju requests, %ju steps; heap %zu bytes after ten minutes, %zu at the end\n",
        found, count, saved, run.false_saves, run.saves, run.false_firings, run.firings,
        (uintmax_t)run.service->requests, (uintmax_t)run.service->steps, first_bytes, last_bytes);
    service_free(run.service);
    return (count - found) * 30 > MAX(count, 30) || run.false_saves > (hours + 23) / 24 ||
           last_bytes > first_bytes + (64 << 10);
}
