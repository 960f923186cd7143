/* npuprof VERB: finds the verb, runs it, and turns what came of it into an exit status. */
#include <signal.h>
#include <sqlite3.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/complete.h"
#include "cli/manual.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/spelling.h"
#include "cli/verbs.h"
#include "cli/views/language.h"
#include "cli/views/terminal.h"

static void print_overview(FILE *out)
{
    say(out, "Usage: npuprof VERB [OPTION...]");
    fputc('\n', out);
    say(out, "Profiles LLM serving on Ascend NPU nodes.");
    fputc('\n', out);
    for (size_t i = 0; verbs[i]; i++)
        fprintf(out, "  %-10s %s\n", verbs[i]->name, PHRASE(verbs[i]->summary));
    fputc('\n', out);
    say(out, "'npuprof VERB --help' describes a verb. 'npuprof --version' prints the version.");
    say(out, "A SESSION is an id, a name, 'latest', or the path of a session file, which needs no "
             "daemon.");
    say(out, "NPUPROF_URL names the daemon (" CLIENT_DEFAULT_URL "), NPUPROF_TOKEN its token.");
    say(out, "--lang zh or --lang en chooses the language; by default the locale does.");
    say(out, "Exit status: 0 done, 1 failed, 2 wrong usage, 3 inconclusive.");
}

static int report(const struct verb *verb, const struct invocation *call, const struct error *error)
{
    bool is_usage = text_equal(error->code, "usage") ||
                    text_equal(error->code, "invalid_parameter") ||
                    text_equal(error->code, "unknown_parameter");

    terminal_error(error);
    if (is_usage)
        say(stderr, "Try 'npuprof %s --help'.", verb->name);
    if (call->wants_json) {
        json_auto_t *reply = json_pack("{s:o}", "error", json_of_error(error));
        terminal_json(reply);
    }
    return is_usage ? EXIT_USAGE : EXIT_FAILURE;
}

static int run_verb(const struct verb *verb, char **arguments)
{
    json_auto_t *options = json_object();
    struct invocation call = { .options = options };
    struct error error;
    int r = options_parse(verb, arguments, &call, &error);

    if (r >= 0 && call.wants_help)
        options_print_help(verb);
    else if (r >= 0)
        r = verb->run(&call, &error);
    return r < 0 ? report(verb, &call, &error) : r;
}

/* For the completion scripts and the build, and no part of the interface. */
static bool run_internal(char **arguments)
{
    if (!text_after(arguments[0], "__"))
        return false;
    language_choose("en"); /* whatever the locale of the build */
    if (text_equal(arguments[0], "__complete"))
        complete(arguments + 1);
    else if (text_equal(arguments[0], "__manual"))
        manual_print_verbs();
    else
        return false;
    return true;
}

static int no_such_verb(const char *word)
{
    struct spelling spelling = { word };

    for (size_t i = 0; verbs[i]; i++)
        spelling_consider(&spelling, verbs[i]->name);
    if (text_equal(word, "ls") || text_equal(word, "list"))
        spelling.meant = verb_sessions.name;

    if (word[0] == '-')
        say(stderr, "npuprof: a verb comes before %s; 'npuprof --help' lists them", word);
    else if (spelling.meant)
        say(stderr, "npuprof: unknown verb '%s'; did you mean '%s'?", word, spelling.meant);
    else
        say(stderr, "npuprof: unknown verb '%s'; 'npuprof --help' lists them", word);
    return EXIT_USAGE;
}

/* --lang may also come before the verb. Returns the arguments that follow it. */
static char **take_language(char **arguments)
{
    const char *attached = arguments[0] ? text_after(arguments[0], "--lang=") : NULL;

    if (attached && language_choose(attached))
        return arguments + 1;
    if (arguments[0] && text_equal(arguments[0], "--lang") && arguments[1] &&
        language_choose(arguments[1]))
        return arguments + 2;
    return arguments;
}

static int dispatch(char **arguments)
{
    if (!arguments[0]) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (run_internal(arguments))
        return EXIT_SUCCESS;
    if (text_equal(arguments[0], "--version") || text_equal(arguments[0], "version")) {
        puts("npuprof " NPUPROF_VERSION);
        return EXIT_SUCCESS;
    }

    bool wants_help = options_is_help(arguments[0]) || text_equal(arguments[0], "help");
    if (wants_help)
        arguments = take_language(arguments + 1);
    if (wants_help && !arguments[0]) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }

    const struct verb *verb = verbs_find(arguments[0]);
    if (!verb)
        return no_such_verb(arguments[0]);
    if (!wants_help)
        return run_verb(verb, arguments + 1);
    options_print_help(verb);
    return EXIT_SUCCESS;
}

static void do_nothing(UNUSED int signal)
{
}

int main(int argc, char **argv)
{
    /* A file-size limit is a write error like any other. A handler is not inherited by `run`'s. */
    signal(SIGXFSZ, do_nothing);
    language_choose_by_environment();
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, false); /* counting takes a lock for each allocation */

    int status = dispatch(take_language(argv + (argc > 0)));
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say(stderr, "npuprof: cannot write the output: %m");
        return status ?: EXIT_FAILURE;
    }
    return status;
}
