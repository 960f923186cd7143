#include "cli/complete.h"

#include <signal.h>

#include "base/text.h"
#include "cli/options.h"
#include "cli/remote/client.h"
#include "cli/verbs.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define PATIENCE_S 2
#define ID_CHARACTERS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz._-"

static void offer(const char *word, const char *meaning)
{
    printf("%s\t", word);
    say(stdout, "%s", meaning);
}

static void offer_verbs(const char *typed)
{
    puts("words");
    if (typed[0] == '-') {
        offer("--help", "List the verbs");
        offer("--version", "Print the version");
        return;
    }
    for (const struct verb *const *verb = verbs; *verb; verb++)
        offer((*verb)->name, (*verb)->summary);
}

static void offer_option(const struct option_text *option)
{
    offer(option->name, option->help);
}

static void offer_values(const struct param *param)
{
    puts(param->type == PARAM_TEXT ? "files" : "words");
    for (size_t i = 0; param->choices && param->choices[i]; i++)
        offer(param->choices[i], "");
}

static void give_up(UNUSED int signal)
{
    _exit(EXIT_SUCCESS);
}

/* A daemon that is away or slow must not hold up the prompt, nor put anything odd on it. */
static void offer_sessions(void)
{
    json_auto_t *reply = NULL;
    struct error error;
    json_t *session;
    size_t i;

    offer("latest", "The newest session");
    fflush(stdout);
    signal(SIGALRM, give_up);
    alarm(PATIENCE_S);
    if (client_call("GET", "/sessions", NULL, &reply, &error) < 0)
        return;
    json_array_foreach (json_at(reply, "sessions"), i, session) {
        const char *id = json_string_value(json_at(session, "id")) ?: "";

        if (id[0] && !id[strspn(id, ID_CHARACTERS)])
            offer(id, json_string_value(json_at(session, "name")) ?: "");
    }
}

/* Goes by the usage line, where only the first operand is a SESSION. */
static void offer_operands(const struct verb *verb, int position)
{
    const char *usage = verb->operands ?: "";
    bool is_wanted = verb->max_operands == OPERANDS_ANY || position < verb->max_operands;
    bool is_id = text_equal(usage, "ID...");
    bool is_session = text_equal(usage, "A B") || (position == 0 && strstr(usage, "SESSION"));
    bool is_path = is_session || strstr(usage, "FILE") || strstr(usage, "PATH");

    puts(is_wanted && is_path ? "files" : "words");
    if (is_wanted && (is_id || is_session))
        offer_sessions();
}

static void complete_verb(const struct verb *verb, char **words)
{
    const struct param *awaiting = NULL;
    bool are_options_over = false;
    int i, operands = 0;

    for (i = 1; words[i]; i++) {
        bool is_option = !are_options_over && words[i][0] == '-';

        if (!awaiting && !is_option && verb->takes_command) {
            printf("command %d\n", i + 1);
            return;
        }
        if (!words[i + 1])
            break;
        operands += !awaiting && !is_option;
        are_options_over |= !awaiting && text_equal(words[i], "--");
        awaiting = !awaiting && is_option ? options_awaiting_value(verb, words[i]) : NULL;
    }
    if (awaiting) {
        offer_values(awaiting);
    } else if (!are_options_over && words[i] && words[i][0] == '-') {
        puts("words");
        options_visit(verb, offer_option);
        offer("--help", "Describe this verb");
    } else {
        offer_operands(verb, operands);
    }
}

void complete(char **words)
{
    if (!words[0] || !words[1])
        offer_verbs(words[0] ?: "");
    else if (verbs_find(words[0]))
        complete_verb(verbs_find(words[0]), words);
    else if (text_equal(words[0], "help") && !words[2])
        offer_verbs("");
    else
        puts("words");
}
