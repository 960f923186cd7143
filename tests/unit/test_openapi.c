/* The tables that the daemon serves from, against the document that describes them. */
#include "base/text.h"
#include "server/http/routes.h"
#include "server/http/sessions.h"
#include "suite.h"

extern const char openapi_document[];

static json_t *load_document(void)
{
    json_t *document = json_loads(openapi_document, JSON_REJECT_DUPLICATES, NULL);

    ck_assert_ptr_nonnull(document);
    return document;
}

static json_t *find_query_parameter(json_t *document, json_t *operation, const char *name,
                                    size_t *ret_count)
{
    json_t *components = json_object_get(json_object_get(document, "components"), "parameters");
    json_t *references = json_object_get(operation, "parameters"), *reference, *found = NULL;
    size_t i;

    *ret_count = 0;
    json_array_foreach (references, i, reference) {
        json_t *parameter =
            json_object_get(components, strrchr(params_text(reference, "$ref", "/"), '/') + 1);

        if (!text_equal(params_text(parameter, "in", ""), "query"))
            continue;
        ++*ret_count;
        if (text_equal(params_text(parameter, "name", ""), name))
            found = parameter;
    }
    return found;
}

static void assert_same_bounds(const struct param *param, json_t *schema)
{
    schema = json_array_get(json_object_get(schema, "anyOf"), 0) ?: json_object_get(schema, "items") ?: schema;

    json_t *choices = json_object_get(schema, "enum");
    size_t count = 0;
    for (; param->choices && param->choices[count]; count++)
        ck_assert_msg(params_has_item(schema, "enum", param->choices[count]), "%s lacks %s",
                      param->name, param->choices[count]);
    ck_assert_uint_eq(json_array_size(choices), count);
    if (param->type == PARAM_PAIRS)
        return;
    ck_assert_msg(params_number(schema, "minimum", params_number(schema, "minLength", 0)) ==
                      param->min,
                  "minimum of %s", param->name);
    ck_assert_msg(params_number(schema, "maximum", params_number(schema, "maxLength", 0)) ==
                      param->max,
                  "maximum of %s", param->name);
}

/* Takes the operation out of the document, so that what is left over is what does not exist. */
static void check_off(json_t *document, const char *path, const struct exchange *exchange)
{
    json_t *paths = json_object_get(document, "paths"), *item = json_object_get(paths, path);
    const char *method = text_equal(exchange->route->method, "GET")    ? "get"
                         : text_equal(exchange->route->method, "POST") ? "post"
                                                                       : "delete";
    json_t *operation = json_object_get(item, method);
    size_t count = 0, documented;

    ck_assert_msg(operation, "openapi.json lacks %s %s", method, path);
    find_query_parameter(document, operation, "", &documented);
    for (size_t i = 0; i < PARAM_TABLES_MAX; i++)
        for (const struct param *param = routes_params(exchange).each[i]; param && param->name;
             param++, count++) {
            json_t *parameter = find_query_parameter(document, operation, param->name, &documented);

            ck_assert_msg(parameter, "openapi.json lacks '%s' of %s", param->name, path);
            assert_same_bounds(param, json_object_get(parameter, "schema"));
        }
    ck_assert_msg(count == documented, "openapi.json has a parameter too many for %s", path);
    json_object_del(item, method);
    if (!json_object_size(item))
        json_object_del(paths, path);
}

static void check_off_product(json_t *document, const struct route *route,
                              const struct product *product)
{
    AUTO_FREE char *path = text_format("/sessions/{id}/%s", product->name);

    check_off(document, path, &(struct exchange){ .route = route, .product = product });
}

START_TEST(the_document_has_each_route_and_parameter_and_no_other)
{
    json_auto_t *document = load_document();

    for (const struct route *route = routes; route->path; route++) {
        if (route->handle != sessions_serve_product) {
            check_off(document, route->path, &(struct exchange){ .route = route });
            continue;
        }
        for (const struct product *product = products; product->name; product++)
            check_off_product(document, route, product);
        check_off_product(document, route, sessions_find_product("session.db"));
    }

    const char *extra = json_object_iter_key(json_object_iter(json_object_get(document, "paths")));
    ck_assert_msg(!extra, "the daemon does not serve %s", extra);
}
END_TEST

SUITE("openapi", the_document_has_each_route_and_parameter_and_no_other)
