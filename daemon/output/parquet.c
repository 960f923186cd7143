/*
 * The oldest and most widely read part of the format (parquet.thrift in apache/parquet-format,
 * whose field ids these are). In each row group a column is one gzipped data page: runs that say
 * which rows are null, then plain numbers, or runs of indexes into a dictionary page of texts.
 * So a text that is the same in every row costs nothing.
 */
#include "output/parquet.h"

#include <endian.h>
#include <sys/param.h>

#include "base/text.h"
#include "output/stream.h"
#include "output/thrift.h"

#define MAGIC "PAR1"
#define INDEX_SIZE 2
#define GROUP_ROWS (1 << 8 * INDEX_SIZE) /* so that every index fits */
#define GROUP_BYTES (4 << 20)            /* of memory: a row group is held until it ends */
#define DICTIONARY_ENTRY_BYTES 128       /* what jansson takes for a key and its number */

enum {
    REPETITION_OPTIONAL = 1,
    CONVERTED_UTF8 = 0,
    CODEC_GZIP = 2,
    PAGE_DATA = 0,
    PAGE_DICTIONARY = 2,
    ENCODING_PLAIN = 0,
    ENCODING_RLE = 3,
    ENCODING_RLE_DICTIONARY = 8,
};

struct runs {
    struct bytes bytes;
    uint32_t value, length; /* of the run that is not in `bytes` yet */
};

/* A column's part of the present row group. */
struct column_chunk {
    struct runs presence, indexes;
    struct bytes values;   /* the numbers, or the dictionary */
    json_t *texts;         /* the dictionary again, from each text to its index */
    const char *last_text; /* a key of that */
    uint32_t last_index;
    int64_t present, min, max;
    int64_t dictionary_offset, data_offset, plain_size;
};

struct parquet_column {
    const char *name;
    enum parquet_type type;
    struct column_chunk chunk;
};

struct parquet {
    struct stream *stream;
    VECTOR(struct parquet_column) columns;
    size_t next_column, group_bytes;
    int64_t offset, rows, group_rows;
    struct bytes groups; /* their descriptions, for the footer */
    size_t group_count;
    bool has_failed;
};

static void chunk_clear(struct column_chunk *chunk)
{
    free(chunk->presence.bytes.items);
    free(chunk->indexes.bytes.items);
    free(chunk->values.items);
    json_decref(chunk->texts);
    *chunk = (struct column_chunk){ 0 };
}

void parquet_free(struct parquet *parquet)
{
    if (!parquet)
        return;
    VECTOR_FOREACH (column, &parquet->columns)
        chunk_clear(&column->chunk);
    vector_clear(&parquet->columns);
    free(parquet->groups.items);
    stream_free(parquet->stream);
    free(parquet);
}

int parquet_new(struct parquet **ret, FILE *out, struct error *error)
{
    AUTO(parquet) parquet = calloc(1, sizeof(*parquet));
    int r =
        parquet ? stream_new(&parquet->stream, out, STREAM_PLAIN, error) : error_no_memory(error);

    if (r < 0)
        return r;
    stream_put(parquet->stream, MAGIC);
    parquet->offset = strlen(MAGIC);

    *ret = TAKE(parquet);
    return 0;
}

int parquet_add_column(struct parquet *parquet, const char *name, enum parquet_type type,
                       struct error *error)
{
    return vector_push(&parquet->columns, (struct parquet_column){ name, type })
               ? 0
               : error_no_memory(error);
}

static void end_run(struct runs *runs, size_t value_size)
{
    if (!runs->length)
        return;
    bytes_varint(&runs->bytes, runs->length << 1);
    bytes_little(&runs->bytes, runs->value, value_size);
    runs->length = 0;
}

static inline void add_to_runs(struct runs *runs, uint32_t value, size_t value_size)
{
    if (value != runs->value)
        end_run(runs, value_size);
    runs->value = value;
    runs->length++;
}

static inline struct column_chunk *next_cell(struct parquet *parquet, bool is_present)
{
    struct column_chunk *chunk = &parquet->columns.items[parquet->next_column++].chunk;

    add_to_runs(&chunk->presence, is_present, 1);
    chunk->present += is_present;
    return chunk;
}

void parquet_null(struct parquet *parquet)
{
    next_cell(parquet, false);
}

void parquet_integer(struct parquet *parquet, int64_t value)
{
    struct column_chunk *chunk = next_cell(parquet, true);

    chunk->min = chunk->present == 1 ? value : MIN(chunk->min, value);
    chunk->max = chunk->present == 1 ? value : MAX(chunk->max, value);
    bytes_little(&chunk->values, value, sizeof(value));
    parquet->group_bytes += sizeof(value);
}

void parquet_real(struct parquet *parquet, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof(bits));
    bytes_little(&next_cell(parquet, true)->values, bits, sizeof(bits));
    parquet->group_bytes += sizeof(bits);
}

