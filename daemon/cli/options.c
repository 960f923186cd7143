/*
 * A verb's parameter tables as a command line. getopt_long() cannot read this one: a flag may be
 * followed by its value, as acsprof's users write it, and an SQL query may begin with "-- ".
 */
#include "cli/options.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"
#include "cli/spelling.h"
#include "cli/views/language.h"
#include "cli/views/terminal.h"

#define NAME_SIZE 64
#define HELP_INDENT 30

static const struct param common_options[] = {
    { "json", PARAM_BOOLEAN, .help = "Print the result as JSON" },
    { "lang", PARAM_CHOICE, .choices = language_names, .help = "The language of the text" },
    { 0 },
};

/* Other names for options, in whichever verb has the option. One letter takes one dash. */
static const struct {
    const char *name, *option;
} aliases[] = {
    { "n", "name" },           { "d", "duration" },         { "i", "input_path" },
    { "input", "input_path" }, { "o", "output_path" },      { "output", "output_path" },
    { "f", "force" },          { "f", "force_reparse" },    { "force", "force_reparse" },
    { "label", "labels" },     { "instance", "instances" }, { "instances", "instance" },
    { "rank", "ranks" },
};

/* The verb's tables, which may be NULL, and at VERB_TABLES_MAX the common one. */
static const struct param *table_at(const struct verb *verb, size_t index)
{
    return index < VERB_TABLES_MAX ? verb->options[index] : common_options;
}

/* NULL if no table has it. */
static const struct param *table_with(const struct verb *verb, const char *name)
{
    for (size_t i = 0; i < VERB_TABLES_MAX; i++)
        if (params_find(verb->options[i], name))
            return verb->options[i];
    return params_find(common_options, name) ? common_options : NULL;
}

static void replace(char *text, char from, char to)
{
    while ((text = strchr(text, from)))
        *text = to;
}

/* Splits --some-name=VALUE and -xVALUE. Returns the value, or NULL if none is attached. */
static const char *split_option(const struct verb *verb, const char *argument,
                                char name[static NAME_SIZE])
{
    bool is_long = argument[1] == '-';
    const char *start = argument + 1 + is_long;
    const char *rest = start + (is_long ? strcspn(start, "=") : 1);

    snprintf(name, NAME_SIZE, "%.*s", (int)(rest - start), start);
    replace(name, '-', '_');
    for (size_t i = 0; i < LENGTH(aliases) && !table_with(verb, name); i++)
        if (text_equal(aliases[i].name, name) && table_with(verb, aliases[i].option))
            snprintf(name, NAME_SIZE, "%s", aliases[i].option);
    return *rest ? rest + (*rest == '=') : NULL;
}

static bool is_truth_value(const char *word)
{
    return word && (strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0);
}

static int no_such_option(const struct verb *verb, const char *argument, const char *name,
                          struct error *error)
{
    struct spelling spelling = { name };
    char hint[NAME_SIZE + 32] = "";

    for (size_t i = 0; i <= VERB_TABLES_MAX; i++)
        for (const struct param *param = table_at(verb, i); param && param->name; param++)
            spelling_consider(&spelling, param->name);
    if (spelling.meant)
        snprintf(hint, sizeof(hint), "; did you mean --%s?", spelling.meant);
    replace(hint, '_', '-');
    return error_usage(error, "%s has no option %.*s%s", verb->name, (int)strcspn(argument, "="),
                       argument, hint);
}

/* Returns how many arguments it took. */
static int parse_option(const struct verb *verb, char **arguments, json_t *options,
                        struct error *error)
{
    char name[NAME_SIZE];
    const char *value = split_option(verb, arguments[0], name);
    const struct param *table = table_with(verb, name);
    int taken = 1;

    if (!table)
        return no_such_option(verb, arguments[0], name, error);

    bool is_flag = params_find(table, name)->type == PARAM_BOOLEAN;
    if (!value && is_flag && (verb->takes_command || !is_truth_value(arguments[1])))
        value = "true";
    if (!value)
        value = arguments[taken++];
    if (!value)
        return error_usage(error, "%s needs a value", arguments[0]);

    int r = params_set_text(options, table, name, value, error);
    return r < 0 ? r : taken;
}

/* A query that opens with a "-- comment" is not one. */
static bool is_option(const char *argument)
{
    return argument[0] == '-' && argument[1] && !text_after(argument, "-- ");
}

bool options_is_help(const char *argument)
{
    return text_equal(argument, "--help") || text_equal(argument, "-h");
}

