/* allow_from, with addresses that a test on one host cannot come from. */
#include <arpa/inet.h>

#include "base/config/access.h"
#include "suite.h"

static const struct {
    const char *network, *address;
    bool is_allowed;
} cases[] = {
    { "192.0.2.0/24", "192.0.2.255", true },
    { "192.0.2.0/24", "192.0.3.0", false },
    { "192.0.2.128/25", "192.0.2.127", false },
    { "192.0.2.128/25", "192.0.2.128", true },
    { "192.0.2.7", "192.0.2.7", true },
    { "192.0.2.7", "192.0.2.6", false },
    { "192.0.2.0/24", "::ffff:192.0.2.1", true }, /* IPv4 on a socket that listens on [::] */
    { "192.0.2.0/24", "::192.0.2.1", false },
    { "0.0.0.0/0", "198.51.100.1", true },
    { "0.0.0.0/0", "2001:db8::1", false },
    { "2001:db8::/33", "2001:db8:7fff::1", true },
    { "2001:db8::/33", "2001:db8:8000::1", false },
    { "2001:db8::/32", "32.1.13.184", false },
    { "192.0.2.0/24", "127.0.0.1", true }, /* this host always may */
    { "192.0.2.0/24", "::1", true },
};

static int visit(const char *network, const char *token, const char *address,
                 const char *authorization)
{
    json_auto_t *config = json_pack("{s:[s]}", "allow_from", network);
    AUTO(access) access = NULL;
    struct sockaddr_in ipv4 = { AF_INET };
    struct sockaddr_in6 ipv6 = { AF_INET6 };
    struct visitor visitor = { (struct sockaddr *)&ipv4, .authorization = authorization };
    struct error error;

    if (inet_pton(AF_INET, address, &ipv4.sin_addr) != 1) {
        ck_assert_int_eq(inet_pton(AF_INET6, address, &ipv6.sin6_addr), 1);
        visitor.address = (struct sockaddr *)&ipv6;
    }
    ck_assert_int_eq(access_new(&access, token, config, &error), 0);
    return access_check(access, &visitor, true, &error);
}

START_TEST(only_listed_networks_are_let_in)
{
    for (size_t i = 0; i < LENGTH(cases); i++)
        ck_assert_msg(visit(cases[i].network, NULL, cases[i].address, NULL) ==
                          (cases[i].is_allowed ? 0 : -EPERM),
                      "%s in %s", cases[i].address, cases[i].network);
}
END_TEST

START_TEST(a_token_and_a_network_are_both_needed)
{
    ck_assert_int_eq(visit("192.0.2.0/24", "t", "192.0.2.1", "Bearer t"), 0);
    ck_assert_int_eq(visit("192.0.2.0/24", "t", "192.0.2.1", NULL), -ENOKEY);
    ck_assert_int_eq(visit("192.0.2.0/24", "t", "198.51.100.1", "Bearer t"), -EPERM);
}
END_TEST

START_TEST(a_slip_is_no_network)
{
    static const char *const slips[] = { "192.0.2.0/33", "192.0.2.0/",   "192.0.2/24",  "::/129",
                                         "192.0.2.0/-1", "192.0.2.0/8x", "example.org", "" };

    for (size_t i = 0; i < LENGTH(slips); i++)
        ck_assert_msg(!access_is_network(slips[i]), "%s", slips[i]);
}
END_TEST

SUITE("access", only_listed_networks_are_let_in, a_token_and_a_network_are_both_needed,
      a_slip_is_no_network)