/* Gives its iterator, or NULL without memory. */
static void *add_to_dictionary(struct parquet *parquet, struct column_chunk *chunk,
                               const char *text)
{
    size_t size = strlen(text);

    chunk->texts = chunk->texts ?: json_object();
    json_object_set_new_nocheck(chunk->texts, text,
                                json_integer((json_int_t)json_object_size(chunk->texts)));
    bytes_little(&chunk->values, size, sizeof(uint32_t));
    bytes_add(&chunk->values, text, size);
    if (!chunk->values.has_failed)
        text_repair((char *)chunk->values.items + chunk->values.count - size, size);
    parquet->group_bytes += 2 * size + DICTIONARY_ENTRY_BYTES;
    return json_object_iter_at(chunk->texts, text);
}

void parquet_text(struct parquet *parquet, const char *text)
{
    struct column_chunk *chunk = next_cell(parquet, text != NULL);

    if (!text)
        return;
    if (!chunk->last_text || strcmp(text, chunk->last_text) != 0) {
        void *entry =
            json_object_iter_at(chunk->texts, text) ?: add_to_dictionary(parquet, chunk, text);

        parquet->has_failed |= !entry;
        chunk->last_text = json_object_iter_key(entry);
        chunk->last_index = json_integer_value(json_object_iter_value(entry));
    }
    add_to_runs(&chunk->indexes, chunk->last_index, INDEX_SIZE);
}

void parquet_constant(struct parquet *parquet, const char *text)
{
    if (parquet->columns.items[parquet->next_column].chunk.last_text)
        add_to_runs(&next_cell(parquet, true)->indexes, 0, INDEX_SIZE);
    else
        parquet_text(parquet, text);
}

static void emit(struct parquet *parquet, const struct bytes *bytes)
{
    parquet->has_failed |= bytes->has_failed;
    if (!parquet->has_failed)
        stream_write(parquet->stream, (const char *)bytes->items, bytes->count);
    parquet->offset += (int64_t)bytes->count;
}

static struct bytes gzip(const struct bytes *plain)
{
    struct bytes packed = { .has_failed = true };
    char *text = NULL;
    FILE *memory = open_memstream(&text, &packed.count);
    AUTO(stream) stream = NULL;
    struct error error;

    if (memory && stream_new(&stream, memory, STREAM_GZIP, &error) >= 0) {
        stream_write_slowly(stream, (const char *)plain->items, plain->count);
        packed.has_failed = stream_finish(stream, &error) < 0 || plain->has_failed;
    }
    fclosep(&memory);
    packed.items = (uint8_t *)text;
    return packed;
}

/* Gives its offset. */
static int64_t write_page(struct parquet *parquet, struct column_chunk *chunk, int type,
                          const struct bytes *body)
{
    AUTO_VECTOR struct bytes packed = gzip(body), bytes = { 0 };
    struct thrift header = { &bytes };
    bool is_data = type == PAGE_DATA;
    int64_t offset = parquet->offset;

    thrift_i32(&header, 1, type);
    thrift_i32(&header, 2, (int32_t)body->count);
    thrift_i32(&header, 3, (int32_t)packed.count);

    struct thrift details = thrift_begin(&header, is_data ? 5 : 7);
    thrift_i32(&details, 1,
               is_data ? (int32_t)parquet->group_rows : (int32_t)json_object_size(chunk->texts));
    thrift_i32(&details, 2, is_data && chunk->texts ? ENCODING_RLE_DICTIONARY : ENCODING_PLAIN);
    if (is_data) {
        thrift_i32(&details, 3, ENCODING_RLE); /* of the definition levels */
        thrift_i32(&details, 4, ENCODING_RLE); /* of the repetition levels, which take no room */
    }
    thrift_end(&details);
    thrift_end(&header);

    emit(parquet, &bytes);
    emit(parquet, &packed);
    chunk->plain_size += (int64_t)(bytes.count + body->count);
    return offset;
}

static void write_chunk(struct parquet *parquet, struct column_chunk *chunk)
{
    AUTO_VECTOR struct bytes page = { 0 };

    end_run(&chunk->presence, 1);
    end_run(&chunk->indexes, INDEX_SIZE);
    bytes_little(&page, chunk->presence.bytes.count, sizeof(uint32_t));
    bytes_append(&page, &chunk->presence.bytes);
    if (chunk->texts) {
        chunk->dictionary_offset = write_page(parquet, chunk, PAGE_DICTIONARY, &chunk->values);
        bytes_little(&page, UINT64_C(8) * INDEX_SIZE, 1);
    }
    bytes_append(&page, chunk->texts ? &chunk->indexes.bytes : &chunk->values);
    chunk->data_offset = write_page(parquet, chunk, PAGE_DATA, &page);
}

/* With these, a query for a span of time skips the other files. */
static void describe_range(struct thrift *metadata, const struct column_chunk *chunk, int64_t rows)
{
    struct thrift statistics = thrift_begin(metadata, 12);

    thrift_i64(&statistics, 3, rows - chunk->present);
    thrift_binary(&statistics, 5, &(uint64_t){ htole64(chunk->max) }, sizeof(uint64_t));
    thrift_binary(&statistics, 6, &(uint64_t){ htole64(chunk->min) }, sizeof(uint64_t));
    thrift_end(&statistics);
}

