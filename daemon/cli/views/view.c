#include "cli/views/view.h"

#include "cli/remote/client.h"
#include "cli/views/terminal.h"

int view_route(const struct invocation *call, const char *route, void (*print)(const json_t *reply),
               struct error *error)
{
    json_auto_t *reply = NULL;
    int r = client_call("GET", route, NULL, &reply, error);

    if (r >= 0)
        (call->wants_json ? terminal_json : print)(reply);
    return r;
}

void view_list(const struct column *columns, const json_t *rows, const char *if_empty)
{
    if (json_array_size(rows) > 0)
        table_print(columns, rows);
    else
        terminal_wrap(if_empty, 0);
}
