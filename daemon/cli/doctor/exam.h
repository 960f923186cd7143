/* One run of the doctor: what the checks share, and how they say what they found. */
#pragma once

#include "base/params.h"
#include "base/vector.h"
#include "cli/doctor/credentials.h"
#include "cli/doctor/doctor.h"

/* From best to worst. */
enum check_status {
    CHECK_OK,
    CHECK_WARNING,
    CHECK_UNKNOWN,
    CHECK_FAILED,
};

extern const char *const check_status_names[];

struct exam {
    const struct doctor_input *input;
    const char *config_path;
    json_t *config; /* as far as it could be read */
    int config_result;
    struct error config_error;
    const char *libdir; /* has python/ and mindie/ */
    const char *socket;
    int socket_result; /* of connecting to it */
    pid_t daemon_pid;  /* 0 if not known */
    struct credentials daemon_credentials;
    bool has_daemon_credentials;
    bool is_user_refused; /* the daemon runs, and will not tell this user what it knows */
    const char *sudo;     /* goes before a command that needs root */

    const char *check; /* these two label the next finding */
    pid_t pid;
    json_t *findings;
    enum check_status worst;
    VECTOR(char *) texts;
    bool is_out_of_memory;
};

void exam_clear(struct exam *exam);

/* `remedy` is a shell command, in which ... stands for the user's own words; or NULL. */
void conclude(struct exam *exam, enum check_status status, const char *remedy, const char *format,
              ...) PRINTF(4);

/* Whether the process is one that the user asked about. */
bool exam_covers(const struct exam *exam, pid_t pid);

/* These texts last as long as the exam. */
const char *exam_text(struct exam *exam, const char *format, ...) PRINTF(2);
const char *exam_folder_of(struct exam *exam, const char *path);
/* As one word of a shell command. */
const char *exam_quote(struct exam *exam, const char *word);
