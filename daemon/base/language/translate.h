/*
 * English into Chinese, just before it is shown. Texts come from SQL, from agents, from other
 * daemons and from sessions that were stored long ago, so they are recognised when they are
 * finished, not looked up when they are made. The page's language.js does the same.
 */
#pragma once

/* From malloc(), or NULL. A sentence that the catalogue lacks stays as it is. */
char *translate_text(const char *text);

/* The same for what is not divided into sentences, so that a full stop in a name is left alone. */
char *translate_phrase(const char *phrase);
