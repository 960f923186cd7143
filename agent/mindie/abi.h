/*
 * The C functions of the vendor's libms_service_profiler.so. Strings are valid during a call only.
 *
 * Its tracing functions and GetValidDomain() take C++ types. Its clients do without them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

bool IsEnable(uint32_t level);
bool IsValidDomain(const char *domain);
bool GetEnableDomainFilter(void);

uint64_t StartSpan(void);
uint64_t StartSpanWithName(const char *name);
void MarkSpanAttr(const char *text, uint64_t span);
void EndSpan(uint64_t span);
void MarkEvent(const char *text);
void SpanEndEx(const char *name, const char *domain, const char *text, uint64_t span);
void MarkEventEx(const char *name, const char *domain, const char *text);
void AddMetaInfo(const char *key, const char *value);
void SetProfilerCurrentStep(int step);

void StartServerProfiler(void);
void StopServerProfiler(void);
void RegisterProfilerStartCallback(void (*callback)(void));
void RegisterProfilerStopCallback(void (*callback)(void));
void RegisterProfilerStartMetricCallback(void (*callback)(void));
void RegisterProfilerStopMetricCallback(void (*callback)(void));

/* For running torch_npu's profiler in the workers. */
bool GetTorchProfilerEnable(void);
const char *GetProfPath(void);
const char *GetAclTaskTimeLevel(void);
int GetAclProfAicoreMetrics(void);
int GetTorchProfStepNum(void);
bool GetTorchProfStack(void);
bool GetTorchProfModules(void);

#pragma GCC visibility pop
