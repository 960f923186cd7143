#include "switch.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent/lib/proxy.h"
#include "files.h"
#include "proto/clock.h"
#include "results.h"

#define PATH_VARIABLE "SERVICE_PROF_CONFIG_PATH"
#define POLL_MS 100 /* inotify sees neither another node's edit nor a file mounted by itself */
#define RETRY_NS NS_PER_S
#define EDITOR_NS (250 * NS_PER_MS) /* a file may be broken for so long without a report */

#define DEFAULT_FILE                      \
    "{\n"                                 \
    "    \"enable\": 0,\n"                \
    "    \"prof_dir\": \"\",\n"           \
    "    \"profiler_level\": \"INFO\",\n" \
    "    \"timelimit\": 0,\n"             \
    "    \"domain\": \"\"\n"              \
    "}\n"

enum order {
    ORDER_OFF,
    ORDER_ON,
    ORDER_EXIT
};

static struct {
    pthread_mutex_t lock; /* of the fields up to the blank line; never held while waiting */
    bool is_running;
    pthread_t thread;
    int orders[2]; /* a pipe */
    bool has_own_window;
    struct config window_config;

    char path[PATH_MAX];
    struct config config; /* the last good one */
    int64_t broken_since_ns;
    bool is_wanted, is_open, has_recorded;
    int64_t retry_ns, deadline_ns;
    struct results results;
} self;

/* Each complaint is made once, and stands in the sessions' receipts until it is withdrawn by "". */
struct complaint {
    const char *fact;
    char text[2 * PATH_MAX];
};

static void complain(struct complaint *complaint, const char *text)
{
    if (strcmp(complaint->text, text) == 0)
        return;
    snprintf(complaint->text, sizeof(complaint->text), "%s", text);
    if (complaint->fact)
        npuprof_describe(complaint->fact, text);
    if (text[0])
        report("%s", text);
}

static void complain_of_file(const char *consequence, const char *remark)
{
    static struct complaint complaint;
    char text[sizeof(complaint.text)] = "";

    complaint.fact = "warning.configuration";
    if (remark[0])
        snprintf(text, sizeof(text), "%s%s: %s", self.path, consequence, remark);
    complain(&complaint, text);
}

static bool read_config(const char *path, struct config *ret)
{
    char text[FILE_SIZE_MAX];
    ssize_t size = file_read(path, text, sizeof(text));

    if (size >= 0)
        return config_parse(text, size, ret);
    snprintf(ret->remark, sizeof(ret->remark), "%s",
             size == -EFBIG ? "it is 64 KiB or larger" : strerror((int)-size));
    return false;
}

static void set_own_window(bool has_own_window)
{
    pthread_mutex_lock(&self.lock);
    self.has_own_window = has_own_window;
    self.window_config = self.config;
    pthread_mutex_unlock(&self.lock);
}

static void open_window(void)
{
    static struct complaint complaint;
    char text[sizeof(complaint.text)] = "";

    set_own_window(true);
    self.is_open = results_open_window(&self.results, &self.config);
    self.has_recorded = false;
    self.retry_ns = monotonic_ns() + RETRY_NS;
    self.deadline_ns =
        self.config.time_limit_s ? monotonic_ns() + self.config.time_limit_s * NS_PER_S : INT64_MAX;
    if (!self.is_open) {
        set_own_window(false);
        snprintf(text, sizeof(text), "not recording yet: %s", self.results.problem);
    }
    complain(&complaint, text);
}

static void close_window(void)
{
    set_own_window(false);
    if (!results_close_window(&self.results))
        report("no results: %s", self.results.problem);
    self.is_open = false;
}

static void flip(bool is_on)
{
    self.is_wanted = is_on;
    if (is_on && !self.is_open)
        open_window();
    else if (!is_on && self.is_open)
        close_window();
}

static void follow_file(void)
{
    struct config config;

    if (!read_config(self.path, &config)) {
        self.broken_since_ns = self.broken_since_ns ?: monotonic_ns();
        if (monotonic_ns() - self.broken_since_ns >= EDITOR_NS)
            complain_of_file(" is ignored, and profiling stays as it was", config.remark);
        return;
    }

    bool has_flipped = config.is_enabled != self.config.is_enabled;
    self.broken_since_ns = 0;
    self.config = config;
    /* A remark belongs in the receipt of the file's own window, and of no later one. */
    if (config.is_enabled)
        complain_of_file("", config.remark);
    if (has_flipped)
        flip(config.is_enabled);
    if (!config.is_enabled)
        complain_of_file("", "");
}

