/*
 * A session file from elsewhere, made into the product that the input's last byte picks.
 *
 * An input that starts as a database does is the file itself. Mutating those bytes mostly tests
 * SQLite, so any other input is a series of changes to the values in a sound session: the tag and
 * the first byte pick a column, the second a row, the third a type, and the rest is the value.
 */
#include "base/vector.h"
#include "output/product.h"
#include "tests/fuzz/fuzz.h"

#define MAGIC "SQLite format 3"
#define OUTPUT_MAX (1 << 20) /* a few rows can rightly describe a product with no end */

static VECTOR(char *) updates; /* one for each column */

static int add_update(UNUSED void *context, UNUSED int count, char **values, UNUSED char **names)
{
    return !vector_push(&updates, strdup(values[0]));
}

static sqlite3 *open_sound_session(void)
{
    static sqlite3 *sound;

    if (sound)
        return sound;
    REQUIRE(sqlite3_open_v2(SOURCE_DIR "/tests/sessions/format-3.db", &sound, SQLITE_OPEN_READONLY,
                            NULL) == SQLITE_OK);
    sqlite3_exec(sound,
                 "SELECT printf('UPDATE OR IGNORE %s SET %s = ?1 WHERE %s', t.name, c.name, "
                 "iif(t.wr, '?2 NOT NULL', '?2 = 0 OR rowid = ?2')) FROM pragma_table_list t, "
                 "pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' "
                 "ORDER BY 1",
                 add_update, NULL, NULL);
    REQUIRE(updates.count > 0);
    return sound;
}

static void bind_value(sqlite3_stmt *update, uint8_t type, const uint8_t *bytes, size_t size)
{
    union {
        int64_t integer;
        double real;
    } number = { 0 };

    memcpy(&number, bytes, MIN(size, sizeof(number)));
    if (type == 0)
        sqlite3_bind_int64(update, 1, number.integer);
    else if (type == 1)
        sqlite3_bind_int64(update, 1, number.integer ^ INT64_MAX);
    else if (type == 2)
        sqlite3_bind_int64(update, 1, number.integer ^ INT64_MIN);
    else if (type == 3)
        sqlite3_bind_double(update, 1, number.real);
    else if (type == 4)
        sqlite3_bind_text(update, 1, (const char *)bytes, (int)size, SQLITE_STATIC);
    else if (type == 5)
        sqlite3_bind_blob(update, 1, bytes, (int)size, SQLITE_STATIC);
}

static void change(sqlite3 *db, const struct step *step)
{
    AUTO_STATEMENT update = NULL;

    if (step->size < 3)
        return;

    const char *sql = updates.items[(step->tag | step->bytes[0] << 8) % updates.count];
    REQUIRE(sqlite3_prepare_v2(db, sql, -1, &update, NULL) == SQLITE_OK);
    sqlite3_bind_int(update, 2, step->bytes[1] % 4);
    bind_value(update, step->bytes[2] % 7, step->bytes + 3, step->size - 3);
    sqlite3_step(update);
}

static void write_file(const char *path, const void *bytes, size_t size)
{
    AUTO_FCLOSE FILE *file = fopen(path, "we");

    REQUIRE(file && fwrite(bytes, 1, size, file) == size);
}

static void write_changed_session(const char *path, struct steps steps)
{
    sqlite3_int64 size;
    unsigned char *bytes = sqlite3_serialize(open_sound_session(), "main", &size, 0);
    sqlite3 *db;

    write_file(path, bytes, size);
    sqlite3_free(bytes);
    REQUIRE(sqlite3_open(path, &db) == SQLITE_OK);
    sqlite3_exec(db, "PRAGMA journal_mode = OFF; BEGIN", NULL, NULL, NULL);
    for (struct step step; steps_next(&steps, &step);)
        change(db, &step);
    sqlite3_exec(db, "COMMIT", NULL, NULL, NULL);
    sqlite3_close(db);
}

static const struct product *pick_product(uint8_t number)
{
    const struct product *product = products;

    while (number--)
        product = product[1].name ? product + 1 : products;
    return product;
}

static void make_product(struct session *session, const struct product *product)
{
    static char buffer[OUTPUT_MAX];
    AUTO_FCLOSE FILE *out = fmemopen(buffer, sizeof(buffer), "w");
    json_auto_t *params = json_object();
    struct error error = { 0 };

    require_explained(product->write(session, params, out, &error), &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *path = scratch_path("session.db");
    AUTO(session) session = NULL;
    struct error error = { 0 };

    if (size >= sizeof(MAGIC) && memcmp(data, MAGIC, sizeof(MAGIC)) == 0)
        write_file(path, data, size);
    else
        write_changed_session(path, (struct steps){ data, data + size });

    int r = session_open(&session, path, &error);
    require_explained(r, &error);
    if (r >= 0)
        make_product(session, pick_product(size ? data[size - 1] : 0));
    return 0;
}
