/* The connection to the daemon, and the thread that keeps it, moves the gate and takes samples. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "device.h"
#include "kernels.h"
#include "producer.h"
#include "proto/datagram.h"
#include "proxy.h"
#include "spill.h"

#define FIRST_ANSWER_MS 100
#define RECONNECT_MS 250

uint32_t npuprof_gate;

static struct {
    pthread_mutex_t lock; /* held by callers of the API; the thread never takes it */
    pthread_t thread;
    bool is_open;
    int initialization; /* 0 or a negative errno */
    uint32_t ring_size;
    struct sockaddr_un address;
    struct descriptor socket; /* the thread's, while it runs */
    /* A pair of sockets that wakes the thread. An eventfd has no inode to be known by. */
    struct descriptor wakeup_sender, wakeup_receiver;
    _Atomic bool must_stop;
    _Atomic uint32_t detail;
    _Atomic uint64_t listening_since_ns;
    char order[CONTROL_ORDER_MAX]; /* under the catalog's lock */
    void (*watcher)(bool is_open);
    struct control_acknowledgement owed; /* the thread's, while MSPTI starts or stops */
    const struct stack_sampler *_Atomic sampler;
    uint32_t stack_hz;
} self = { PTHREAD_MUTEX_INITIALIZER };

static void set_gate(uint32_t window)
{
    __atomic_store_n(&npuprof_gate, window, __ATOMIC_RELEASE);
}

void proxy_watch_windows(void (*watcher)(bool is_open))
{
    self.watcher = watcher;
}

static void move_to_window(uint32_t window)
{
    uint32_t before = __atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED);

    if (self.watcher && before)
        self.watcher(false);
    if (before)
        device_sweep_last();
    else
        self.listening_since_ns = monotonic_ns();
    set_gate(window);
    if (self.watcher && window)
        self.watcher(true);
}

bool link_has_listened_since(uint64_t time_ns)
{
    return NPUPROF_GATE_IS_SET() && self.listening_since_ns <= time_ns;
}

static bool wake_thread(void)
{
    int wakeup = descriptor_get(&self.wakeup_sender);

    return datagram_send(wakeup, "", 1, -1) == 0 || errno == EAGAIN;
}

static void disconnect(void)
{
    self.owed.window.type = 0;
    kernels_wish(false, wake_thread);
    move_to_window(0);
    descriptor_close(&self.socket);
}

static void try_to_connect(void)
{
    int arena_fd = descriptor_get(&shared.file);

    if (arena_fd < 0 ||
        !descriptor_adopt(&self.socket,
                          socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) ||
        connect(self.socket.fd, (struct sockaddr *)&self.address, sizeof(self.address)) < 0) {
        disconnect();
        return;
    }

    struct control_hello hello = {
        .type = CONTROL_HELLO,
        .version = CONTROL_VERSION,
        .ring_size = shared.ring_size,
        .tick_source = shared.tick_source,
        .clock_offset_ns = time_namespace_offset_ns(),
    };
    shared.arena->has_spill_reader = false;
    if (datagram_send(self.socket.fd, &hello, sizeof(hello), arena_fd) < 0)
        disconnect();
}

static void keep_order(const struct control_order *order)
{
    catalog_lock();
    memcpy(self.order, order->json, sizeof(self.order) - 1);
    catalog_unlock();
}

bool proxy_get_order(char order[static CONTROL_ORDER_MAX])
{
    if (!npuprof_enabled() || !(self.detail & CONTROL_DETAIL_OPERATORS))
        return false;
    catalog_lock();
    memcpy(order, self.order, sizeof(self.order));
    catalog_unlock();
    return true;
}

static void acknowledge_kernels(void)
{
    if (!self.owed.window.type || !kernels_report(&self.owed))
        return;
    datagram_send(descriptor_get(&self.socket), &self.owed, sizeof(self.owed), -1);
    self.owed.window.type = 0;
}

static void acknowledge(struct control_window message)
{
    bool wants_kernels = message.window && message.detail & CONTROL_DETAIL_KERNELS;

    message.type = CONTROL_ACKNOWLEDGE;
    self.owed.window = message;
    if (kernels_wish(wants_kernels, wake_thread) || wants_kernels) {
        acknowledge_kernels();
        return;
    }
    self.owed.window.type = 0;
    datagram_send(self.socket.fd, &message, sizeof(message), -1);
}

void proxy_sample_stacks(const struct stack_sampler *sampler)
{
    self.sampler = sampler;
    npuprof_describe(FACT_REPORTS_STACKS, "true");
}

