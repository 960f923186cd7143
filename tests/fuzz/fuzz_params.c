/* What a client sends: a body, a parameter of the query, or the headers that the guards read. */
#include "analysis/summary/summary.h"
#include "base/config/access.h"
#include "server/service/windows.h"
#include "session/start.h"
#include "tests/fuzz/fuzz.h"

static void require_in_range(const json_t *params, const struct param *param)
{
    for (; param->name; param++) {
        const json_t *value = json_object_get(params, param->name);
        double number = json_number_value(value);

        REQUIRE(!json_is_number(value) || (number >= param->min && number <= param->max));
        REQUIRE(json_array_size(value) + json_object_size(value) <= PARAM_ITEMS_MAX);
    }
}

static void read_as_parameters(const struct param *table, const uint8_t *data, size_t size)
{
    AUTO_FREE char *body = terminated(data, size);
    AUTO_FREE char *name = terminated(data, size);
    char *value = name;
    struct error error = { 0 };
    struct call call;

    REQUIRE(call_init(&call, NULL));
    require_explained(
        call_read_body(&call, (struct param_tables)PARAM_TABLES(table), body, size, &error),
        &error);
    strsep(&value, "=");
    require_explained(params_set_text(call.params, table, name, value ?: "", &error), &error);
    require_in_range(call.params, table);
    require_explained(start_parse(&(struct start){ 0 }, call.params, &error), &error);

    AUTO_FREE char *stored = json_dumps(call.params, 0);
    REQUIRE(stored);
    call_clear(&call);
}

static void read_as_headers(const char *token, const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = terminated(data, size);
    AUTO(access) access = NULL;
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    struct visitor visitor = { (struct sockaddr *)&address };
    struct error error = { 0 };
    char *rest = text;

    visitor.authorization = strsep(&rest, "\n");
    visitor.host = strsep(&rest, "\n");
    visitor.origin = strsep(&rest, "\n");
    visitor.fetch_site = strsep(&rest, "\n");
    REQUIRE(access_new(&access, token, NULL, &error) == 0);

    int r = access_check(access, &visitor, true, &error);
    require_explained(r, &error);
    REQUIRE(r < 0 || !token || strstr(visitor.authorization, token));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_parameters(window_params, data, size);
    read_as_parameters(summary_params, data, size);
    read_as_headers(NULL, data, size);
    read_as_headers("secret", data, size);
    return 0;
}
