#include "cli/doctor/doctor.h"

#include <libgen.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/config/config.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "proto/control.h"

static const struct check {
    const char *name;
    void (*run)(struct exam *exam);
} checks[] = {
    { "configuration", check_configuration },
    { "daemon", check_daemon },
    { "version", check_version },
    { "socket", check_socket },
    { "driver", check_driver },
    { "permissions", check_permissions },
    { "disk", check_disk },
    { "clock", check_clock },
    { "engines", check_engines },
    { "agent_pids", check_agent_pids },
    { "agent_version", check_agent_versions },
    { "hooks", check_hooks },
};

/* The kernel says who listens. The daemon takes no notice of a caller that says nothing. */
static int knock(const char *path, pid_t *ret_pid)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct ucred listener;
    socklen_t size = sizeof(listener);

    if (strlen(path) >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &listener, &size) < 0)
        return -errno;
    *ret_pid = listener.pid;
    return 0;
}

/* What a running daemon says counts, since its flags override the file. */
static void gather(struct exam *exam)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    const char *socket =
        params_text(exam->config, "socket", getenv("NPUPROF_SOCKET") ?: CONTROL_DEFAULT_SOCKET);

    exam->libdir = exam_text(exam, "%s/" PRIVATE_LIBDIR, program ? dirname(dirname(program)) : "");
    exam->socket = params_text(exam->input->status, "socket", socket);
    exam->is_user_refused =
        !exam->input->status && text_equal(exam->input->silence->code, "user_not_allowed");
    exam->socket_result = knock(exam->socket, &exam->daemon_pid);
    exam->has_daemon_credentials =
        credentials_of_process(&exam->daemon_credentials, exam->daemon_pid) ||
        (!exam->input->status && credentials_of_user(&exam->daemon_credentials, "npuprof"));
}

int doctor_examine(const struct doctor_input *input, json_t **ret, struct error *error)
{
    CLEANUP(exam_clear)
    struct exam exam = {
        .input = input,
        .config_path = input->config_path ?: DEFAULT_CONFIG_PATH,
        .config = json_object(),
        .findings = json_array(),
        .sudo = geteuid() ? "sudo " : "",
    };

    exam.config_result =
        config_read(exam.config, exam.config_path, !input->config_path, &exam.config_error);
    gather(&exam);
    for (const struct check *check = checks; check < checks + LENGTH(checks); check++) {
        exam.check = check->name;
        exam.pid = 0;
        check->run(&exam);
    }
    *ret = exam.is_out_of_memory ? NULL
                                 : json_pack("{s:s, s:O}", "status", check_status_names[exam.worst],
                                             "checks", exam.findings);
    return *ret ? 0 : error_no_memory(error);
}
