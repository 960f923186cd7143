/* What runs on MindIE's threads. An event is a copy into the inbox; with no window, one load. */
#include "abi.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "inbox.h"
#include "process.h"
#include "proto/clock.h"
#include "relay.h"
#include "switch.h"

/* A span's handle is its start, so spans need no table, and may be abandoned or change threads. */
#define SPAN_BEFORE_WINDOW 1u

static inline uint32_t current_level(void)
{
    uint32_t level = atomic_load_explicit(&relay_level, memory_order_acquire);

    return __builtin_expect(level == LEVEL_FORKED, 0) ? process_wake_child() : level;
}

bool IsEnable(uint32_t level)
{
    uint32_t highest = current_level();

    return highest && level <= highest;
}

bool IsValidDomain(const char *domain)
{
    const char *domains = atomic_load_explicit(&relay_domains, memory_order_acquire);

    return !domains || mindie_has_domain(domains, domain ?: "");
}

/* The translator filters for the clients that ask this. */
bool GetEnableDomainFilter(void)
{
    return false;
}

uint64_t StartSpan(void)
{
    return current_level() ? (uint64_t)monotonic_ns() : SPAN_BEFORE_WINDOW;
}

uint64_t StartSpanWithName(const char *name)
{
    return StartSpan(); /* the name comes again with the end */
}

static uint32_t own_tid(void)
{
    uintptr_t tid = (uintptr_t)pthread_getspecific(process_tid_key);

    if (!tid) {
        tid = syscall(SYS_gettid);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a key holds only a pointer
        pthread_setspecific(process_tid_key, (void *)tid);
    }
    return tid;
}

static void put(const char *name, const char *domain, const char *text, bool is_span,
                uint64_t start_ns)
{
    uint64_t now_ns = monotonic_ns();

    inbox_put(&(struct mindie_event){
        .name = name ?: "",
        .domain = domain ?: "",
        .text = text ?: "",
        .is_span = is_span,
        .start_ns = is_span ? start_ns : now_ns,
        .end_ns = now_ns,
        .tid = own_tid(),
    });
}

void SpanEndEx(const char *name, const char *domain, const char *text, uint64_t span)
{
    if (current_level())
        put(name, domain, text, true, span);
}

void MarkEventEx(const char *name, const char *domain, const char *text)
{
    if (current_level())
        put(name, domain, text, false, 0);
}

void MarkSpanAttr(const char *text, uint64_t span)
{
    SpanEndEx(NULL, NULL, text, span);
}

void MarkEvent(const char *text)
{
    MarkEventEx(NULL, NULL, text);
}

/* The call before this one has recorded the span. */
void EndSpan(uint64_t span)
{
}

/* MindIE states these once, as it starts, whether or not a window is open. */
void AddMetaInfo(const char *key, const char *value)
{
    int saved_errno = errno;
    char fact[128];

    if (!key || !value || !mindie_is_setting(key))
        return;
    if (strcmp(key, MINDIE_KV_BLOCKS_KEY) == 0)
        relay_set_kv_blocks(strtoul(value, NULL, 10));
    snprintf(fact, sizeof(fact), "setting.%s", key);
    npuprof_describe(fact, value);
    errno = saved_errno;
}

/* The daemon counts the server's batches instead. */
void SetProfilerCurrentStep(int step)
{
}

void StartServerProfiler(void)
{
    current_level();
    switch_flip(true);
}

void StopServerProfiler(void)
{
    current_level();
    switch_flip(false);
}

void RegisterProfilerStartCallback(void (*callback)(void))
{
    process_set_callback(true, callback);
}

void RegisterProfilerStopCallback(void (*callback)(void))
{
    process_set_callback(false, callback);
}

/* The vendor's Prometheus hooks and its operator capture are never turned on. */

void RegisterProfilerStartMetricCallback(void (*callback)(void))
{
}

void RegisterProfilerStopMetricCallback(void (*callback)(void))
{
}

bool GetTorchProfilerEnable(void)
{
    return false;
}

const char *GetProfPath(void)
{
    return "";
}

const char *GetAclTaskTimeLevel(void)
{
    return "L0";
}

int GetAclProfAicoreMetrics(void)
{
    return 0xff; /* ACL_AICORE_NONE */
}

int GetTorchProfStepNum(void)
{
    return 0;
}

bool GetTorchProfStack(void)
{
    return false;
}

bool GetTorchProfModules(void)
{
    return false;
}
