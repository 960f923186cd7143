#include "cli/doctor/exam.h"

#include <libgen.h>

#include "base/json.h"
#include "base/proc.h"
#include "base/text.h"

#define PLAIN_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_+:,./-"

const char *const check_status_names[] = {
    [CHECK_OK] = "ok",
    [CHECK_WARNING] = "warning",
    [CHECK_UNKNOWN] = "unknown",
    [CHECK_FAILED] = "failed",
};

void exam_clear(struct exam *exam)
{
    VECTOR_FOREACH (text, &exam->texts)
        free(*text);
    vector_clear(&exam->texts);
    json_decref(exam->config);
    json_decref(exam->findings);
}

void conclude(struct exam *exam, enum check_status status, const char *remedy, const char *format,
              ...)
{
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);

    json_t *finding = json_pack("{s:s, s:s, s:o, s:s, s:o}", "check", exam->check, "status",
                                check_status_names[status], "pid",
                                exam->pid ? json_integer(exam->pid) : json_null(), "message",
                                message, "remedy", json_text_or_null(remedy));
    exam->is_out_of_memory |= json_array_append_new(exam->findings, finding) < 0;
    if (status > exam->worst)
        exam->worst = status;
}

bool exam_covers(const struct exam *exam, pid_t pid)
{
    for (size_t i = 0; i < exam->input->pid_count; i++)
        if (proc_descends_from(pid, exam->input->pids[i]))
            return true;
    return !exam->input->pid_count;
}

static const char *keep(struct exam *exam, char *text)
{
    if (text && vector_push(&exam->texts, text))
        return text;
    free(text);
    exam->is_out_of_memory = true;
    return "";
}

const char *exam_text(struct exam *exam, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep(exam, size < 0 ? NULL : text);
}

const char *exam_folder_of(struct exam *exam, const char *path)
{
    AUTO_FREE char *copy = strdup(path);

    return keep(exam, copy ? strdup(dirname(copy)) : NULL);
}

/* Of a character that a terminal shows as it is; 0 for any other. */
static size_t printable_size(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    bool is_control = bytes[0] < 0x20 || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);

    return is_control ? 0 : text_character_size(text, strnlen(text, 4));
}

/* An engine chooses these words, and root may paste them. */
const char *exam_quote(struct exam *exam, const char *word)
{
    if (word[0] && !word[strspn(word, PLAIN_CHARACTERS)])
        return word;

    char *quoted = malloc(strlen(word) * strlen("'$'\\000''") + sizeof("''")), *out = quoted;
    if (!quoted)
        return keep(exam, NULL);
    *out++ = '\'';
    while (*word) {
        size_t size = printable_size(word);

        if (*word == '\'')
            out = stpcpy(out, "'\\''");
        else if (size)
            out = mempcpy(out, word, size);
        else
            out += sprintf(out, "'$'\\%03o''", (unsigned char)*word);
        word += size ?: 1;
    }
    stpcpy(out, "'");
    return keep(exam, quoted);
}
