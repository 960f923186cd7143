#include "cli/views/terminal.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/views/language.h"

#define LINE_WIDTH 100

static bool is_progress_shown;

/* Steps over one character. An ill-formed byte reads as '?'. */
static int32_t next_point(const char **text)
{
    int32_t point;
    ssize_t size = utf8proc_iterate((const uint8_t *)*text, -1, &point);

    *text += size > 0 ? size : 1;
    return size > 0 ? point : '?';
}

static bool is_control(int32_t point)
{
    bool reorders_text =
        (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);

    return point < 0x20 || (point >= 0x7f && point < 0xa0) || reorders_text;
}

static void write_escaped(FILE *out, const char *text, bool keeps_newlines)
{
    while (*text) {
        const char *start = text;
        int32_t point = next_point(&text);

        if (point == '\n' || point == '\t')
            fputs(point == '\t' ? "\\t" : keeps_newlines ? "\n" : "\\n", out);
        else if (is_control(point))
            fprintf(out, "\\u%04x", point);
        else if (point < 0x80)
            fputc((int)point, out);
        else
            fwrite(start, 1, text - start, out);
    }
}

char *terminal_escape(const char *text)
{
    char *escaped = NULL;
    size_t size;
    FILE *out = open_memstream(&escaped, &size);

    if (!out)
        return NULL;
    write_escaped(out, text, false);
    fclose(out);
    return escaped;
}

size_t terminal_width(const char *text)
{
    size_t width = 0;

    while (*text)
        width += utf8proc_charwidth(next_point(&text));
    return width;
}

size_t terminal_fit(const char *text, size_t columns)
{
    const char *end = text;
    size_t width = 0;

    for (const char *next = text;
         *next && (width += utf8proc_charwidth(next_point(&next))) <= columns;)
        end = next;
    return end - text;
}

static size_t line_width(int fd)
{
    struct winsize size;

    if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_col == 0 || size.ws_col > LINE_WIDTH)
        return LINE_WIDTH;
    return size.ws_col;
}

static bool has_words(const char *format)
{
    for (const char *at = format; *at; at++)
        if (*at == '%')
            at += 1 + strcspn(at + 1, "%cdfgimsux");
        else if (isalpha((unsigned char)*at))
            return true;
    return false;
}

/* In the user's language. */
static char *format_text(const char *format, va_list arguments)
{
    char *text;

    if (vasprintf(&text, format, arguments) < 0)
        return NULL;
    if (!has_words(format))
        return text;

    AUTO_FREE char *english = text;
    bool has_sentences = strstr(format, ". ") || format[strlen(format) - 1] == '.';
    return (has_sentences ? language_text : language_phrase)(english);
}

void say(FILE *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *line = format_text(format, arguments);
    va_end(arguments);

    terminal_progress_end();
    if (out != stdout)
        fflush(stdout); /* keeps the order where both go to one file */
    write_escaped(out, line ?: format, false);
    fputc('\n', out);
}

/* A line may end between two Chinese characters, unless that would strand a punctuation mark. */
static bool may_break_between(int32_t before, int32_t after)
{
    utf8proc_category_t category = utf8proc_category(after);

    return utf8proc_charwidth(before) == 2 && utf8proc_category(before) != UTF8PROC_CATEGORY_PS &&
           category != UTF8PROC_CATEGORY_PO && category != UTF8PROC_CATEGORY_PE;
}

/* Steps over what must stay on one line, and gives its width. */
static size_t next_word(const char **text)
{
    size_t width = 0;

    for (int32_t last = 0; **text && **text != ' ';) {
        const char *next = *text;
        int32_t point = next_point(&next);

        if (may_break_between(last, point))
            break;
        width += utf8proc_charwidth(last = point);
        *text = next;
    }
    return width;
}

void terminal_wrap_untranslated(const char *text, int indent)
{
    AUTO_FREE char *escaped = terminal_escape(text);
    size_t limit = line_width(STDOUT_FILENO), column = indent;

    for (const char *rest = escaped ?: ""; *rest;) {
        bool is_first = rest == escaped, has_space = *rest == ' ';
        const char *word = rest += has_space;
        size_t width = next_word(&rest);

        if (!is_first && column + has_space + width > limit)
            column = printf("\n%*s", indent, "") - 1;
        else if (has_space)
            column += printf(" ");
        fwrite(word, 1, rest - word, stdout);
        column += width;
    }
    putchar('\n');
}

void terminal_wrap(const char *text, int indent)
{
    AUTO_FREE char *translated = language_text(text);

    terminal_wrap_untranslated(translated ?: text, indent);
}

int terminal_label(const char *label, int width)
{
    char english[PHRASE_SIZE];
    size_t size = strlen(label);

    while (size > 0 && label[size - 1] == ' ')
        size--;

    const char *words = PHRASE(text_copy_to(english, sizeof(english), label, size));
    int used = (int)terminal_width(words), padding = MAX(width - used, 0);
    printf("%s%*s", words, padding, "");
    return used + padding;
}

void terminal_list(const char *lead, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        terminal_wrap(json_string_value(json_array_get(texts, i)) ?: "",
                      terminal_label(lead, (int)strlen(lead)));
}

void terminal_error(const struct error *error)
{
    AUTO_FREE char *message = language_text(error->message);

    say(stderr, "%s: %s", "npuprof", message ?: error->message);
}

void terminal_warnings(const json_t *warnings)
{
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        AUTO_FREE char *text = language_text(json_string_value(json_array_get(warnings, i)) ?: "");

        say(stderr, "%s: %s", PHRASE("warning"), text ?: "");
    }
}

/* jansson leaves DEL and the controls beyond ASCII as they are. Escaped, they are the same JSON. */
void terminal_json(const json_t *value)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *memory = open_memstream(&text, &size);
    bool is_whole = memory && json_print(value, memory) == 0;

    fclosep(&memory);
    terminal_progress_end();
    write_escaped(stdout, is_whole && text ? text : "null\n", true);
}

void terminal_json_compact(const json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_PRECISION | JSON_ENCODE_ANY);

    terminal_progress_end();
    write_escaped(stdout, text ?: "null", true);
}

void terminal_progress(const char *format, ...)
{
    va_list arguments;

    if (!isatty(STDERR_FILENO))
        return;
    va_start(arguments, format);
    AUTO_FREE char *line = format_text(format, arguments);
    va_end(arguments);

    AUTO_FREE char *escaped = terminal_escape(line ?: "");
    if (!escaped)
        return;

    /* A line that wraps could not be taken back. */
    fflush(stdout);
    fprintf(stderr, "\r%.*s\033[K", (int)terminal_fit(escaped, line_width(STDERR_FILENO) - 1),
            escaped);
    is_progress_shown = true;
}

void terminal_progress_end(void)
{
    if (is_progress_shown)
        fputs("\r\033[K", stderr);
    is_progress_shown = false;
}