/* As the vendor does. One digit is overwritten, so the file is never half-written. */
static void disable_in_file(void)
{
    struct config config;

    if (!self.path[0] || !read_config(self.path, &config) || !config.is_enabled)
        return;

    int fd = open(self.path, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0 && pwrite(fd, "0", 1, (off_t)config.enable_offset) == 1)
        self.config.is_enabled = false;
    else
        report("cannot set \"enable\" back to 0 in %s: %m", self.path);
    if (fd >= 0)
        close(fd);
}

/* A window also ends at its time limit, after its steps, or when the daemon's user stops it. */
static void follow_window(void)
{
    if (!self.is_open) {
        if (self.is_wanted && monotonic_ns() >= self.retry_ns)
            open_window();
        return;
    }

    bool is_recording = proxy_is_in_session();
    if (monotonic_ns() >= self.deadline_ns || (self.has_recorded && !is_recording)) {
        disable_in_file();
        flip(false);
    }
    self.has_recorded |= is_recording;
}

static int watch_folder(void)
{
    char path[PATH_MAX];
    int fd = self.path[0] ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : -1;

    if (fd >= 0)
        inotify_add_watch(fd, dirname(memcpy(path, self.path, sizeof(path))),
                          IN_CLOSE_WRITE | IN_MOVED_TO);
    return fd;
}

static void *run_switch(void *unused)
{
    struct pollfd fds[] = { { self.orders[0], POLLIN }, { watch_folder(), POLLIN } };
    char order = 0, events[4096];

    pthread_setname_np(pthread_self(), "npuprof-switch");
    /* POLLNVAL: the program has closed our descriptors, and their numbers may be its own by now. */
    while (order != ORDER_EXIT && !((fds[0].revents | fds[1].revents) & POLLNVAL)) {
        if (fds[1].revents)
            (void)!read(fds[1].fd, events, sizeof(events));
        if (self.path[0])
            follow_file();
        if (fds[0].revents && read(fds[0].fd, &order, 1) == 1)
            flip(order == ORDER_ON);
        follow_window();
        if (order != ORDER_EXIT)
            poll(fds, 2, self.path[0] || self.is_wanted ? POLL_MS : -1);
    }
    return unused;
}

static void start_thread(void)
{
    if (self.is_running || pipe2(self.orders, O_CLOEXEC | O_NONBLOCK) < 0)
        return;
    self.config = config_defaults;
    self.is_running = proxy_start_thread(&self.thread, run_switch) >= 0;
}

/* Absolute, since MindIE may change its folder. */
static bool find_path(char path[static PATH_MAX])
{
    char given[PATH_MAX], folder[PATH_MAX] = "";
    bool is_found =
        path_expand(getenv(PATH_VARIABLE) ?: "", given) && given[0] &&
        (given[0] == '/' || getcwd(folder, sizeof(folder))) &&
        snprintf(path, PATH_MAX, "%s%s%s", folder, folder[0] ? "/" : "", given) < PATH_MAX;

    if (!is_found)
        path[0] = '\0';
    return is_found;
}

static void create_file(void)
{
    if (strcmp(strrchr(self.path, '.') ?: "", ".json") != 0)
        return;

    int fd = open(self.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    if (fd < 0)
        return;
    file_write(fd, DEFAULT_FILE, strlen(DEFAULT_FILE));
    close(fd);
}

void switch_start(void)
{
    pthread_mutex_lock(&self.lock);
    if (find_path(self.path)) {
        create_file();
        start_thread();
    }
    pthread_mutex_unlock(&self.lock);
}

void switch_flip(bool is_on)
{
    pthread_mutex_lock(&self.lock);
    start_thread();
    if (self.is_running)
        (void)!write(self.orders[1], &(char){ is_on ? ORDER_ON : ORDER_OFF }, 1);
    pthread_mutex_unlock(&self.lock);
}

void switch_stop(void)
{
    pthread_mutex_lock(&self.lock);
    bool is_told = self.is_running && write(self.orders[1], &(char){ ORDER_EXIT }, 1) == 1;
    pthread_mutex_unlock(&self.lock);
    if (is_told)
        pthread_join(self.thread, NULL);
}

void switch_forget(void)
{
    pthread_mutex_init(&self.lock, NULL);
    self.is_running = self.has_own_window = self.is_wanted = self.is_open = false;
    self.path[0] = '\0';
}

void switch_get_config(struct config *ret, bool is_worker)
{
    char path[PATH_MAX];

    /* A worker cannot know who opened the window, but the file says if it may have been MindIE. */
    if (is_worker && find_path(path) && read_config(path, ret) && ret->is_enabled)
        return;
    bool is_in_session = proxy_is_in_session();
    pthread_mutex_lock(&self.lock);
    *ret = is_in_session && self.has_own_window ? self.window_config : config_defaults;
    pthread_mutex_unlock(&self.lock);
}
