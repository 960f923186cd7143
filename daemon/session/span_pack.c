#include "session/span_pack.h"

#include <string.h>
#include <sys/param.h>

#include "session/rows.h"

#define WIDTH_MAX 10          /* bytes, for the 20 digits of a 64-bit number */
#define TEXT_ENOUGH (4 << 10) /* SQL reads all of a pack's text for each of its spans */

#define SELECT_PACKS(direction)                                                              \
    "SELECT count, thread, threads, name, names, start_ns, starts, duration_ns, durations, " \
    "text_end, text_ends, text FROM span_packs ORDER BY rowid " direction
#define BASE_COLUMN(field) (1 + 2 * (field))
#define TEXT_COLUMN BASE_COLUMN(FIELD_COUNT)

bool span_pack_is_full(const struct span_pack *pack)
{
    return pack->count == SPAN_PACK_SPANS || pack->text.count >= TEXT_ENOUGH;
}

bool span_pack_add(struct span_pack *pack, const struct span *span)
{
    if (span->attributes) {
        size_t size = strlen(span->attributes);

        if (!vector_reserve(&pack->text, size + 1))
            return false;
        memcpy(pack->text.items + pack->text.count, span->attributes, size);
        pack->text.count += size;
    }
    pack->fields[FIELD_THREAD][pack->count] = span->thread;
    pack->fields[FIELD_NAME][pack->count] = span->name;
    pack->fields[FIELD_START][pack->count] = span->start_ns;
    pack->fields[FIELD_DURATION][pack->count] = span->duration_ns;
    pack->fields[FIELD_TEXT_END][pack->count++] = (int64_t)pack->text.count;
    return true;
}

static void put_digits(uint8_t *out, size_t width, uint64_t number)
{
    for (; width-- > 0; number /= 100)
        out[width] = (uint8_t)(number % 100 / 10 << 4 | number % 10);
}

static uint64_t get_digits(const uint8_t *in, size_t width)
{
    uint64_t number = 0;

    for (size_t i = 0; i < width; i++)
        number = 100 * number + 10 * (uint64_t)(in[i] >> 4) + (in[i] & 0xf);
    return number;
}

/* Fills in the field's two columns. */
static void encode_field(struct value columns[static 2], uint8_t *digits, const int64_t *numbers,
                         size_t count)
{
    int64_t least = numbers[0], most = numbers[0];
    size_t width = 0;

    for (size_t i = 1; i < count; i++) {
        least = MIN(least, numbers[i]);
        most = MAX(most, numbers[i]);
    }
    for (uint64_t range = (uint64_t)most - (uint64_t)least; range > 0; range /= 100)
        width++;
    for (size_t i = 0; i < count; i++)
        put_digits(digits + i * width, width, (uint64_t)numbers[i] - (uint64_t)least);
    columns[0] = INTEGER(least);
    columns[1] = BLOB(digits, (int)(count * width));
}

int span_pack_insert(struct span_pack *pack, sqlite3 *db)
{
    static const char sql[] = "INSERT OR FAIL INTO span_packs VALUES (?,?,?,?,?,?,?,?,?,?,?,?)";
    uint8_t digits[FIELD_COUNT][SPAN_PACK_SPANS * WIDTH_MAX];
    struct value row[TEXT_COLUMN + 1] = { INTEGER((int64_t)pack->count) };

    if (pack->count == 0)
        return SQLITE_OK;
    for (enum span_field field = 0; field < FIELD_COUNT; field++)
        encode_field(&row[BASE_COLUMN(field)], digits[field], pack->fields[field], pack->count);
    row[TEXT_COLUMN] =
        pack->text.count ? BLOB(pack->text.items, (int)pack->text.count) : TEXT(NULL);

    int status = pack->insert ? SQLITE_OK : sqlite3_prepare_v2(db, sql, -1, &pack->insert, NULL);
    return status == SQLITE_OK ? values_run(pack->insert, row, LENGTH(row)) : status;
}

void span_pack_empty(struct span_pack *pack)
{
    pack->count = pack->text.count = 0;
}

void span_pack_clear(struct span_pack *pack)
{
    pack->count = 0;
    vector_clear(&pack->text);
    sqlite3_finalize(TAKE(pack->insert));
}

static bool decode_field(int64_t *numbers, size_t count, sqlite3_stmt *row, int column)
{
    uint64_t base = (uint64_t)sqlite3_column_int64(row, column);
    const uint8_t *digits = sqlite3_column_blob(row, column + 1);
    size_t size = digits ? (size_t)sqlite3_column_bytes(row, column + 1) : 0, width = size / count;

    if (size != count * width || width > WIDTH_MAX)
        return false;
    for (size_t i = 0; i < count; i++)
        numbers[i] =
            time_clamp((int64_t)(base + (width ? get_digits(digits + i * width, width) : 0)));
    return true;
}

/* All but its text. False if it is damaged. */
static bool decode(struct span_pack *pack, sqlite3_stmt *row, int64_t text_size)
{
    const int64_t *ends = pack->fields[FIELD_TEXT_END];
    int64_t count = sqlite3_column_int64(row, 0);

    if (count < 1 || count > SPAN_PACK_SPANS)
        return false;
    pack->count = (size_t)count;
    for (enum span_field field = 0; field < FIELD_COUNT; field++)
        if (!decode_field(pack->fields[field], pack->count, row, BASE_COLUMN(field)))
            return false;
    for (int64_t i = 0; i < count; i++)
        if (ends[i] < (i ? ends[i - 1] : 0) || ends[i] > text_size)
            return false;
    return true;
}

/* Its attributes are a copy in the pack's own text, which has room for them. */
static struct span span_at(struct span_pack *pack, size_t place, const char *text)
{
    int64_t from = place ? pack->fields[FIELD_TEXT_END][place - 1] : 0;
    size_t size = (size_t)(pack->fields[FIELD_TEXT_END][place] - from);

    if (size)
        *(char *)mempcpy(pack->text.items, text + from, size) = '\0';
    return (struct span){ pack->fields[FIELD_THREAD][place], pack->fields[FIELD_NAME][place],
                          pack->fields[FIELD_START][place],
                          MAX(pack->fields[FIELD_DURATION][place], 0),
                          size ? pack->text.items : NULL };
}

int spans_visit(struct session *session, enum span_order order, span_visitor *visit, void *context,
                struct error *error)
{
    static const char *const queries[] = {
        [CHILDREN_FIRST] = SELECT_PACKS("ASC"),
        [PARENTS_FIRST] = SELECT_PACKS("DESC"),
    };
    CLEANUP(span_pack_clear) struct span_pack pack = { 0 };
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, queries[order], error), outcome = 0;

    while (r >= 0 && !outcome && (r = session_step(session, row, error)) > 0) {
        const char *text = sqlite3_column_blob(row, TEXT_COLUMN);
        int text_size = text ? sqlite3_column_bytes(row, TEXT_COLUMN) : 0;

        if (!decode(&pack, row, text_size))
            return session_damaged(session, "its spans are incomplete", error);
        if (!vector_reserve(&pack.text, (size_t)text_size + 1))
            return error_no_memory(error);
        for (size_t i = 0; i < pack.count && !outcome; i++) {
            struct span span =
                span_at(&pack, order == PARENTS_FIRST ? pack.count - 1 - i : i, text ?: "");

            outcome = visit(context, &span);
        }
    }
    return outcome < 0 ? error_no_memory(error) : MIN(r, 0);
}
