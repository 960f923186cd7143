/* npuprofd: flags, signals, and the order in which things start and stop. */
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "base/config/config.h"
#include "base/log.h"
#include "server/settings.h"

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: npuprofd [OPTION]...\n"
    "Profiles LLM serving on this node. POST /start_profile opens a window.\n"
    "\n"
    "  --config FILE         default: " DEFAULT_CONFIG_PATH "\n"
    "  --listen ADDR:PORT    for HTTP; default: 127.0.0.1:9910\n"
    "  --state-dir DIR       for sessions; default: /var/lib/npuprof\n"
    "  --socket PATH         for agents; default: " CONTROL_DEFAULT_SOCKET "\n"
    "  --dcmi PATH|sim|none  the NPU driver's library; default: its usual paths\n"
    "  --token-file FILE     the bearer token that clients must send\n"
    "  --recorder SECONDS    keep this much of the past in memory, for snapshots\n"
    "  --check               check the configuration, and exit\n"
    "  --help, --version\n"
    "\n"
    "Flags override the configuration file. SIGHUP reloads it.\n";

struct daemon {
    const char *config_path;
    json_t *flags;
    bool only_checks, must_stop;
    sd_event *event;
    struct settings *settings;
    struct service *service;
    struct server *server;
    struct jobs *reloads;
};

/* Returns an exit status, or -1 to go on. */
static int parse_flags(struct daemon *daemon, int argc, char **argv)
{
    enum {
        SETTING = 's',
        CONFIG = 'c',
        CHECK = 'k',
        HELP = 'h',
        VERSION = 'v'
    };
    static const char *const keys[] = { "listen", "state_dir",  "socket",
                                        "dcmi",   "token_file", "recorder" };
    static const struct option options[] = {
        { "listen", required_argument, NULL, SETTING },
        { "state-dir", required_argument, NULL, SETTING },
        { "socket", required_argument, NULL, SETTING },
        { "dcmi", required_argument, NULL, SETTING },
        { "token-file", required_argument, NULL, SETTING },
        { "recorder", required_argument, NULL, SETTING },
        { "config", required_argument, NULL, CONFIG },
        { "check", no_argument, NULL, CHECK },
        { "help", no_argument, NULL, HELP },
        { "version", no_argument, NULL, VERSION },
        { 0 },
    };
    struct error error;

    for (int index = 0, option; (option = getopt_long(argc, argv, "h", options, &index)) != -1;) {
        if (option == HELP || option == VERSION)
            return fputs(option == HELP ? usage : "npuprofd " NPUPROF_VERSION "\n", stdout) < 0;
        if (option == '?') {
            log_info("see npuprofd --help");
            return EXIT_USAGE;
        }
        if (option == SETTING && config_set(daemon->flags, keys[index], optarg, &error) < 0) {
            log_error("--%s: %s", options[index].name, error.message);
            return EXIT_USAGE;
        }
        daemon->config_path = option == CONFIG ? optarg : daemon->config_path;
        daemon->only_checks |= option == CHECK;
    }
    if (optind == argc)
        return -1;
    log_error("unexpected argument '%s'; see npuprofd --help", argv[optind]);
    return EXIT_USAGE;
}

/* The files are read on another thread, since they may be on a disk that hangs. */
struct reload {
    struct job job;
    struct daemon *daemon;
    struct settings *fresh; /* NULL after a failure */
    struct error error;
};

static void read_settings(struct job *job)
{
    struct reload *reload = (struct reload *)job;

    settings_new(&reload->fresh, reload->daemon->config_path, reload->daemon->flags,
                 &reload->error);
}

