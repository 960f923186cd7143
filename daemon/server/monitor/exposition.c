#include "server/monitor/exposition.h"

#include <math.h>

#include "base/text.h"

void exposition_family(struct exposition *out, const char *name, const char *help)
{
    out->name = name;
    out->type = text_equal(strrchr(name, '_') ?: "", "_total") ? "counter" : "gauge";
    out->help = help;
}

void exposition_histogram_family(struct exposition *out, const char *name, const char *help)
{
    exposition_family(out, name, help);
    out->type = "histogram";
}

static void write_comment(struct exposition *out, const char *kind, const char *text)
{
    const char *const words[] = { "# ", kind, " ", out->name, " ", text, "\n" };

    for (size_t i = 0; i < LENGTH(words); i++)
        stream_put(out->stream, words[i]);
}

/* Not JSON's rules: the format knows these three escapes, and refuses any other. */
static void write_escaped(struct stream *stream, const char *text)
{
    for (;; text++) {
        size_t plain = strcspn(text, "\\\"\n");

        stream_write(stream, text, plain);
        text += plain;
        if (!*text)
            return;
        stream_write(stream, (char[]){ '\\', *text == '\n' ? 'n' : *text }, 2);
    }
}

/* Tells whether the braces are open. */
static bool write_labels(struct stream *stream, const struct label *label, bool is_open)
{
    for (; label && label->name; label++) {
        if (!label->value || !label->value[0])
            continue;
        stream_put(stream, is_open ? "," : "{");
        stream_put(stream, label->name);
        stream_put(stream, "=\"");
        write_escaped(stream, label->value);
        stream_put(stream, "\"");
        is_open = true;
    }
    return is_open;
}

void exposition_part(struct exposition *out, const char *suffix, const struct label *labels,
                     double value)
{
    if (!isfinite(value))
        return;
    if (out->help) {
        write_comment(out, "HELP", TAKE(out->help));
        write_comment(out, "TYPE", out->type);
    }
    stream_put(out->stream, out->name);
    stream_put(out->stream, suffix);

    bool is_open = write_labels(out->stream, out->common, false);
    stream_put(out->stream, write_labels(out->stream, labels, is_open) ? "} " : " ");
    stream_real(out->stream, value);
    stream_put(out->stream, "\n");
}

void exposition_sample(struct exposition *out, const struct label *labels, double value)
{
    exposition_part(out, "", labels, value);
}

void exposition_single(struct exposition *out, const char *name, const char *help, double value)
{
    exposition_family(out, name, help);
    exposition_sample(out, NULL, value);
}
