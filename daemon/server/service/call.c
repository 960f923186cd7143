#include "server/service/call.h"

#include <ctype.h>
#include <microhttpd.h>

#include "base/json.h"
#include "base/text.h"

#define NAME_SHOWN_MAX 40
#define IGNORED_SIZE 400

bool call_init(struct call *call,
               void (*answer)(struct call *call, unsigned http_status, json_t *body))
{
    *call = (struct call){ json_object(), json_array(), .session_fd = -1, .answer = answer };
    return call->params && call->warnings;
}

void call_clear(struct call *call)
{
    json_decref(TAKE(call->params));
    json_decref(TAKE(call->warnings));
    closep(&call->session_fd);
}

/* The name alone: a load tester posts a whole completion request, prompt and all. */
static int ignore(const char *name, char ignored[static IGNORED_SIZE])
{
    if (strlen(ignored) + NAME_SHOWN_MAX + sizeof(", ''") < IGNORED_SIZE)
        text_append(ignored, IGNORED_SIZE, ", ", "'%.*s'", NAME_SHOWN_MAX, name);
    return 0;
}

static void warn_of_ignored(struct call *call, const char *ignored)
{
    if (ignored[0])
        json_array_append_new(call->warnings,
                              json_sprintf("unknown fields in the body were ignored: %s", ignored));
}

int call_read_json(struct call *call, struct param_tables tables, const char *text, size_t size,
                   struct error *error)
{
    char ignored[IGNORED_SIZE] = "";
    json_error_t problem;
    json_auto_t *body = json_loadb(text, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &problem);
    const char *name;
    json_t *value;

    if (!body) {
        const char *quotation = strstr(problem.text, " near "); /* which could be of a prompt */

        return error_set(error, -EINVAL, "malformed_json",
                         "the body is not valid JSON: %.*s at line %d, column %d",
                         quotation ? (int)(quotation - problem.text) : JSON_ERROR_TEXT_LENGTH,
                         problem.text, problem.line, problem.column);
    }
    if (!json_is_object(body))
        return error_set(error, -EINVAL, "malformed_json",
                         "the body must be a JSON object, such as {\"name\": \"baseline\"}");
    json_object_foreach (body, name, value) {
        const struct param *table = params_table_with(tables, name, error);
        int r = table ? params_set(call->params, table, name, value, error) : ignore(name, ignored);

        if (r < 0)
            return r;
    }
    warn_of_ignored(call, ignored);
    return 0;
}

/* In place. False if it holds a NUL. */
static bool decode_form_text(char *text)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';

    size_t size = MHD_http_unescape(text);
    return strlen(text) == size;
}

static int read_form(struct call *call, struct param_tables tables, char *text, struct error *error)
{
    char ignored[IGNORED_SIZE] = "";

    for (char *rest, *value = strtok_r(text, "&", &rest); value;
         value = strtok_r(NULL, "&", &rest)) {
        char *name = strsep(&value, "=");

        if (!value || !decode_form_text(name) || !decode_form_text(value))
            return error_set(
                error, -EINVAL, "malformed_body",
                "the body is neither a JSON object nor a form such as name=baseline&duration=30s");

        const struct param *table = params_table_with(tables, name, error);
        int r = table ? params_set_text(call->params, table, name, value, error)
                      : ignore(name, ignored);
        if (r < 0)
            return r;
    }
    warn_of_ignored(call, ignored);
    return 0;
}

int call_read_body(struct call *call, struct param_tables tables, char *text, size_t size,
                   struct error *error)
{
    char *end = text + size;

    text = text_skip_byte_order_mark(text);
    text += strspn(text, " \t\r\n");
    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    if (text == end || text_equal(text, "null"))
        return 0;
    if (strchr("{[\"", text[0]) || memchr(text, '\0', end - text))
        return call_read_json(call, tables, text, end - text, error);
    return read_form(call, tables, text, error);
}

static unsigned http_status(int r)
{
    static const struct {
        int cause;
        unsigned status;
    } statuses[] = {
        { EINVAL, 400 },     { ENOKEY, 401 }, { EPERM, 403 },    { ENOENT, 404 },
        { EOPNOTSUPP, 405 }, { EBUSY, 409 },  { EMSGSIZE, 413 }, { EMEDIUMTYPE, 415 },
        { EBADMSG, 422 },    { EAGAIN, 503 }, { ENOSPC, 507 },
    };

    for (size_t i = 0; i < LENGTH(statuses); i++)
        if (statuses[i].cause == -r)
            return statuses[i].status;
    return 500;
}

void call_finish(struct call *call, int r, json_t *body, const struct error *error)
{
    if (r < 0) {
        json_decref(body);
        call->answer(call, http_status(r), json_pack("{s:o}", "error", json_of_error(error)));
        return;
    }
    if (json_array_size(call->warnings)) {
        json_array_extend(call->warnings, json_object_get(body, "warnings"));
        json_object_set(body, "warnings", call->warnings);
    }
    call->answer(call, 200, body);
}
