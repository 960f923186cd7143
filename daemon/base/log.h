/* The daemon's log: the journal under systemd, plain lines on stderr anywhere else. */
#pragma once

#include <syslog.h>

#include "base/auto.h"

/* From any thread. Control characters in the message are replaced. */
void log_write(int priority, const char *format, ...) PRINTF(2);

#define log_error(...) log_write(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