static int check_operands(const struct verb *verb, const struct invocation *call,
                          struct error *error)
{
    if (call->operand_count < verb->min_operands)
        return error_usage(error, "%s needs %s", verb->name, verb->operands);
    if (verb->max_operands != OPERANDS_ANY && call->operand_count > verb->max_operands)
        return error_usage(error, "%s does not expect '%.64s'", verb->name,
                           call->operands[verb->max_operands]);
    return 0;
}

int options_parse(const struct verb *verb, char **arguments, struct invocation *call,
                  struct error *error)
{
    bool are_options_over = false;

    call->operands = arguments;
    for (int taken; *arguments; arguments += taken) {
        taken = 1;
        if (are_options_over || !is_option(*arguments)) {
            call->operands[call->operand_count++] = *arguments;
            are_options_over |= verb->takes_command;
        } else if (text_equal(*arguments, "--")) {
            are_options_over = true;
        } else if (options_is_help(*arguments)) {
            call->wants_help = true;
        } else {
            taken = parse_option(verb, arguments, call->options, error);
        }
        if (taken < 0)
            return call->wants_help ? 0 : taken;
        call->wants_json = params_flag(call->options, "json", false);
        language_choose(params_text(call->options, "lang", ""));
    }
    call->operands[call->operand_count] = NULL;
    return call->wants_help ? 0 : check_operands(verb, call, error);
}

json_t *options_of(const struct invocation *call, const struct param *table)
{
    return params_select(call->options, table);
}

const struct param *options_awaiting_value(const struct verb *verb, const char *argument)
{
    char name[NAME_SIZE];

    if (!is_option(argument) || split_option(verb, argument, name))
        return NULL;

    const struct param *param = params_find(table_with(verb, name), name);
    return param && param->type != PARAM_BOOLEAN ? param : NULL;
}

static void describe_option(const struct param *param, const char *words,
                            struct option_text *option)
{
    static const char *const placeholders[] = {
        [PARAM_TEXT] = " TEXT", [PARAM_CHOICE] = " WORD", [PARAM_BOOLEAN] = "",
        [PARAM_INTEGER] = " N", [PARAM_NUMBER] = " N",    [PARAM_DURATION] = " TIME",
        [PARAM_SIZE] = " SIZE", [PARAM_LIST] = " A,B",    [PARAM_PAIRS] = " KEY=VALUE",
    };
    char *help = option->help;
    size_t size = sizeof(option->help), used = snprintf(help, size, "%s", words ?: "");

    snprintf(option->name, sizeof(option->name), "--%s", param->name);
    replace(option->name, '_', '-');
    option->placeholder = placeholders[param->type];
    for (size_t i = 0; i < LENGTH(aliases); i++)
        if (text_equal(aliases[i].option, param->name) && !aliases[i].name[1])
            option->letter = aliases[i].name;

    help[0] = (char)toupper((unsigned char)help[0]);
    for (size_t i = 0; param->choices && param->choices[i] && used < size; i++)
        used += snprintf(help + used, size - used, "%s%s%s", i ? ", " : " (", param->choices[i],
                         param->choices[i + 1] ? "" : ")");
}

void options_visit(const struct verb *verb, void (*visit)(const struct option_text *option))
{
    for (size_t i = 0; i <= VERB_TABLES_MAX; i++) {
        const struct param *table = table_at(verb, i);

        for (const struct param *param = table; param && param->name; param++) {
            struct option_text option = { 0 };

            if (table_with(verb, param->name) != table)
                continue;

            AUTO_FREE char *words = language_text(param->help ?: "");
            describe_option(param, words, &option);
            visit(&option);
        }
    }
}

static void print_option(const struct option_text *option)
{
    int width = option->letter ? printf("  -%s, ", option->letter) : printf("  ");

    width += printf("%s%s", option->name, option->placeholder);
    if (width >= HELP_INDENT - 1) {
        putchar('\n');
        width = 0;
    }
    printf("%*s", HELP_INDENT - width, "");
    terminal_wrap_untranslated(option->help, HELP_INDENT);
}

void options_print_help(const struct verb *verb)
{
    AUTO_FREE char *summary = text_format("%s.", verb->summary);

    say(stdout, "Usage: npuprof %s [OPTION...]%s%s", verb->name, verb->operands ? " " : "",
        verb->operands ?: "");
    putchar('\n');
    terminal_wrap(summary ?: "", 0);
    if (verb->details)
        terminal_wrap(verb->details, 0);
    putchar('\n');
    options_visit(verb, print_option);
}
