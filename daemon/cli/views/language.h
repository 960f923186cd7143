/* The language in which the command speaks to people. JSON and CSV are never translated. */
#pragma once

#include <stdbool.h>

#define PHRASE_SIZE 512

/* What --lang takes. It ends with NULL. */
extern const char *const language_names[];

/* False if there is no such language. */
bool language_choose(const char *name);

/* By LC_ALL, LC_MESSAGES, LANG and LANGUAGE, as gettext would. No locale need be installed. */
void language_choose_by_environment(void);

/* Whole sentences, or one phrase, in that language. From malloc(), or NULL. */
char *language_text(const char *english);
char *language_phrase(const char *english);

/* A short phrase. It lasts to the end of the enclosing block. */
#define PHRASE(english) language_phrase_in(english, (char[PHRASE_SIZE]){ 0 })
const char *language_phrase_in(const char *english, char buffer[static PHRASE_SIZE]);