/* Just after it was written. */
static void describe_chunk(struct parquet *parquet, struct thrift *group,
                           const struct parquet_column *column)
{
    const struct column_chunk *chunk = &column->chunk;
    struct thrift outer = thrift_begin(group, 0);

    thrift_i64(&outer, 2, 0); /* required, and no longer used */

    struct thrift metadata = thrift_begin(&outer, 3);
    thrift_i32(&metadata, 1, column->type);
    thrift_list(&metadata, 2, THRIFT_I32, chunk->texts ? 3 : 2);
    thrift_i32(&metadata, 0, ENCODING_PLAIN);
    thrift_i32(&metadata, 0, ENCODING_RLE);
    if (chunk->texts)
        thrift_i32(&metadata, 0, ENCODING_RLE_DICTIONARY);
    thrift_list(&metadata, 3, THRIFT_BINARY, 1);
    thrift_text(&metadata, 0, column->name);
    thrift_i32(&metadata, 4, CODEC_GZIP);
    thrift_i64(&metadata, 5, parquet->group_rows);
    thrift_i64(&metadata, 6, chunk->plain_size);
    thrift_i64(&metadata, 7, parquet->offset - (chunk->dictionary_offset ?: chunk->data_offset));
    thrift_i64(&metadata, 9, chunk->data_offset);
    if (chunk->texts)
        thrift_i64(&metadata, 11, chunk->dictionary_offset);
    if (column->type == PARQUET_INTEGER && chunk->present)
        describe_range(&metadata, chunk, parquet->group_rows);
    thrift_end(&metadata);
    thrift_end(&outer);
}

static void write_group(struct parquet *parquet)
{
    struct thrift group = { &parquet->groups };
    int64_t plain_size = 0;

    thrift_list(&group, 1, THRIFT_STRUCT, parquet->columns.count);
    VECTOR_FOREACH (column, &parquet->columns) {
        write_chunk(parquet, &column->chunk);
        describe_chunk(parquet, &group, column);
        plain_size += column->chunk.plain_size;
        chunk_clear(&column->chunk);
    }
    thrift_i64(&group, 2, plain_size);
    thrift_i64(&group, 3, parquet->group_rows);
    thrift_end(&group);

    parquet->group_count++;
    parquet->group_rows = 0;
    parquet->group_bytes = 0;
}

int parquet_end_row(struct parquet *parquet, struct error *error)
{
    parquet->next_column = 0;
    parquet->rows++;
    if (++parquet->group_rows == GROUP_ROWS || parquet->group_bytes >= GROUP_BYTES)
        write_group(parquet);
    if (parquet->has_failed)
        return error_no_memory(error);
    return stream_is_good(parquet->stream) ? 0 : stream_finish(parquet->stream, error);
}

static void describe_schema(const struct parquet *parquet, struct thrift *file)
{
    thrift_list(file, 2, THRIFT_STRUCT, parquet->columns.count + 1);

    struct thrift root = thrift_begin(file, 0);
    thrift_text(&root, 4, "schema");
    thrift_i32(&root, 5, (int32_t)parquet->columns.count);
    thrift_end(&root);
    VECTOR_FOREACH (column, &parquet->columns) {
        struct thrift element = thrift_begin(file, 0);

        thrift_i32(&element, 1, column->type);
        thrift_i32(&element, 3, REPETITION_OPTIONAL);
        thrift_text(&element, 4, column->name);
        if (column->type == PARQUET_TEXT)
            thrift_i32(&element, 6, CONVERTED_UTF8);
        thrift_end(&element);
    }
}

/* Readers ignore the ranges unless each column is said to have its type's order. */
static void describe_orders(const struct parquet *parquet, struct thrift *file)
{
    thrift_list(file, 7, THRIFT_STRUCT, parquet->columns.count);
    for (size_t i = 0; i < parquet->columns.count; i++) {
        struct thrift order = thrift_begin(file, 0), of_type = thrift_begin(&order, 1);

        thrift_end(&of_type);
        thrift_end(&order);
    }
}

int parquet_finish(struct parquet *parquet, struct error *error)
{
    AUTO_VECTOR struct bytes footer = { 0 };
    struct thrift file = { &footer };

    if (parquet->group_rows)
        write_group(parquet);
    thrift_i32(&file, 1, 1); /* the format's version */
    describe_schema(parquet, &file);
    thrift_i64(&file, 3, parquet->rows);
    thrift_list(&file, 4, THRIFT_STRUCT, parquet->group_count);
    bytes_append(&footer, &parquet->groups);
    thrift_text(&file, 6, "npuprof version " NPUPROF_VERSION " (build release)");
    describe_orders(parquet, &file);
    thrift_end(&file);

    bytes_little(&footer, footer.count, sizeof(uint32_t));
    bytes_add(&footer, MAGIC, strlen(MAGIC));
    emit(parquet, &footer);
    return parquet->has_failed ? error_no_memory(error) : stream_finish(parquet->stream, error);
}
