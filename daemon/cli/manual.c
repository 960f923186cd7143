#include "cli/manual.h"

#include "cli/options.h"
#include "cli/verbs.h"

/* As text, whatever it means to roff. */
static void print_text(const char *text)
{
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else
            putchar(*text == '\n' ? ' ' : *text);
    }
}

static void print_option(const struct option_text *option)
{
    fputs(".TP\n\\fB", stdout);
    if (option->letter)
        printf("\\-%s, ", option->letter);
    print_text(option->name);
    printf("\\fI%s\\fR\n", option->placeholder);
    print_text(option->help);
    putchar('\n');
}

static void print_verb(const struct verb *verb)
{
    printf(".SS\nnpuprof %s%s", verb->name, verb->operands ? " " : "");
    print_text(verb->operands ?: "");
    putchar('\n');
    print_text(verb->summary);
    puts(".");
    if (verb->details) {
        print_text(verb->details);
        putchar('\n');
    }
    options_visit(verb, print_option);
}

void manual_print_verbs(void)
{
    for (const struct verb *const *verb = verbs; *verb; verb++)
        print_verb(*verb);
}