/* All of the new configuration takes effect, or none. */
static void apply_settings(struct job *job)
{
    AUTO_FREE struct reload *reload = (struct reload *)job;
    AUTO(settings) fresh = reload->fresh;
    struct daemon *daemon = reload->daemon;

    if (daemon->must_stop)
        return;
    if (fresh && server_set_access(daemon->server, TAKE(fresh->access), &reload->error) >= 0) {
        const char *key = settings_need_restart(daemon->settings, fresh);

        service_set_policy(daemon->service, &fresh->service.policy);
        if (key)
            log_warning("%s has changed, which takes a restart", key);
        log_info("configuration reloaded");
    } else {
        log_error("%s; the configuration stays as it was", reload->error.message);
    }
    sd_notify(false, "READY=1");
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *signal,
                     void *context)
{
    struct daemon *daemon = context;

    daemon->must_stop |= signal->ssi_signo != SIGHUP;
    if (daemon->must_stop)
        return 0;

    struct reload *reload = malloc(sizeof(*reload));
    if (!reload) {
        log_error("out of memory; the configuration stays as it was");
        return 0;
    }
    *reload = (struct reload){ { read_settings, apply_settings }, daemon };
    sd_notify(false, "RELOADING=1");
    jobs_submit(daemon->reloads, &reload->job);
    return 0;
}

/* Before any thread starts, so that each inherits the mask. */
static int make_event_loop(struct daemon *daemon, struct error *error)
{
    static const int handled[] = { SIGTERM, SIGINT, SIGHUP };
    sigset_t blocked;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write then fails, and the session says why */
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    for (size_t i = 0; i < LENGTH(handled); i++)
        sigaddset(&blocked, handled[i]);
    sigprocmask(SIG_BLOCK, &blocked, NULL);

    int r = sd_event_new(&daemon->event);
    for (size_t i = 0; r >= 0 && i < LENGTH(handled); i++)
        r = sd_event_add_signal(daemon->event, NULL, handled[i], on_signal, daemon);
    if (r >= 0)
        r = sd_event_set_watchdog(daemon->event, true);
    return r < 0 ? loop_refused(r, error) : 0;
}

static void tune_process(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) { /* each agent takes two */
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, false); /* counting takes a lock for each allocation */
    mallopt(M_ARENA_MAX, 1); /* malloc_trim() leaves the top of any other arena in memory */
    /* Left to rise, this puts drained segments among the small objects, and doubles the heap. */
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
}

static int start(struct daemon *daemon, struct error *error)
{
    struct settings *settings = daemon->settings;
    char address[ENDPOINT_TEXT_SIZE];

    tune_process();

    int r = make_event_loop(daemon, error);
    r = r ?: jobs_new(&daemon->reloads, daemon->event, 1, error);
    r = r ?: service_new(&daemon->service, daemon->event, &settings->service, error);
    r = r
            ?: server_new(&daemon->server, daemon->event, daemon->service, &settings->server,
                          TAKE(settings->access), error);
    if (r < 0)
        return r;
    endpoint_format(&daemon->server->endpoint, address);
    log_info("listening on http%s://%s, and for agents on %s", settings->tls_key ? "s" : "",
             address, settings->service.socket.path);
    sd_notifyf(false, "READY=1\nSTATUS=Listening on %s", address);
    return 0;
}

static int run(struct daemon *daemon, struct error *error)
{
    int r = settings_new(&daemon->settings, daemon->config_path, daemon->flags, error);

    if (r < 0 || daemon->only_checks)
        return r;
    r = start(daemon, error);
    if (r < 0)
        return r;
    while (r >= 0 && !daemon->must_stop)
        r = sd_event_run(daemon->event, UINT64_MAX);

    sd_notify(false, "STOPPING=1");
    service_shut_down(daemon->service);
    return r < 0 ? error_set(error, r, "event_loop", "the event loop failed: %s", strerror(-r)) : 0;
}

int main(int argc, char **argv)
{
    struct daemon daemon = { .flags = json_object() };
    struct error error;
    int status = parse_flags(&daemon, argc, argv);

    if (status < 0) {
        status = run(&daemon, &error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
        if (status != EXIT_SUCCESS)
            log_error("%s", error.message);
    }
    jobs_free(daemon.reloads);
    server_free(daemon.server);
    service_free(daemon.service);
    settings_free(daemon.settings);
    sd_event_unref(daemon.event);
    json_decref(daemon.flags);
    return status;
}
