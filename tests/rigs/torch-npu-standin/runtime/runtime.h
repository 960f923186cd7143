/* libacl_rt.so: a part of CANN's runtime with its real ABI, and torch_npu's task queue before it.
 * A process has one device. A null stream is the default one. */
#pragma once

#include "timeline.h"

enum {
    ACL_ERROR_RT_PARAM_INVALID = 107000,
    ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID = 107006,
    ACL_ERROR_RT_STREAM_CAPTURED = 107027,
    ACL_ERROR_RT_EVENT_CAPTURED = 107028,
    ACL_ERROR_RT_STREAM_NOT_CAPTURED = 107029,
    ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT = 107030,
    ACL_ERROR_RT_NO_EVENT_RESOURCE = 207007,
};
enum {
    ACL_EVENT_SYNC = 0x1,
    ACL_EVENT_TIME_LINE = 0x8
};

struct acl_stream;
struct acl_event;
struct acl_graph;

int aclrtSetDevice(int32_t device);
int aclrtGetDevice(int32_t *device);
int aclrtSynchronizeDevice(void);

int aclrtCreateStream(struct acl_stream **stream);
int aclrtSynchronizeStream(struct acl_stream *stream);
int aclrtStreamQuery(struct acl_stream *stream, int *is_busy);
int aclrtStreamWaitEvent(struct acl_stream *stream, struct acl_event *event);

int aclrtCreateEventExWithFlag(struct acl_event **event, uint32_t flags);
int aclrtDestroyEvent(struct acl_event *event);
int aclrtRecordEvent(struct acl_event *event, struct acl_stream *stream);
int aclrtQueryEventStatus(struct acl_event *event, int *is_complete);
int aclrtSynchronizeEvent(struct acl_event *event);
int aclrtEventGetTimestamp(struct acl_event *event, uint64_t *time_us);
int aclrtEventElapsedTime(float *time_ms, struct acl_event *start, struct acl_event *end);

int aclmdlRICaptureBegin(struct acl_stream *stream, int mode);
int aclmdlRICaptureGetInfo(struct acl_stream *stream, int *is_active, struct acl_graph **graph);
int aclmdlRICaptureEnd(struct acl_stream *stream, struct acl_graph **graph);
int aclmdlRIExecuteAsync(struct acl_graph *graph, struct acl_stream *stream);

/* The rest is the stand-in's own. */

/* Queues `count` kernels. The host takes `host_ns` before each, asleep unless it is to `spin`. */
void standin_launch(struct acl_stream *stream, uint32_t name, int64_t device_ns, int64_t host_ns,
                    uint32_t count, bool spin);
void standin_collective(struct acl_stream *stream, uint32_t name, int64_t device_ns, uint32_t group,
                        uint32_t group_size, uint64_t elements);
void standin_stall(struct acl_stream *stream);

/* Numbers the tasks that follow. */
void standin_set_step(uint32_t step);

/* Until it is set to null, the thread's tasks are a replay of this graph, and pass the task queue.
 */
void standin_set_replay(const struct acl_graph *graph);

/* Blames the thread's calls from now on on a "CALL CALLER". */
void standin_set_caller(uint32_t name);

/* What torch_npu adds to the runtime's calls. */
int standin_queue_record(struct acl_event *event, struct acl_stream *stream);
int standin_queue_wait(struct acl_stream *stream, struct acl_event *event);
bool standin_is_queued(const struct acl_event *event);
void standin_drain(void);
