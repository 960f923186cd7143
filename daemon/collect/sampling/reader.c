#include "collect/sampling/reader.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/text.h"
#include "proto/clock.h"

/* The first init after the driver loads may wait 150 s for the devices. */
#define HELLO_PATIENCE_NS (180 * NS_PER_S)
/* A process that is stuck in the kernel outlives SIGKILL. Past this many, no more are started. */
#define PROCESSES_MAX 16
#define EXIT_PATIENCE_MS 200

struct child_process {
    struct reader *reader;
    pid_t pid; /* 0 once reaped */
    sd_event_source *exit;
};

struct reader {
    const struct reader_setup *setup;
    struct child_process processes[PROCESSES_MAX];
    struct child_process *current; /* the others have been killed */
    sd_event_source *socket;
    bool is_greeted;
    struct wire_request request;
    size_t answered;
    int64_t waiting_since_ns;
};

struct reader *reader_new(const struct reader_setup *setup)
{
    struct reader *reader = calloc(1, sizeof(*reader));

    if (reader)
        reader->setup = setup;
    return reader;
}

static void forget_process(struct child_process *process)
{
    sd_event_source_disable_unref(process->exit);
    *process = (struct child_process){ 0 };
}

void reader_free(struct reader *reader)
{
    int patience_ms = EXIT_PATIENCE_MS;

    if (!reader)
        return;
    reader_stop(reader);
    for (struct child_process *p = reader->processes; p < reader->processes + PROCESSES_MAX; p++) {
        while (p->pid && waitpid(p->pid, NULL, WNOHANG) == 0 && patience_ms-- > 0)
            usleep(1000);
        forget_process(p);
    }
    free(reader);
}

void reader_stop(struct reader *reader)
{
    pid_t pid = reader->current ? TAKE(reader->current)->pid : 0;

    /* Its group, since the driver's init forks. Under qemu it may not have made that yet. */
    if (pid && kill(-pid, SIGKILL) < 0)
        kill(pid, SIGKILL);
    reader->socket = sd_event_source_disable_unref(reader->socket);
    reader->is_greeted = false;
    reader->answered = reader->request.count = 0;
}

bool reader_is_running(const struct reader *reader)
{
    return reader->current;
}

bool reader_is_starting(const struct reader *reader)
{
    return reader->current && !reader->is_greeted;
}

bool reader_is_idle(const struct reader *reader)
{
    return reader->is_greeted && reader->answered == reader->request.count;
}

static int awaited_id(const struct reader *reader)
{
    return reader->answered < reader->request.count ? reader->request.ids[reader->answered] : -1;
}

static PRINTF(2) void fail(struct reader *reader, const char *format, ...)
{
    char problem[WIRE_PROBLEM_SIZE];
    int id = awaited_id(reader);
    va_list arguments;

    va_start(arguments, format);
    text_vprint(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    reader_stop(reader);
    reader->setup->on_failure(reader->setup->context, reader, id, problem);
}

static void clean_text(char *text, size_t size)
{
    text[size - 1] = '\0';
    text_repair(text, strlen(text));
}
#define CLEAN_TEXT(array) clean_text(array, sizeof(array))

static bool take_hello(struct reader *reader, struct wire_hello *hello)
{
    if (hello->version != WIRE_VERSION || hello->device_count > WIRE_DEVICES_MAX)
        return false;
    CLEAN_TEXT(hello->problem);
    CLEAN_TEXT(hello->library);
    CLEAN_TEXT(hello->driver_version);
    for (struct wire_device *d = hello->devices; d < hello->devices + hello->device_count; d++) {
        if (d->id < 0 || d->id > WIRE_ID_MAX)
            return false;
        CLEAN_TEXT(d->model);
        CLEAN_TEXT(d->identity.pci_address);
        CLEAN_TEXT(d->identity.full_model);
        CLEAN_TEXT(d->identity.die_id);
    }

    reader->is_greeted = true;
    reader->setup->on_hello(reader->setup->context, reader, hello);
    if (hello->problem[0])
        fail(reader, "%s", hello->problem);
    return true;
}

static bool take_reading(struct reader *reader, struct wire_reading *reading)
{
    struct wire_details *details = &reading->details;
    int64_t now_ns = monotonic_ns();

    if (reader_is_idle(reader) || reading->id != awaited_id(reader) || reading->start_ns < 0 ||
        reading->start_ns > reading->end_ns || reading->end_ns > now_ns ||
        details->process_count > WIRE_PROCESSES_MAX || details->fault_count > WIRE_FAULTS_MAX)
        return false;
    for (size_t i = 0; i < WIRE_FAULT_TEXTS_MAX; i++)
        CLEAN_TEXT(details->fault_texts[i]);

    reader->answered++;
    reader->waiting_since_ns = now_ns;
    reader->setup->on_reading(reader->setup->context, reader, reading);
    return true;
}

/* False once no message is waiting. */
static bool receive(struct reader *reader)
{
    union {
        struct wire_hello hello;
        struct wire_reading reading;
    } message;

    if (!reader->socket)
        return false;

    int fd = sd_event_source_get_io_fd(reader->socket);
    ssize_t size = recv(fd, &message, sizeof(message), MSG_DONTWAIT | MSG_TRUNC);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        sd_event_source_set_enabled(reader->socket, SD_EVENT_OFF); /* its exit will tell why */
    if (size <= 0)
        return false;

    if (reader->is_greeted
            ? size == sizeof(message.reading) && take_reading(reader, &message.reading)
            : size == sizeof(message.hello) && take_hello(reader, &message.hello))
        return true;
    fail(reader, "npuprof-sampler sent a malformed message; after an upgrade, restart npuprofd");
    return false;
}

/* Bounded: a reader may send only what was asked for. */
static void receive_all(struct reader *reader)
{
    for (int i = 0; i <= WIRE_DEVICES_MAX && receive(reader); i++)
        ;
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *reader)
{
    receive_all(reader);
    return 0;
}

static int on_process_exit(UNUSED sd_event_source *source, const siginfo_t *info, void *context)
{
    struct child_process *process = context;
    struct reader *reader = process->reader;

    if (process == reader->current)
        receive_all(reader); /* its last words may explain it */
    if (process == reader->current && info->si_code == CLD_EXITED)
        fail(reader, "the NPU driver's process exited with status %d", info->si_status);
    else if (process == reader->current)
        fail(reader, "the NPU driver's process died: %s", strsignal(info->si_status));
    forget_process(process);
    return 0;
}

/*
 * The exit of a process with threads can wake the loop a moment before it can be waited for, and
 * a one-shot source would never hear of it again. Only by way of "off" does sd-event tell epoll.
 */
static int watch_exit(sd_event *event, struct child_process *process)
{
    int r =
        sd_event_add_child(event, &process->exit, process->pid, WEXITED, on_process_exit, process);
    if (r < 0)
        return r;
    sd_event_source_set_enabled(process->exit, SD_EVENT_OFF);
    return sd_event_source_set_enabled(process->exit, SD_EVENT_ON);
}

/* With none of the daemon's signal settings, in a group of its own. */
static int spawn(char *const *argv, int socket, pid_t *ret_pid)
{
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none, all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    posix_spawn_file_actions_init(&actions);
    if (posix_spawn_file_actions_adddup2(&actions, socket, WIRE_FD) ||
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0) ||
        posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO) ||
        posix_spawn_file_actions_addclosefrom_np(&actions, WIRE_FD + 1))
        return -ENOMEM;
    return -posix_spawn(ret_pid, argv[0], &actions, &attributes, argv, environ);
}

