#include "server/http/routes.h"

#include "analysis/compare/compare.h"
#include "analysis/summary/summary.h"
#include "base/text.h"
#include "output/web/report.h"
#include "server/http/clock.h"
#include "server/http/history.h"
#include "server/http/sessions.h"
#include "server/http/stacks.h"
#include "server/monitor/monitor.h"
#include "server/service/recorder_switch.h"
#include "server/service/windows.h"
#include "session/annotation.h"
#include "session/fleet.h"
#include "session/listing.h"
#include "session/start.h"

extern const char openapi_document[];

static void reply(struct exchange *exchange, json_t *body)
{
    call_finish(&exchange->call, 0, body, NULL);
}

static void handle_start(struct exchange *exchange)
{
    windows_start(exchange->server->service, NULL, &exchange->call);
}

static void handle_stop(struct exchange *exchange)
{
    windows_stop(exchange->server->service, NULL, &exchange->call);
}

static void handle_snapshot(struct exchange *exchange)
{
    windows_snapshot(exchange->server->service, &exchange->call);
}

static void handle_mark(struct exchange *exchange)
{
    windows_mark(exchange->server->service, &exchange->call);
}

static void handle_recorder(struct exchange *exchange)
{
    reply(exchange, recorder_switch_describe(exchange->server->service));
}

static void handle_recorder_change(struct exchange *exchange)
{
    struct service *service = exchange->server->service;
    int r = recorder_switch_set(service, exchange->call.params, &exchange->error);

    call_finish(&exchange->call, r, recorder_switch_describe(service), &exchange->error);
}

static void handle_status(struct exchange *exchange)
{
    reply(exchange, service_status(exchange->server->service));
}

static void handle_devices(struct exchange *exchange)
{
    const struct sampler *sampler = node_sampler(exchange->server->service->node);

    reply(exchange, json_pack("{s:o, s:o}", "devices", sampler_describe_devices(sampler), "driver",
                              sampler_describe_driver(sampler)));
}

static void handle_agents(struct exchange *exchange)
{
    reply(exchange,
          json_pack("{s:o}", "agents", node_describe_agents(exchange->server->service->node)));
}

static void handle_engines(struct exchange *exchange)
{
    reply(exchange,
          json_pack("{s:o}", "engines", node_describe_engines(exchange->server->service->node)));
}

static void handle_health(struct exchange *exchange)
{
    reply(exchange, json_pack("{s:s}", "status", "ok"));
}

static void handle_metrics(struct exchange *exchange)
{
    size_t size;
    char *text = monitor_scrape(exchange->server->service, &size);

    exchange_reply_text(exchange, MHD_HTTP_OK, MONITOR_CONTENT_TYPE, text, size);
}

static void handle_openapi(struct exchange *exchange)
{
    exchange_reply_json_text(exchange, MHD_HTTP_OK, strdup(openapi_document),
                             strlen(openapi_document));
}

static void handle_page(struct exchange *exchange)
{
    int r = web_check_page(&exchange->error);

    if (r < 0) {
        call_finish(&exchange->call, r, NULL, &exchange->error);
        return;
    }

    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(web_page), (void *)web_page, MHD_RESPMEM_PERSISTENT);
    if (response) {
        MHD_add_response_header(response, "Content-Security-Policy", web_policy);
        MHD_add_response_header(response, "Referrer-Policy", "same-origin");
    }
    exchange_reply(exchange, MHD_HTTP_OK, "text/html; charset=utf-8", response);
}

