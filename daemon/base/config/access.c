#include "base/config/access.h"

#include <arpa/inet.h>
#include <limits.h>
#include <strings.h>

#include "base/text.h"
#include "base/vector.h"

#define MAPPED_IPV4_BITS 96

/* IPv4 is kept in its IPv6-mapped form, so one comparison serves both. */
struct network {
    struct in6_addr address;
    unsigned bits;
};

struct access {
    char *token;
    VECTOR(struct network) networks;
    json_t *hosts, *groups;
};

static struct in6_addr mapped(struct in_addr ipv4)
{
    return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), ipv4.s_addr } };
}

static struct in6_addr address_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return mapped(((const struct sockaddr_in *)address)->sin_addr);
    return ((const struct sockaddr_in6 *)address)->sin6_addr;
}

static bool is_loopback(struct in6_addr address)
{
    return IN6_IS_ADDR_LOOPBACK(&address) ||
           (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

static bool parse_network(const char *text, struct network *ret)
{
    char address[INET6_ADDRSTRLEN + 1], *end;
    size_t size = strcspn(text, "/");
    struct in_addr ipv4;

    snprintf(address, sizeof(address), "%.*s", (int)size, text);

    bool is_ipv4 = inet_pton(AF_INET, address, &ipv4) == 1;
    if (is_ipv4)
        ret->address = mapped(ipv4);
    else if (inet_pton(AF_INET6, address, &ret->address) != 1)
        return false;
    ret->bits = 128;
    if (!text[size])
        return true;

    const char *digits = text + size + 1;
    unsigned long bits = strtoul(digits, &end, 10);
    ret->bits = bits + (is_ipv4 ? MAPPED_IPV4_BITS : 0);
    return digits[0] >= '0' && digits[0] <= '9' && !*end && bits <= (is_ipv4 ? 32 : 128);
}

bool access_is_network(const char *text)
{
    return parse_network(text, &(struct network){ 0 });
}

static bool contains(const struct network *network, struct in6_addr address)
{
    unsigned whole = network->bits / 8, rest = network->bits % 8;

    return memcmp(&network->address, &address, whole) == 0 &&
           (!rest || (network->address.s6_addr[whole] ^ address.s6_addr[whole]) >> (8 - rest) == 0);
}

void access_free(struct access *access)
{
    if (!access)
        return;
    free(access->token);
    vector_clear(&access->networks);
    json_decref(access->hosts);
    json_decref(access->groups);
    free(access);
}

int access_new(struct access **ret, const char *token, const json_t *config, struct error *error)
{
    const json_t *networks = json_object_get(config, "allow_from");
    const json_t *groups = json_object_get(config, "allow_groups");
    AUTO(access) access = calloc(1, sizeof(*access));

    if (!access)
        return error_no_memory(error);
    access->token = token ? strdup(token) : NULL;
    access->hosts = json_deep_copy(json_object_get(config, "allow_hosts"));
    access->groups =
        groups ? json_deep_copy(groups) : json_pack("[s, s, s]", "npuprof", "sudo", "wheel");
    if ((token && !access->token) || !access->groups)
        return error_no_memory(error);
    for (size_t i = 0; i < json_array_size(networks); i++) {
        const char *text = json_string_value(json_array_get(networks, i));
        struct network network;

        if (!parse_network(text, &network))
            return error_set(error, -EINVAL, "configuration", "'%s' in allow_from is not a network",
                             text);
        if (!vector_push(&access->networks, network))
            return error_no_memory(error);
    }

    *ret = TAKE(access);
    return 0;
}

bool access_has_token(const struct access *access)
{
    return access->token;
}

const json_t *access_groups(const struct access *access)
{
    return access->groups;
}

int access_check_exposure(const struct access *access, const struct sockaddr *listening,
                          struct error *error)
{
    if (is_loopback(address_of(listening)) || access->token || access->networks.count)
        return 0;
    return error_set(error, -EPERM, "unguarded",
                     "listening beyond loopback would let anyone in; give --token-file, or set "
                     "token_file or allow_from in the configuration");
}

static int check_address(const struct access *access, struct in6_addr address, struct error *error)
{
    if (!access->networks.count || is_loopback(address))
        return 0;
    VECTOR_FOREACH (network, &access->networks)
        if (contains(network, address))
            return 0;
    return error_set(error, -EPERM, "address_not_allowed",
                     "your address is not in npuprofd's allow_from");
}

/* Takes as long wherever the two first differ. */
static bool is_token(const char *token, const char *offered)
{
    size_t size = strlen(token), offered_size = strlen(offered);
    volatile unsigned char difference = size != offered_size;

    for (size_t i = 0; i < offered_size; i++)
        difference |= offered[i] ^ token[i % size];
    return !difference;
}

static int check_token(const char *token, const char *authorization, struct error *error)
{
    static const char scheme[] = "Bearer ";

    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return error_set(error, -ENOKEY, "token_required",
                         "send the header 'Authorization: Bearer TOKEN'; the command takes it from "
                         "NPUPROF_TOKEN");
    authorization += strlen(scheme);
    if (!is_token(token, authorization + strspn(authorization, " ")))
        return error_set(error, -ENOKEY, "wrong_token",
                         "the token is not the one in npuprofd's token file");
    return 0;
}

static bool is_own_name(const struct access *access, const char *name)
{
    char hostname[HOST_NAME_MAX + 1] = "";

    gethostname(hostname, sizeof(hostname));
    for (size_t i = 0; i < json_array_size(access->hosts); i++)
        if (strcasecmp(name, json_string_value(json_array_get(access->hosts, i))) == 0)
            return true;
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, hostname) == 0 ||
           access_is_network(name);
}

/* A page whose own name now points here would pass for the same origin: DNS rebinding. */
static int check_host(const struct access *access, const char *host, struct error *error)
{
    char name[256];
    bool is_bracketed = host[0] == '[';

    snprintf(name, sizeof(name), "%.*s",
             (int)strcspn(host + is_bracketed, is_bracketed ? "]" : ":"), host + is_bracketed);
    if (is_own_name(access, name))
        return 0;
    return error_set(error, -EPERM, "host_not_allowed",
                     "npuprofd does not answer to the Host '%s'; use its address, or add that name "
                     "to allow_hosts",
                     name);
}

static int check_origin(const struct visitor *visitor, struct error *error)
{
    const char *origin = visitor->origin, *site = visitor->fetch_site;
    const char *authority =
        origin ? text_after(origin, "http://") ?: text_after(origin, "https://") : NULL;
    bool is_foreign =
        origin && (!authority || !visitor->host || strcasecmp(authority, visitor->host) != 0);

    if (is_foreign || (site && !text_equal(site, "same-origin") && !text_equal(site, "none")))
        return error_set(error, -EPERM, "origin_not_allowed",
                         "a web page from another Origin may not use npuprofd");
    return 0;
}

int access_check(const struct access *access, const struct visitor *visitor, bool needs_token,
                 struct error *error)
{
    int r =
        check_address(access, address_of(visitor->address), error) ?: check_origin(visitor, error);

    if (r < 0)
        return r;
    if (access->token) /* which no such page has, so any name will do */
        return needs_token ? check_token(access->token, visitor->authorization, error) : 0;
    return visitor->host ? check_host(access, visitor->host, error) : 0;
}