/* Returns how long it is until the next are due, or -1. */
static int64_t sample_stacks(void)
{
    const struct stack_sampler *sampler = self.sampler;
    bool is_recording = __atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED);
    int64_t due_ns = sampler ? sampler->run(is_recording ? self.stack_hz : 0) : 0;
    int64_t wait_ns = due_ns - monotonic_ns();

    return due_ns ? MAX(wait_ns, 0) : -1;
}

static void report_stacks(void)
{
    const struct stack_sampler *sampler = self.sampler;
    struct control_stacks *message = sampler ? malloc(sizeof(*message) + CONTROL_TEXT_MAX) : NULL;

    if (!message)
        return;
    *message = (struct control_stacks){ CONTROL_STACKS };

    size_t size = sizeof(*message) + sampler->report((char *)(message + 1));
    datagram_send(descriptor_get(&self.socket), message, size, -1);
    free(message);
}

static void obey_daemon(void)
{
    union {
        struct control_window window;
        struct control_order order;
    } received = { 0 };
    ssize_t size = recv(descriptor_get(&self.socket), &received, sizeof(received), 0);
    struct control_window message = received.window;

    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        disconnect();
    if (message.type == CONTROL_OPERATOR_ORDER)
        keep_order(&received.order);
    if (message.type == CONTROL_ASK_FOR_STACKS)
        report_stacks();
    if (size < (ssize_t)CONTROL_WINDOW_SIZE_MIN || message.type != CONTROL_SET_WINDOW)
        return;
    self.detail = message.detail;
    self.stack_hz = MIN(message.stack_hz, CONTROL_STACK_HZ_MAX);
    move_to_window(message.window == GATE_FORKED || self.must_stop ? 0 : message.window);
    acknowledge(message);
}

/* If this is lost to a full socket, the daemon still reads the facts at its next window. */
static void announce_facts(void)
{
    uint32_t message = CONTROL_FACTS_CHANGED;
    char rings[64];

    recv(self.wakeup_receiver.fd, rings, sizeof(rings), 0);
    datagram_send(descriptor_get(&self.socket), &message, sizeof(message), -1);
}

/* Of two waits, where -1 is for ever. */
static int64_t sooner(int64_t a_ns, int64_t b_ns)
{
    return a_ns < 0 || b_ns < 0 ? MAX(a_ns, b_ns) : MIN(a_ns, b_ns);
}

static void *keep_link(void *unused)
{
    pthread_setname_np(pthread_self(), "npuprof");
    while (!self.must_stop && descriptor_get(&self.wakeup_receiver) >= 0) {
        int64_t wait_ns =
            sooner(sooner(sample_stacks(), device_sweep_if_due()), spill_give_back_if_due());
        struct pollfd fds[] = { { descriptor_get(&self.socket), POLLIN },
                                { self.wakeup_receiver.fd, POLLIN } };

        wait_ns = fds[0].fd < 0 ? RECONNECT_MS * NS_PER_MS : wait_ns;
        ppoll(fds, 2,
              wait_ns < 0 ? NULL : &(struct timespec){ wait_ns / NS_PER_S, wait_ns % NS_PER_S },
              NULL);
        if (descriptor_get(&self.wakeup_receiver) < 0 || fds[1].revents & POLLHUP)
            break;
        if (fds[1].revents) {
            announce_facts();
            acknowledge_kernels();
        }
        if (fds[0].revents)
            obey_daemon();
        else if (fds[0].fd < 0 && !self.must_stop)
            try_to_connect();
    }
    disconnect();
    sample_stacks(); /* lets go of what it holds */
    return unused;
}

