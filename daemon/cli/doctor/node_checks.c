/* The daemon, and what it needs of the node. */
#include <sys/statvfs.h>

#include "base/text.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/remedies.h"

#define MIB (INT64_C(1) << 20)
#define MANAGER "/dev/davinci_manager"
#define CLOCK_FOLDER "/sys/devices/system/clocksource/clocksource0"
#define DELETE_SESSIONS "npuprof sessions && npuprof rm ..."
#define INSTALL_DRIVER "./Ascend-hdk-*-npu-driver_*.run --full"

void check_configuration(struct exam *exam)
{
    if (exam->config_result == -EACCES)
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam), "%s", exam->config_error.message);
    else if (exam->config_result < 0)
        conclude(exam, CHECK_FAILED, remedy_edit_config(exam), "%s", exam->config_error.message);
    else if (access(exam->config_path, F_OK) < 0)
        conclude(exam, CHECK_OK, NULL, "there is no %s, so the defaults hold", exam->config_path);
    else
        conclude(exam, CHECK_OK, NULL, "%s is valid", exam->config_path);
}

static const char *remedy_url(struct exam *exam)
{
    const char *address = params_text(exam->config, "listen", NULL);
    const char *scheme = json_object_get(exam->config, "tls_key") ? "https" : "http";

    if (!address)
        return "export NPUPROF_URL=http://...";

    const char *port = text_after(address, "0.0.0.0:") ?: text_after(address, "[::]:");
    const char *url =
        exam_text(exam, "%s://%s%s", scheme, port ? "127.0.0.1:" : "", port ?: address);
    return exam_text(exam, "export NPUPROF_URL=%s", exam_quote(exam, url));
}

static const char *remedy_token(struct exam *exam)
{
    const char *file = params_text(exam->config, "token_file", NULL);

    return file ? exam_text(exam, "export NPUPROF_TOKEN=\"$(%scat %s)\"", exam->sudo,
                            exam_quote(exam, file))
                : "export NPUPROF_TOKEN=...";
}

/* The daemon's refusal ends with the command that lets the user in, if there is one. */
static void tell_of_refusal(struct exam *exam, const char *message)
{
    const char *command = strstr(message, ": sudo ");

    if (command)
        conclude(exam, CHECK_UNKNOWN, command + strlen(": "), "%.*s", (int)(command - message),
                 message);
    else
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam), "%s", message);
}

void check_daemon(struct exam *exam)
{
    const struct doctor_input *input = exam->input;
    const char *code = input->status ? "" : input->silence->code;

    if (input->status)
        conclude(exam, CHECK_OK, NULL, "npuprofd answers at %s", input->url);
    else if (text_equal(code, "no_daemon") && exam->socket_result == 0)
        conclude(exam, CHECK_FAILED, remedy_url(exam),
                 "npuprofd runs as pid %d, but does not listen at %s", exam->daemon_pid,
                 input->url);
    else if (text_equal(code, "no_daemon"))
        conclude(
            exam, CHECK_FAILED, exam_text(exam, "%ssystemctl enable --now npuprofd", exam->sudo),
            "no daemon answers at %s; if it failed, 'journalctl -u npuprofd' says why", input->url);
    else if (exam->is_user_refused)
        tell_of_refusal(exam, input->silence->message);
    else
        conclude(exam, CHECK_FAILED,
                 strstr(code, "token")            ? remedy_token(exam)
                 : text_equal(code, "connection") ? remedy_restart_daemon(exam)
                                                  : remedy_url(exam),
                 "%s", input->silence->message);
}

void check_version(struct exam *exam)
{
    const char *version = params_text(exam->input->status, "version", NULL);

    if (!version)
        return;
    if (text_equal(version, NPUPROF_VERSION))
        conclude(exam, CHECK_OK, NULL, "the command and the daemon are both %s", version);
    else if (strverscmp(version, NPUPROF_VERSION) < 0)
        conclude(exam, CHECK_WARNING, remedy_restart_daemon(exam),
                 "the daemon is %s, older than this command's " NPUPROF_VERSION, version);
    else
        conclude(exam, CHECK_WARNING, "type -a npuprof",
                 "the daemon is %s, newer than this command's " NPUPROF_VERSION
                 "; use the command that came with it",
                 version);
}

void check_socket(struct exam *exam)
{
    if (exam->socket_result == 0)
        conclude(exam, CHECK_OK, NULL, "%s takes connections", exam->socket);
    else if (exam->socket_result == -EACCES)
        conclude(exam, CHECK_UNKNOWN, remedy_look_as_root(exam), "this user may not connect to %s",
                 exam->socket);
    else if (exam->input->status)
        conclude(exam, CHECK_FAILED, remedy_restart_daemon(exam),
                 "the daemon's socket, %s, takes no connection: %s. It was removed, or that daemon "
                 "is on another node",
                 exam->socket, strerror(-exam->socket_result));
}