static int launch(struct reader *reader, struct child_process *process)
{
    sd_event *event = reader->setup->event;
    int pair[2];
    pid_t pid;

    if (access(reader->setup->argv[0], X_OK) < 0) /* under qemu, posix_spawn() cannot tell */
        return -errno;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];

    int r = sd_event_add_io(event, &reader->socket, ours, EPOLLIN, on_readable, reader);
    if (r < 0)
        return r;
    sd_event_source_set_io_fd_own(reader->socket, true);
    (void)TAKE_FD(ours);

    r = spawn(reader->setup->argv, theirs, &pid);
    if (r < 0)
        return r;
    *process = (struct child_process){ .reader = reader, .pid = pid };
    reader->current = process;
    reader->waiting_since_ns = monotonic_ns();
    return watch_exit(event, process);
}

static struct child_process *free_slot(struct reader *reader)
{
    for (struct child_process *p = reader->processes; p < reader->processes + PROCESSES_MAX; p++)
        /* One with no source could not be watched, so nothing else reaps it. */
        if (!p->pid || (!p->exit && waitpid(p->pid, NULL, WNOHANG) != 0))
            return p;
    return NULL;
}

void reader_start(struct reader *reader)
{
    struct child_process *process = free_slot(reader);
    if (!process) {
        fail(reader, "%d processes are stuck in the NPU driver; reset the device", PROCESSES_MAX);
        return;
    }

    int r = launch(reader, process);
    if (r < 0)
        fail(reader, "cannot run %s: %s", reader->setup->argv[0], strerror(-r));
}

void reader_request(struct reader *reader, const struct wire_request *request)
{
    int fd = sd_event_source_get_io_fd(reader->socket);

    /* If this fails, the process's exit or the deadline follows. */
    (void)send(fd, request, sizeof(*request), MSG_DONTWAIT | MSG_NOSIGNAL);
    reader->request = *request;
    reader->answered = 0;
    reader->waiting_since_ns = monotonic_ns();
}

static bool is_overdue(const struct reader *reader, int64_t patience_ns)
{
    return reader->current && !reader_is_idle(reader) &&
           monotonic_ns() - reader->waiting_since_ns > patience_ns;
}

void reader_enforce_deadline(struct reader *reader, int64_t patience_ns)
{
    if (!reader->is_greeted)
        patience_ns = HELLO_PATIENCE_NS;
    if (is_overdue(reader, patience_ns))
        receive_all(reader); /* it may be the daemon that was held up */
    if (is_overdue(reader, patience_ns))
        fail(reader, "the NPU driver did not answer within %d s", (int)(patience_ns / NS_PER_S));
}
