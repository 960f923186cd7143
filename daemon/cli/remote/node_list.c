#include "cli/remote/node_list.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <netdb.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/parse/input.h"
#include "base/text.h"
#include "session/fleet.h"

#define DEFAULT_PORT "9910"
#define BLANKS " \t"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

#define error_nodes(error, ...) error_set(error, -EINVAL, "bad_nodes", __VA_ARGS__)

struct reader {
    node_list *nodes;
    char where[300]; /* for messages */
    bool expands_names;
};

/* All are from curl. */
struct address {
    CURLU *url;
    char *scheme, *host, *port, *path;
};

static void entry_clear(struct listed_node *entry)
{
    free(entry->name);
    free(entry->target.url);
    free(entry->target.token);
    free(entry->target.connect_to);
}

void node_list_clear(node_list *nodes)
{
    VECTOR_FOREACH (entry, nodes)
        entry_clear(entry);
    vector_clear(nodes);
}

static void address_clear(struct address *address)
{
    curl_free(address->scheme);
    curl_free(address->host);
    curl_free(address->port);
    curl_free(address->path);
    curl_url_cleanup(address->url);
}

static bool address_parse(struct address *address, const char *text)
{
    struct in6_addr ignored;
    const char *format = strstr(text, "://")                        ? "%s"
                         : inet_pton(AF_INET6, text, &ignored) == 1 ? "http://[%s]"
                                                                    : "http://%s";
    AUTO_FREE char *url = text_format(format, text);

    address->url = curl_url();
    if (!url || !address->url || strpbrk(text, "?@") ||
        curl_url_set(address->url, CURLUPART_URL, url, 0) != CURLUE_OK)
        return false;
    curl_url_get(address->url, CURLUPART_PORT, &address->port, 0);
    return !curl_url_get(address->url, CURLUPART_SCHEME, &address->scheme, 0) &&
           !curl_url_get(address->url, CURLUPART_HOST, &address->host, 0) &&
           !curl_url_get(address->url, CURLUPART_PATH, &address->path, 0) &&
           (text_equal(address->scheme, "http") || text_equal(address->scheme, "https")) &&
           (address->host[0] == '[' || !address->host[strspn(address->host, HOST_CHARACTERS)]);
}

/* `number` is one of the host's addresses, or NULL. https keeps the name, for its certificate. */
static int add_entry(struct reader *reader, const struct address *address, const char *number,
                     struct error *error)
{
    const char *port = address->port ?: DEFAULT_PORT, *host = number ?: address->host;
    const char *path = text_equal(address->path, "/") ? "" : address->path;
    bool keeps_name = number && text_equal(address->scheme, "https");
    bool shows_port = !text_equal(port, DEFAULT_PORT);

    if (reader->nodes->count == FLEET_NODES_MAX)
        return error_nodes(error, "%s: a capture takes up to %d nodes", reader->where,
                           FLEET_NODES_MAX);

    struct listed_node entry = {
        text_format("%s%s%s%s", host, shows_port ? ":" : "", shows_port ? port : "", path),
        { text_format("%s://%s:%s%s", address->scheme, keeps_name ? address->host : host, port,
                      path),
          .connect_to = keeps_name ? text_format("::%s:", number) : NULL }
    };
    if (entry.name && entry.target.url && (entry.target.connect_to || !keeps_name) &&
        vector_push(reader->nodes, entry))
        return 0;
    entry_clear(&entry);
    return error_no_memory(error);
}

static int compare_texts(const void *a, const void *b)
{
    return strverscmp(a, b);
}

struct number {
    char text[INET6_ADDRSTRLEN + 2];
};

typedef VECTOR(struct number) numbers;

/* Of one family, so that a node with both counts once. False without memory. */
static bool look_up(const char *host, int family, numbers *ret)
{
    struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM }, *found;
    bool ok = true;

    if (getaddrinfo(host, NULL, &hints, &found) != 0)
        return true; /* the call will fail too, and name the node */
    for (const struct addrinfo *each = found; ok && each; each = each->ai_next) {
        char text[INET6_ADDRSTRLEN];
        struct number number;
        bool is_new = !getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof(text), NULL, 0,
                                   NI_NUMERICHOST);

        snprintf(number.text, sizeof(number.text), family == AF_INET ? "%s" : "[%s]",
                 is_new ? text : "");
        VECTOR_FOREACH (other, ret)
            is_new &= !text_equal(other->text, number.text);
        ok = !is_new || vector_push(ret, number);
    }
    freeaddrinfo(found);
    return ok;
}

/* What follows '=' may be a token that was put in the wrong place. */
static int shown_size(const char *word)
{
    return (int)MIN(strcspn(word, "=") + 1, 100);
}

