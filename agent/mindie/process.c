#include "process.h"

#include <errno.h>

#include "agent/lib/proxy.h"
#include "identity.h"
#include "relay.h"
#include "switch.h"

/* The relay may turn a full inbox into records at once. */
#define RING_SIZE (8u << 20)

pthread_key_t process_tid_key;

static struct {
    pthread_mutex_t lock; /* of the relay's start and stop */
    bool is_worker, is_recording, has_exited;
    void (*_Atomic callbacks[2])(void);
} self = { PTHREAD_MUTEX_INITIALIZER };

static bool start_recording(void)
{
    struct config config;

    /* Whenever a synchronous worker is told yes, it waits for the device twice a step. */
    if (self.is_worker && !(npuprof_detail() & NPUPROF_DETAIL_WORKER_SPANS))
        return false;
    switch_get_config(&config, self.is_worker);

    bool has_started = relay_start(config.level, config.domains[0] ? config.domains : NULL);
    npuprof_describe("warning.relay", has_started ? ""
                                                  : "a process had no memory or thread to "
                                                    "record with, so its events are missing");
    return has_started;
}

static void on_window(bool is_open)
{
    pthread_mutex_lock(&self.lock);
    bool was_recording = self.is_recording;
    relay_stop();
    self.is_recording = is_open && !self.has_exited && start_recording();

    void (*callback)(void) = self.is_recording != was_recording ? self.callbacks[is_open] : NULL;
    pthread_mutex_unlock(&self.lock);
    if (callback)
        callback();
}

void process_set_callback(bool is_start, void (*callback)(void))
{
    self.callbacks[is_start] = callback;
}

static void join_daemon(bool is_forked)
{
    struct npuprof_options options = NPUPROF_OPTIONS_INIT;
    struct identity identity;
    int saved_errno = errno;

    identity_find(&identity, is_forked);
    self.is_worker = identity.is_worker;
    options.instance = identity.instance;
    options.instance_id = identity.instance_id;
    options.role = identity.is_worker ? "worker" : "front+scheduler";
    options.rank = identity.rank;
    options.ring_size = identity.is_worker ? 0 : RING_SIZE;
    npuprof_describe("engine", "mindie");
    npuprof_open(&options);
    if (!identity.is_worker)
        switch_start();
    errno = saved_errno;
}

/* MindIE's tokenizers are forks that never ask, and so never connect. */
static void after_fork_in_child(void)
{
    pthread_mutex_init(&self.lock, NULL);
    self.is_recording = false;
    pthread_setspecific(process_tid_key, NULL);
    relay_forget();
    switch_forget();
}

uint32_t process_wake_child(void)
{
    uint32_t level = LEVEL_FORKED;

    if (atomic_compare_exchange_strong(&relay_level, &level, 0))
        join_daemon(true);
    return relay_level;
}

__attribute__((constructor)) static void on_load(void)
{
    if (pthread_key_create(&process_tid_key, NULL) != 0 ||
        pthread_atfork(NULL, NULL, after_fork_in_child) != 0)
        return;
    proxy_watch_windows(on_window);
    join_daemon(false);
}

/* The callbacks are Python's, whose interpreter is gone by now. */
__attribute__((destructor)) static void on_exit_of_process(void)
{
    self.callbacks[false] = self.callbacks[true] = NULL;
    pthread_mutex_lock(&self.lock);
    self.has_exited = true;
    relay_stop();
    pthread_mutex_unlock(&self.lock);
    switch_stop();
}