const struct route routes[] = {
    { "GET", "/", handle_page, .audience = AUDIENCE_ANYONE },
    { "POST", "/start_profile", handle_start, PARAM_TABLES(window_params) },
    { "POST", "/stop_profile", handle_stop, PARAM_TABLES(stop_params, summary_params) },
    { "POST", "/snapshot", handle_snapshot, PARAM_TABLES(snapshot_params, summary_params) },
    { "POST", "/mark", handle_mark, PARAM_TABLES(mark_params) },
    { "GET", "/recorder", handle_recorder },
    { "POST", "/recorder", handle_recorder_change, PARAM_TABLES(recorder_params) },
    { "GET", "/clock", clock_tell },
    { "POST", "/clock", clock_keep_reading, PARAM_TABLES(clock_reading_params) },
    { "GET", "/status", handle_status },
    { "GET", "/devices", handle_devices },
    { "GET", "/agents", handle_agents },
    { "GET", "/engines", handle_engines },
    { "GET", "/history", history_tell, PARAM_TABLES(history_params) },
    { "GET", "/stacks", stacks_tell, PARAM_TABLES(stacks_params) },
    { "GET", "/healthz", handle_health, .audience = AUDIENCE_ANYONE },
    { "GET", "/metrics", handle_metrics, .audience = AUDIENCE_MONITORS },
    { "GET", "/openapi.json", handle_openapi },
    { "GET", "/sessions", sessions_list, PARAM_TABLES(listing_params) },
    { "GET", "/sessions/{id}", sessions_describe },
    { "POST", "/sessions/{id}", sessions_annotate, PARAM_TABLES(annotation_params) },
    { "DELETE", "/sessions/{id}", sessions_delete },
    { "POST", "/sessions/{id}/pin", sessions_pin },
    { "DELETE", "/sessions/{id}/pin", sessions_unpin },
    { "GET", "/sessions/{id}/compare", sessions_compare,
      PARAM_TABLES(sessions_compare_params, compare_params) },
    { "GET", "/sessions/{id}/{product}", sessions_serve_product },
    { 0 },
};

struct param_tables routes_params(const struct exchange *exchange)
{
    if (exchange->product)
        return (struct param_tables)PARAM_TABLES(exchange->product->params);
    return exchange->route->params;
}

static bool match_path(struct exchange *exchange, const char *path, const char *url)
{
    exchange->product = NULL;
    while (*path) {
        size_t size = strcspn(url, "/");

        if (text_equal(path, "{product}")) {
            exchange->product = sessions_find_product(url);
            return exchange->product;
        }
        if (text_after(path, "{id}") && size) {
            snprintf(exchange->session, sizeof(exchange->session), "%.*s", (int)size, url);
            path += strlen("{id}");
            url += size;
        } else if (*path++ != *url++) {
            return false;
        }
    }
    return !*url || text_equal(url, "/");
}

static bool is_below_session(const char *url)
{
    const char *id = text_after(url, "/sessions/");

    return id && strchr(id, '/');
}

static int no_such_route(const char *url, struct error *error)
{
    char known[sizeof(error->message)] = "";

    if (!is_below_session(url))
        return error_set(error, -ENOENT, "no_such_route",
                         "there is nothing at %.200s; GET /openapi.json lists the routes", url);
    for (const struct product *product = products; product->name; product++)
        if (!product->is_of_operators && !product->data_sql)
            text_append(known, sizeof(known), ", ", "%s", product->name);
    return error_set(
        error, -ENOENT, "no_such_route",
        "there is nothing at %.200s; a session has %s, and more that GET /openapi.json lists", url,
        known);
}

int routes_match(struct exchange *exchange, const char *method, const char *url,
                 struct error *error)
{
    const char *wanted = text_equal(method, "HEAD") ? "GET" : method;

    for (const struct route *route = routes; route->path; route++) {
        size_t size = strlen(exchange->allow);

        if (!match_path(exchange, route->path, url))
            continue;
        if (text_equal(route->method, wanted)) {
            exchange->route = route;
            return 0;
        }
        snprintf(exchange->allow + size, sizeof(exchange->allow) - size, "%s%s", size ? ", " : "",
                 route->method);
    }
    if (exchange->allow[0])
        return error_set(error, -EOPNOTSUPP, "method_not_allowed",
                         "%.100s takes %s, not %.16s; with curl, give -X", url, exchange->allow,
                         method);
    return no_such_route(url, error);
}
