/* The configuration file. */
#include "base/config/access.h"
#include "base/config/config.h"
#include "base/config/endpoint.h"
#include "tests/fuzz/fuzz.h"

__typeof__(getaddrinfo) __real_getaddrinfo, __wrap_getaddrinfo;

/* Made-up names must not reach a name server. */
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **ret)
{
    struct addrinfo numeric = *hints;

    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, port, &numeric, ret);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *path = scratch_path("npuprofd.conf");
    AUTO_FCLOSE FILE *file = fopen(path, "we");
    json_auto_t *config = json_object();
    AUTO(access) access = NULL;
    struct error error = { 0 };

    REQUIRE(file && fwrite(data, 1, size, file) == size && fflush(file) == 0);

    int r = config_read(config, path, false, &error);
    require_explained(r, &error);
    REQUIRE(r == 0 || strstr(error.message, path));
    REQUIRE(r < 0 || access_new(&access, NULL, config, &error) == 0);
    return 0;
}
