/*
 * The folder of sessions: STATE/sessions/ID.db, with ID.pinned beside those that must not expire,
 * and ID.handed beside those of which an engine has a copy.
 * Any thread may call these. All but shelf_hold(), _release() and _is_held() wait for the disk.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "session/retention.h"
#include "session/session.h"

struct shelf;

/* Locks the state folder, and recovers the sessions that an earlier daemon left open. */
int shelf_new(struct shelf **ret, const char *state_dir, struct error *error);
void shelf_free(struct shelf *shelf);
DEFINE_AUTO(shelf)

const char *shelf_folder(const struct shelf *shelf);

/* Names a new session, and keeps it from deletion until its release. Returns its path or NULL. */
char *shelf_hold(struct shelf *shelf, enum session_opener opener, char id[static SESSION_ID_SIZE]);
void shelf_release(struct shelf *shelf, const char *id);
bool shelf_is_held(struct shelf *shelf, const char *id);

/* Turns an id, "latest" or a name that only one has into the id of a session that exists. */
int shelf_resolve(struct shelf *shelf, const char *name, char id[static SESSION_ID_SIZE],
                  struct error *error);
int shelf_open(struct shelf *shelf, const char *id, struct session **ret, struct error *error);
/* Returns a descriptor of the file, once that alone is the whole session. */
int shelf_open_file(struct shelf *shelf, const char *id, struct error *error);

/* session_describe(), with the size and the pin. */
int shelf_describe(struct shelf *shelf, const char *id, json_t **ret, struct error *error);
/* Newest first. A file that cannot be read is listed with its error. */
int shelf_list(struct shelf *shelf, json_t **ret, struct error *error);
/* Newest first, and without opening any. */
int shelf_files(struct shelf *shelf, session_files *ret, struct error *error);

int shelf_pin(struct shelf *shelf, const char *id, bool is_pinned, struct error *error);
/* Refuses one that is pinned or being recorded. */
int shelf_delete(struct shelf *shelf, const char *id, struct error *error);
/* Makes `draft`, a file in the folder, the session. -ENOENT if that has been deleted. */
int shelf_replace(struct shelf *shelf, const char *id, const char *draft, struct error *error);

/* An engine has been handed `fd`. If that is still the whole session, ours may now expire. */
void shelf_note_handover(struct shelf *shelf, const char *id, int fd);

/* Finishes files that were left open, and deletes the oldest sessions past the limits. */
struct kept_sessions shelf_tidy(struct shelf *shelf, const struct retention *retention);
/* Refuses the new session `id` if those that are kept leave no room for it. */
int shelf_check_room(struct shelf *shelf, const struct retention *retention, const char *id,
                     struct error *error);

/* Negative if unknown. */
int64_t shelf_free_bytes(const struct shelf *shelf);