static const char *remedy_driver(struct exam *exam, const char *problem)
{
    static const struct {
        const char *phrase, *command;
    } cures[] = {
        { "mount namespace",
          "systemctl edit npuprofd  # remove PrivateTmp, ProtectSystem and their like" },
        { "no NPU driver", INSTALL_DRIVER },
        { "kernel modules", INSTALL_DRIVER },
        { "ldconfig", "sh -c 'ls -d /usr/local/Ascend/driver/lib64/*/ "
                      ">/etc/ld.so.conf.d/ascend.conf && ldconfig'" },
    };
    struct stat manager;
    const char *library = params_text(exam->config, "dcmi", "");

    if (library[0] == '/' && access(library, F_OK) < 0)
        return remedy_edit_config(exam);
    for (size_t i = 0; i < LENGTH(cures); i++)
        if (strstr(problem, cures[i].phrase))
            return exam_text(exam, "%s%s", exam->sudo, cures[i].command);
    if (strstr(problem, MANAGER) && exam->has_daemon_credentials && stat(MANAGER, &manager) == 0)
        return remedy_join_group(exam, exam->daemon_credentials.uid, manager.st_gid);
    return strstr(problem, "--dcmi") ? remedy_edit_config(exam) : "npu-smi info";
}

/* Loading it could claim the NPUs, so without the daemon's word there are only files to go by. */
static void check_driver_files(struct exam *exam)
{
    const char *library = params_text(exam->config, "dcmi", NULL);

    if (library && !strchr(library, '/'))
        conclude(exam, CHECK_WARNING, remedy_edit_config(exam),
                 "dcmi is set to %s, so no real NPU may be read", library);
    else if (library && access(library, F_OK) < 0)
        conclude(exam, CHECK_FAILED, remedy_edit_config(exam), "dcmi is set to %s: %m", library);
    else if (access(MANAGER, F_OK) < 0)
        conclude(exam, CHECK_FAILED, exam_text(exam, "%s" INSTALL_DRIVER, exam->sudo),
                 "there is no " MANAGER ": the NPU driver is not installed, or not loaded");
    else
        conclude(exam, CHECK_OK, NULL, MANAGER " is there; only the daemon tries the driver");
}

void check_driver(struct exam *exam)
{
    const json_t *driver = json_object_get(exam->input->status, "driver");
    const char *state = params_text(driver, "state", ""),
               *problem = params_text(driver, "problem", "");
    intmax_t devices = params_integer(driver, "devices", 0);

    if (exam->is_user_refused) /* the files are no stand-in for a daemon that knows */
        return;
    if (!driver)
        check_driver_files(exam);
    else if (text_equal(state, "off"))
        conclude(exam, CHECK_WARNING, remedy_edit_config(exam),
                 "dcmi is set to none, so no NPU is read");
    else if (text_equal(state, "starting"))
        conclude(exam, CHECK_UNKNOWN, "npuprof doctor", "the driver is still starting");
    else if (!text_equal(state, "ok"))
        conclude(exam, CHECK_FAILED, remedy_driver(exam, problem), "%s", problem);
    else if (params_flag(driver, "simulated", false))
        conclude(exam, CHECK_WARNING, remedy_edit_config(exam),
                 "the %jd NPUs are simulated; unset dcmi for the real ones", devices);
    else
        conclude(exam, CHECK_OK, NULL, "%jd NPUs, with driver %s", devices,
                 params_text(driver, "version", "of no stated version"));
}

void check_permissions(struct exam *exam)
{
    const struct credentials *credentials = &exam->daemon_credentials;
    struct stat manager;

    if (!exam->has_daemon_credentials || stat(MANAGER, &manager) < 0)
        return;

    const char *user = exam_text(exam, "%s", credentials_user_name(credentials->uid));
    if (credentials_may(credentials, &manager, R_OK | W_OK)) {
        conclude(exam, CHECK_OK, NULL, "the daemon's user, %s, may open " MANAGER, user);
        return;
    }

    const char *grant = remedy_join_group(exam, credentials->uid, manager.st_gid);
    if ((manager.st_mode & 0060) != 0060)
        grant = exam_text(exam, "%schmod g+rw " MANAGER " && %s", exam->sudo, grant);
    conclude(exam, CHECK_FAILED, exam_text(exam, "%s && %s", grant, remedy_restart_daemon(exam)),
             "the daemon's user, %s, may not open " MANAGER, user);
}

