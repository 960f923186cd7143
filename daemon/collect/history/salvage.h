/* Rescues the rows of a damaged history file. */
#pragma once

#include <sqlite3.h>

/* Copies those that can be read into the tables of `disk`. Returns the status of the writing. */
int salvage_history(sqlite3 *db, const char *damaged_path);
