/*
 * The folder of sessions: STATE/sessions/ID.db, with ID.pinned beside those that must not expire,
 * ID.handed beside those of which an engine has a copy, and the answers that cache.h keeps.
 * Any thread may call these. All but store_hold(), _release() and _check_closed() wait for
 * the disk.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "session/retention.h"
#include "session/session.h"

struct store;

/* Locks the state folder, and recovers the sessions that an earlier daemon left open. */
int store_new(struct store **ret, const char *state_dir, struct error *error);
void store_free(struct store *store);
DEFINE_AUTO(store)

const char *store_folder(const struct store *store);

/* Names a new session, and keeps it from deletion until its release. Returns its path or NULL. */
char *store_hold(struct store *store, enum session_opener opener, char id[static SESSION_ID_SIZE]);
void store_release(struct store *store, const char *id);
/* Refuses one that is held. */
int store_check_closed(struct store *store, const char *id, struct error *error);

/* Turns an id, "latest" or a name that only one has into the id of a session that exists. */
int store_resolve(struct store *store, const char *name, char id[static SESSION_ID_SIZE],
                  struct error *error);
int store_open(struct store *store, const char *id, struct session **ret, struct error *error);
/* Returns a descriptor of the file, once that alone is the whole session. */
int store_open_file(struct store *store, const char *id, struct error *error);

/* session_describe(), with the size, the pin, and why it ended early. */
int store_describe(struct store *store, const char *id, json_t **ret, struct error *error);
/* Newest first, and without opening any. A size includes the kept answers. */
int store_files(const struct store *store, session_files *ret, struct error *error);

bool store_is_pinned(const struct store *store, const char *id);
/* Once this has pinned a session, nothing deletes it. */
int store_pin(struct store *store, const char *id, bool is_pinned, struct error *error);
/* Refuses one that is pinned or being recorded. */
int store_delete(struct store *store, const char *id, struct error *error);

/*
 * The only way to change a closed session. `amend` writes to a copy, which then takes the file's
 * place, so a reader or a crash sees all of the change or none. Changes to one session take turns.
 */
typedef int store_amender(void *context, const char *draft, struct error *error);
int store_amend(struct store *store, const char *id, store_amender *amend, void *context,
                struct error *error);

/* An engine has been handed `fd`. If that is still the whole session, ours may now expire. */
void store_note_handover(struct store *store, const char *id, int fd);

/* Finishes files that were left open, and deletes the oldest sessions past the limits. */
struct kept_sessions store_tidy(struct store *store, const struct retention *retention);
/* Refuses the new session `id` if those that are kept leave no room for it. */
int store_check_room(struct store *store, const struct retention *retention, const char *id,
                     struct error *error);

/* Negative if unknown. */
int64_t store_free_bytes(const struct store *store);