/* A folder that the daemon has yet to make will be on its parent's disk. */
static int stat_disk(struct exam *exam, const char *folder, struct statvfs *ret)
{
    while (statvfs(folder, ret) < 0) {
        if ((errno != ENOENT && errno != EACCES) || strlen(folder) <= 1)
            return -errno;
        folder = exam_folder_of(exam, folder);
    }
    return 0;
}

static void check_free_space(struct exam *exam, const char *folder, int64_t free_bytes)
{
    const json_t *storage = json_object_get(exam->input->status, "storage");
    int64_t least = params_integer(storage, "min_free_bytes",
                                   params_integer(exam->config, "min_free_space", 512 * MIB));
    const char *problem = params_text(storage, "problem", NULL);
    bool is_full = params_integer(storage, "kept_bytes", 0) >=
                   params_integer(storage, "max_kept_bytes", INT64_MAX);

    if (free_bytes < least)
        conclude(exam, CHECK_FAILED, DELETE_SESSIONS,
                 "%s has %jd MiB free, and no capture starts below min_free_space, %jd MiB", folder,
                 (intmax_t)(free_bytes / MIB), (intmax_t)(least / MIB));
    else if (problem)
        conclude(exam, is_full ? CHECK_FAILED : CHECK_WARNING, DELETE_SESSIONS, "%s", problem);
    else
        conclude(exam, CHECK_OK, NULL, "%s has %jd MiB free", folder, (intmax_t)(free_bytes / MIB));
}

void check_disk(struct exam *exam)
{
    const char *folder = params_text(json_object_get(exam->input->status, "storage"), "path",
                                     params_text(exam->config, "state_dir", "/var/lib/npuprof"));
    const struct credentials *credentials = &exam->daemon_credentials;
    struct statvfs disk;
    struct stat status;
    int r = stat_disk(exam, folder, &disk);

    if (r < 0)
        conclude(exam, CHECK_FAILED, remedy_edit_config(exam), "state_dir is %s: %s", folder,
                 strerror(-r));
    else if (disk.f_flag & ST_RDONLY)
        conclude(exam, CHECK_FAILED,
                 exam_text(exam, "%smount -o remount,rw \"$(findmnt -no TARGET -T %s)\"",
                           exam->sudo, exam_quote(exam, folder)),
                 "%s is on a read-only file system", folder);
    else if (exam->has_daemon_credentials && stat(folder, &status) == 0 &&
             !credentials_may(credentials, &status, R_OK | W_OK | X_OK))
        conclude(exam, CHECK_FAILED,
                 exam_text(exam, "%schown -R %u %s && %schmod u+rwx %s", exam->sudo,
                           credentials->uid, exam_quote(exam, folder), exam->sudo,
                           exam_quote(exam, folder)),
                 "the daemon's user, %s, may not write to %s",
                 credentials_user_name(credentials->uid), folder);
    else
        check_free_space(exam, folder, (int64_t)(disk.f_bavail * disk.f_frsize));
}

/* The first of the file's words that names the cycle counter, as the agent has it. Else NULL. */
static const char *find_counter(struct exam *exam, const char *path, const char **ret_first)
{
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    char word[64];

    while (file && fscanf(file, "%63s", word) == 1) {
        if (ret_first && !*ret_first)
            *ret_first = exam_text(exam, "%s", word);
        if (text_equal(word, "tsc") || text_equal(word, "arch_sys_counter"))
            return exam_text(exam, "%s", word);
    }
    return NULL;
}

void check_clock(struct exam *exam)
{
    const char *current = NULL;
    const char *offered = find_counter(exam, CLOCK_FOLDER "/available_clocksource", NULL);

    if (find_counter(exam, CLOCK_FOLDER "/current_clocksource", &current))
        conclude(exam, CHECK_OK, NULL, "the source is %s, the cycle counter", current);
    else if (!current)
        conclude(exam, CHECK_WARNING, exam_text(exam, "%smount -t sysfs sysfs /sys", exam->sudo),
                 "the source cannot be read, so agents use the slower clock_gettime");
    else
        conclude(exam, CHECK_WARNING,
                 offered ? exam_text(exam, "echo %s | %stee " CLOCK_FOLDER "/current_clocksource",
                                     offered, exam->sudo)
                         : exam_text(exam, "%sdmesg | grep -i clocksource", exam->sudo),
                 "the source is %s, so agents use the slower clock_gettime%s", current,
                 offered ? "" : "; the kernel does not offer the cycle counter");
}
