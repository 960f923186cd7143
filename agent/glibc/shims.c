/*
 * What the headers of a newer glibc call, and 2.28 lacks. Each is private to the library that holds
 * it. The headers that declare these stay out, since it is they that rename the calls.
 */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHIM(declaration)                              \
    __attribute__((visibility("hidden"))) declaration; \
    declaration

/* Functions from 2.33. On both architectures, glibc's struct is the kernel's. */

SHIM(int fstat64(int fd, struct stat *ret))
{
    return syscall(SYS_fstat, fd, ret);
}

SHIM(int stat64(const char *path, struct stat *ret))
{
    return syscall(SYS_newfstatat, AT_FDCWD, path, ret, 0);
}

/* From 2.38. They differ from the old only in reading "0b" in base 0 or 2. */

long strtol(const char *text, char **end, int base);
long long strtoll(const char *text, char **end, int base);
unsigned long strtoul(const char *text, char **end, int base);

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
SHIM(long __isoc23_strtol(const char *text, char **end, int base))
{
    return strtol(text, end, base);
}

SHIM(long long __isoc23_strtoll(const char *text, char **end, int base))
{
    return strtoll(text, end, base);
}

SHIM(unsigned long __isoc23_strtoul(const char *text, char **end, int base))
{
    return strtoul(text, end, base);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