static int add_address(struct reader *reader, const char *text, struct error *error)
{
    CLEANUP(address_clear) struct address address = { 0 };
    AUTO_VECTOR numbers all = { 0 };
    const char *host = strrchr(text, '@') ?: text; /* without a password */
    int r = 0;

    if (!address_parse(&address, text))
        return error_nodes(error,
                           "%s: '%.*s' is not an address such as node1, 10.0.0.1:9910, [fd00::1] "
                           "or https://node1",
                           reader->where, shown_size(host), host);
    if (reader->expands_names && address.host[0] != '[' &&
        !(look_up(address.host, AF_INET, &all) &&
          (all.count > 0 || look_up(address.host, AF_INET6, &all))))
        return error_no_memory(error);
    if (all.count < 2)
        return add_entry(reader, &address, NULL, error);

    vector_sort(&all, compare_texts);
    VECTOR_FOREACH (number, &all)
        r = r ?: add_entry(reader, &address, number->text, error);
    return r;
}

static int read_token(struct reader *reader, const char *typed, char **ret, struct error *error)
{
    const char *home = getenv("HOME"), *rest = home ? text_after(typed, "~/") : NULL;
    AUTO_FREE char *path = rest ? text_format("%s/%s", home, rest) : strdup(typed);
    int r = path ? input_read_text(ret, path, "token file", "bad_nodes", error)
                 : error_no_memory(error);

    if (r >= 0 && !(*ret)[strspn(*ret, BLANKS "\r\n")])
        return error_nodes(error, "%s: the token file %s is empty", reader->where, path);
    return r;
}

/* `slots` is there so that MPI's host files serve as they are. */
static int set_option(struct reader *reader, const char *word, struct error *error)
{
    struct listed_node *entry = &reader->nodes->items[reader->nodes->count - 1];
    const char *name = text_after(word, "name="), *token_file = text_after(word, "token_file=");

    if (name && name[0] && strlen(name) <= FLEET_NAME_MAX) {
        free(entry->name);
        entry->name = text_copy(name, strlen(name));
        return entry->name ? 0 : error_no_memory(error);
    }
    if (token_file) {
        free(TAKE(entry->target.token));
        return read_token(reader, token_file, &entry->target.token, error);
    }
    if (text_after(word, "slots=") || text_after(word, "max_slots=") ||
        text_after(word, "max-slots="))
        return 0;
    return error_nodes(error,
                       "%s: '%.*s' follows an address, where only name=NAME (up to %d bytes) and "
                       "token_file=PATH may; put a comma or a new line between nodes",
                       reader->where, shown_size(word), word, FLEET_NAME_MAX);
}

/* Nodes with commas between them, each an address and then its options. */
static int read_line(struct reader *reader, char *line, struct error *error)
{
    int r = 0;

    line[strcspn(line, "#")] = '\0';
    for (char *item; r >= 0 && (item = strsep(&line, ","));) {
        size_t first = reader->nodes->count;
        char *rest, *word = strtok_r(item, BLANKS, &rest);

        r = word ? add_address(reader, word, error) : 0;
        while (r >= 0 && word && (word = strtok_r(NULL, BLANKS, &rest)))
            r = reader->nodes->count == first + 1
                    ? set_option(reader, word, error)
                    : error_nodes(error, "%s: a name with many addresses takes no options",
                                  reader->where);
    }
    return r;
}

static int read_lines(struct reader *reader, char *text, const char *path, struct error *error)
{
    char *line;
    int r = 0;

    for (size_t number = 1; r >= 0 && (line = text_next_line(&text)); number++) {
        if (path)
            snprintf(reader->where, sizeof(reader->where), "%.250s, line %zu", path, number);
        r = read_line(reader, line, error);
    }
    return r;
}

static const char *as_path(const char *text)
{
    struct stat status;

    if (text[0] == '@')
        return text + 1;
    if (stat(text, &status) == 0 && !S_ISDIR(status.st_mode))
        return text;
    return text[strcspn(text, "/:,=")] == '/' ? text : NULL;
}

static int check_distinct(const node_list *nodes, const char *source, struct error *error)
{
    VECTOR_FOREACH (entry, nodes)
        for (const struct listed_node *other = nodes->items; other < entry; other++)
            if (text_equal(other->name, entry->name) ||
                (text_equal(other->target.url, entry->target.url) && !entry->target.connect_to))
                return error_nodes(error, "%s names %s twice", source, entry->name);
    return nodes->count > 0 ? 0 : error_nodes(error, "%s names no node", source);
}

int node_list_read(node_list *ret, const char *text, struct error *error)
{
    const char *path = as_path(text);
    struct reader reader = { ret, "--nodes", .expands_names = !path };
    AUTO_FREE char *lines = path ? NULL : strdup(text);
    int r = path ? input_read_text(&lines, path, "list of nodes", "bad_nodes", error) : 0;

    if (r < 0 || !lines)
        return r < 0 ? r : error_no_memory(error);
    return read_lines(&reader, lines, path, error) ?: check_distinct(ret, path ?: "--nodes", error);
}
