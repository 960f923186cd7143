#include "analysis/reconcile/comparison.h"

#include <ctype.h>
#include <stdarg.h>

#include "base/text.h"

#define OUTSIDE_SHARE_NOTED 0.5
#define STREAM_LAG_SHARE_NOTED 0.1

static bool tokens_differ(const struct comparison *c, double client, double server)
{
    return fabs(client - server) > c->test->token_slack;
}

bool comparison_counts_agree(const struct comparison *c)
{
    const struct figures *client = &c->test->figures;

    return client->requests > 0 && client->requests == c->server.requests &&
           !tokens_differ(c, client->output_tokens, c->server.output_tokens);
}

PRINTF(2) static void note(json_t *notes, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_array_append_new(notes, json_vsprintf(format, arguments));
    va_end(arguments);
}

static const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

/* As vLLM names each of the `n` samples of one call. */
static bool is_extra_sample(const char *id)
{
    return (isdigit((unsigned char)id[0]) && strstr(id, "_c") == strchr(id, '_') &&
            strstr(id, "cmpl-")) ||
           strstr(id, "_parallel_sample_");
}

static void explain_others(const struct comparison *c, json_t *notes)
{
    const struct {
        size_t count;
        const char *text;
    } groups[] = {
        { c->others.before, "arrived before the test: a warm-up, or an earlier run" },
        { c->others.during, "arrived during the test, from another client" },
        { c->others.after, "arrived after the test" },
        { c->others.partial, "crossed an edge of the window" },
        { c->others.unsuccessful, "ended as aborted or failed" },
    };

    for (size_t i = 0; i < LENGTH(groups); i++)
        if (groups[i].count)
            note(notes, "Left out: %zu request%s that %s.", groups[i].count,
                 plural((double)groups[i].count), groups[i].text);
    VECTOR_FOREACH (request, &c->served)
        if (is_extra_sample(request->id)) {
            note(notes, "Some calls asked for several samples (n > 1), and the server counts each "
                        "sample as a request.");
            break;
        }
}

static void explain_requests(const struct comparison *c, json_t *notes)
{
    const struct figures *client = &c->test->figures;
    double missing = client->requests - c->server.requests;

    if (c->test->run_count > 1)
        note(notes, "This is run %zu of the file's %zu; --run chooses another.", c->test->run,
             c->test->run_count);
    if (client->requests == 0)
        note(notes, "No request of this run succeeded, so there is nothing to compare.");
    else if (missing > 0)
        note(notes,
             "The session lacks %.0f of the client's %.0f request%s. The window did not cover the "
             "whole test, another node served some, or the file is from another run.",
             missing, client->requests, plural(client->requests));
    if (client->failed > 0)
        note(notes, "The client counts %.0f request%s as failed or incomplete.", client->failed,
             plural(client->failed));
    if (c->match.is_ambiguous)
        note(notes, "Several parts of the session fit this test equally well; the last is used.");
}

static void explain_tokens(const struct comparison *c, json_t *notes)
{
    const struct figures *client = &c->test->figures;
    double extra_input = c->server.input_tokens - client->input_tokens;

    if (client->requests != c->server.requests || client->requests == 0)
        return;
    if (tokens_differ(c, client->output_tokens, c->server.output_tokens))
        note(notes,
             "Output tokens differ. The file is from another run, or the client got no "
             "usage figures and guessed from the text or from the length that it asked for.");
    if (!tokens_differ(c, client->input_tokens, c->server.input_tokens))
        return;
    if (extra_input > 0 && fmod(extra_input, client->requests) == 0)
        note(notes,
             "The server counts %.0f more input token%s for each request: a chat template or a "
             "start token, which the client leaves out.",
             extra_input / client->requests, plural(extra_input / client->requests));
    else
        note(notes, "Input tokens differ. The client counts its prompts itself, and text does not "
                    "always tokenize back to the same length.");
}

static double part(const json_t *breakdown, const char *name)
{
    const json_t *value = json_object_get(breakdown, name);

    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void explain_client(const struct load_test *test, json_t *notes)
{
    if (test->is_unstreamed)
        note(notes, "The client did not stream: it got each reply whole, so its TTFT and TPOT are "
                    "not compared. The time outside the engine is the gap from end to end.");
    VECTOR_FOREACH (kind, &test->impossible)
        if (kind->requests)
            note(notes,
                 "Left out, as it cannot be true: the client's %s is %s for %zu request%s. The "
                 "first is number %zu in the file.",
                 kind->value, kind->problem, kind->requests, plural((double)kind->requests),
                 kind->first + 1);
        else
            note(notes, "Left out, as it cannot be true: the %s in the client's summary is %s.",
                 kind->value, kind->problem);
    if (test->unread.code)
        note(notes, "Only the client's summary is used: %s.", test->unread.message);
}

static void explain_latency(const json_t *breakdown, json_t *notes)
{
    bool has_ttft = !isnan(part(breakdown, "client_ttft_ms"));
    double outside_share = part(breakdown, "outside_engine_ms") /
                           part(breakdown, has_ttft ? "client_ttft_ms" : "client_e2e_ms");

    if (outside_share < 0 && has_ttft)
        note(notes, "The client's TTFT is below the server's. It timed a first chunk that held no "
                    "token, such as a role alone, or these are not the same requests.");
    if (outside_share < 0 && !has_ttft)
        note(notes, "The client's latency is below the server's, so these are not the same "
                    "requests.");
    if (outside_share > OUTSIDE_SHARE_NOTED)
        note(notes,
             "%.0f %% of the client's %s is spent outside the engine. The limit is the client, "
             "the network, a proxy or the API server, not the model.",
             100 * outside_share, has_ttft ? "TTFT" : "latency");
    if (part(breakdown, "stream_lag_ms") >
        STREAM_LAG_SHARE_NOTED * part(breakdown, "client_e2e_ms"))
        note(notes, "Tokens reach the client more slowly than the engine makes them, which raises "
                    "the client's TPOT. Look at the CPU of the client and of the API server.");
}

json_t *comparison_explain(const struct comparison *c, const json_t *breakdown)
{
    json_t *notes = json_array();

    explain_requests(c, notes);
    explain_others(c, notes);
    explain_tokens(c, notes);
    explain_client(c->test, notes);
    explain_latency(breakdown, notes);
    if (c->test->note)
        note(notes, "%s", c->test->note);
    return notes;
}