/* The program's signals must never be handled on our thread. */
int proxy_start_thread(pthread_t *thread, void *(*run)(void *))
{
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int r = -pthread_create(thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return r;
}

static void drop_wakeup(void)
{
    descriptor_close(&self.wakeup_sender);
    descriptor_close(&self.wakeup_receiver);
}

static int make_wakeup(void)
{
    int ends[2];

    if (descriptor_get(&self.wakeup_sender) >= 0 && descriptor_get(&self.wakeup_receiver) >= 0)
        return 0;
    drop_wakeup();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -errno;

    bool has_wakeup = descriptor_adopt(&self.wakeup_sender, ends[0]);
    return descriptor_adopt(&self.wakeup_receiver, ends[1]) && has_wakeup ? 0 : -EMFILE;
}

static int start(bool is_forked)
{
    int r = self.initialization ?: arena_create(self.ring_size);

    set_gate(0);
    r = r ?: make_wakeup();
    if (r < 0)
        return r;

    if (is_forked)
        arena_note_activity(ACTIVITY_FORKED);
    self.must_stop = false;
    try_to_connect();
    if (self.socket.fd && poll(&(struct pollfd){ self.socket.fd, POLLIN }, 1, FIRST_ANSWER_MS) > 0)
        obey_daemon();

    r = proxy_start_thread(&self.thread, keep_link);
    if (r < 0)
        disconnect();
    self.is_open = r == 0;
    return r;
}

static void before_fork(void)
{
    pthread_mutex_lock(&self.lock);
    catalog_lock();
}

static void after_fork(void)
{
    catalog_unlock();
    pthread_mutex_unlock(&self.lock);
}

/* Most children exec at once, so the child connects only when it has something to record. */
static void after_fork_in_child(void)
{
    bool is_wanted = self.is_open || npuprof_gate == GATE_FORKED;

    after_fork();
    kernels_forget();
    set_gate(0); /* the window was the parent's: no watcher is to hear of its end */
    disconnect();
    drop_wakeup();
    self.is_open = false;
    if (shared.arena)
        producers_forget();
    spill_forget();
    arena_forget();
    device_forget();
    set_gate(is_wanted ? GATE_FORKED : 0);
}

static void initialize(void)
{
    self.initialization =
        producers_initialize() ?: -pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void agent_initialize(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, initialize);
}

bool npuprof_gate_resolve(void)
{
    if (__atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED) == GATE_FORKED) {
        int saved_errno = errno;

        pthread_mutex_lock(&self.lock);
        if (__atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED) == GATE_FORKED)
            start(true);
        pthread_mutex_unlock(&self.lock);
        errno = saved_errno;
    }
    return __atomic_load_n(&npuprof_gate, __ATOMIC_RELAXED) != 0;
}

uint32_t npuprof_detail(void)
{
    uint32_t own = CONTROL_DETAIL_OPERATORS | CONTROL_DETAIL_RECORDER_ONLY | CONTROL_DETAIL_KERNELS;

    return npuprof_enabled() ? self.detail & ~own : 0;
}

bool proxy_is_in_session(void)
{
    return npuprof_enabled() && !(self.detail & CONTROL_DETAIL_RECORDER_ONLY);
}

void npuprof_describe(const char *key, const char *value)
{
    int saved_errno = errno;

    agent_initialize();
    if (key && catalog_set_fact(key, value ?: ""))
        wake_thread();
    errno = saved_errno;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

void link_name_instance(const char *wish)
{
    char current[2];

    catalog_get_fact("instance", current, sizeof(current));
    if (wish || !current[0])
        npuprof_describe("instance", variable("NPUPROF_INSTANCE") ?: wish ?: program_invocation_short_name);
}

static void describe_process(const struct npuprof_options *options)
{
    char rank[16];

    link_name_instance(options->instance);
    if (options->instance || options->instance_id)
        npuprof_describe("instance_id", options->instance_id);
    if (options->role)
        npuprof_describe("role", options->role);
    if (options->rank >= 0) {
        snprintf(rank, sizeof(rank), "%d", options->rank);
        npuprof_describe("rank", rank);
    }
    npuprof_describe("program", program_invocation_short_name);
    npuprof_describe("agent_version", NPUPROF_VERSION);
    pod_describe();
}

static int make_address(struct sockaddr_un *address, const char *wish)
{
    const char *path = wish ?: variable("NPUPROF_SOCKET") ?: CONTROL_DEFAULT_SOCKET;

    if (strlen(path) >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    memcpy(address->sun_path, path, strlen(path));
    return 0;
}

int link_get_address(struct sockaddr_un *address)
{
    agent_initialize();
    pthread_mutex_lock(&self.lock);
    *address = self.address;
    pthread_mutex_unlock(&self.lock);
    return address->sun_family == AF_UNIX ? 0 : make_address(address, NULL);
}

int npuprof_open(const struct npuprof_options *given)
{
    struct npuprof_options options = NPUPROF_OPTIONS_INIT;
    int saved_errno = errno, r = 0;

    READ_SIZED(&options, given);
    agent_initialize();
    pthread_mutex_lock(&self.lock);
    describe_process(&options);
    if (!self.is_open) {
        self.ring_size = options.ring_size;
        r = make_address(&self.address, options.socket_path) ?: start(false);
    }
    pthread_mutex_unlock(&self.lock);
    errno = saved_errno;
    return r;
}

void npuprof_close(void)
{
    int saved_errno = errno;

    agent_initialize();
    kernels_finish();
    pthread_mutex_lock(&self.lock);
    self.must_stop = true;
    if (self.is_open && wake_thread()) { /* else its descriptors are gone, and it ends by itself */
        pthread_join(self.thread, NULL);
        self.is_open = false;
    }
    set_gate(0);
    pthread_mutex_unlock(&self.lock);
    errno = saved_errno;
}
