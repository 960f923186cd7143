#include <math.h>

#include "base/text.h"
#include "output/csv.h"
#include "output/flat_json.h"
#include "random.h"
#include "suite.h"

static struct stream *stream;
static FILE *memory;
static char *written;
static size_t written_size;

static void begin(void)
{
    struct error error;

    free(TAKE(written));
    memory = open_memstream(&written, &written_size);
    ck_assert_int_eq(stream_new(&stream, memory, STREAM_PLAIN, &error), 0);
}

static const char *end(void)
{
    struct error error;

    ck_assert_int_eq(stream_finish(stream, &error), 0);
    stream_free(stream);
    fclose(memory);
    return written;
}

#define WRITTEN_BY(call) (begin(), call, end())

START_TEST(numbers_are_exact_and_short)
{
    ck_assert_str_eq(WRITTEN_BY(stream_integer(stream, 0)), "0");
    ck_assert_str_eq(WRITTEN_BY(stream_integer(stream, INT64_MIN)), "-9223372036854775808");
    ck_assert_str_eq(WRITTEN_BY(stream_fixed(stream, 1001, 3)), "1.001");
    ck_assert_str_eq(WRITTEN_BY(stream_fixed(stream, -50, 3)), "-0.05");
    ck_assert_str_eq(WRITTEN_BY(stream_fixed(stream, 100000, 3)), "100");
    ck_assert_str_eq(WRITTEN_BY(stream_real(stream, 0.1)), "0.1");
    ck_assert_str_eq(WRITTEN_BY(stream_real(stream, 3599.123456789)), "3599.123456789");
    ck_assert_str_eq(WRITTEN_BY(stream_real(stream, -1.5e300)), "-1.5e+300");
}
END_TEST

START_TEST(numbers_survive_the_end_of_the_buffer)
{
    uint64_t random = 1;

    begin();
    for (int i = 0; i < 50000; i++) {
        stream_integer(stream, (int64_t)random_next(&random) >> i % 64);
        stream_put(stream, " ");
    }

    char *at = (char *)end();
    random = 1;
    for (int i = 0; i < 50000; i++)
        if (strtoll(at, &at, 10) != (int64_t)random_next(&random) >> i % 64)
            ck_abort_msg("number %d differs", i);
}
END_TEST

START_TEST(any_bytes_make_a_json_string)
{
    uint64_t random = 1;

    for (int round = 0; round < 2000; round++) {
        char text[32] = "昇腾\"\\😀 plain";

        for (int i = 0; i < round % 4; i++)
            text[random_below(&random, 16)] = (char)(1 + random_below(&random, 255));

        json_auto_t *read =
            json_loads(WRITTEN_BY(stream_string(stream, text)), JSON_DECODE_ANY, NULL);
        text_repair(text, strlen(text));
        ck_assert_pstr_eq(json_string_value(read), text);
    }
}
END_TEST

START_TEST(text_stays_text_in_a_cell)
{
    static const char *const cells[][2] = {
        { "plain", "plain" },
        { "=1+1", "'=1+1" },
        { " @A1", "' @A1" },
        { "-2", "'-2" },
        { "昇腾", "昇腾" },
        { "a,\"b\"", "\"a,\"\"b\"\"\"" },
        { "x;=1", "\"x;=1\"" },
        { "a\nb", "\"a\nb\"" },
        { "cut \xe6", "cut ?" },
        { "\t=1", "\"'\t=1\"" },
        { "", "" },
    };

    for (size_t i = 0; i < LENGTH(cells); i++)
        ck_assert_str_eq(WRITTEN_BY(csv_text(&(struct csv){ stream }, cells[i][0])), cells[i][1]);
}
END_TEST

START_TEST(a_full_disk_is_reported)
{
    AUTO_FCLOSE FILE *full = fopen("/dev/full", "w");
    AUTO(stream) failing = NULL;
    struct error error;

    ck_assert_int_eq(stream_new(&failing, full, STREAM_PLAIN, &error), 0);
    for (int i = 0; i < STREAM_BUFFER_SIZE; i++)
        stream_put(failing, "ab");
    ck_assert(!stream_is_good(failing));
    ck_assert_int_eq(stream_finish(failing, &error), -ENOSPC);
    ck_assert_ptr_nonnull(strstr(error.message, "No space left"));
}
END_TEST

START_TEST(flat_json_is_judged_as_a_parser_would)
{
    static const char replacements[] = "{}\":,\\ -+.0123eEutn\x01\xe6";
    uint64_t random = 1;
    int valid = 0;

    ck_assert(flat_json_is_valid("{}"));
    ck_assert(!flat_json_is_valid("{\"a\":{}}"));
    for (int round = 0; round < 5000; round++) {
        char text[] = "{\"a\":-1.5e+3, \"昇\":\"x\\n\\u00e9\",\"b\":null,\"c\":0,\"d\":true}";
        size_t place = random_below(&random, sizeof(text) - 1);

        text[place] = replacements[random_below(&random, sizeof(replacements))];

        json_auto_t *parsed = json_loads(text, 0, NULL);
        ck_assert_msg(flat_json_is_valid(text) == (parsed != NULL), "misjudged %s", text);
        valid += parsed != NULL;
    }
    ck_assert_int_gt(valid, 100);
}
END_TEST

SUITE("stream", numbers_are_exact_and_short, numbers_survive_the_end_of_the_buffer,
      any_bytes_make_a_json_string, text_stays_text_in_a_cell, a_full_disk_is_reported,
      flat_json_is_judged_as_a_parser_would)
