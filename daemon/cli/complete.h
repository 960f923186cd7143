/* What the shells' completion scripts ask, answered from the verbs' own tables. */
#pragma once

/*
 * `words` follow "npuprof", and the last is being typed. The first line printed is "words", "files"
 * if paths fit too, or "command N" if word N, counted from 1, begins another program's command
 * line. Each further line is a candidate, a tab and what it means. The shell picks those that
 * match.
 */
void complete(char **words);
