#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "generator.h"
#include "npuprof.h"
#include "proto/arena.h"

#define FIRST_TAKEN 3
#define PAIRS 8
#define LETTER "a message of the program's own"

static struct arena *find_arena(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    void *start = NULL;
    char line[512];

    while (!start && maps && fgets(line, sizeof(line), maps))
        if (strstr(line, "memfd:npuprof") && sscanf(line, "%p", &start) != 1)
            break;
    if (!start)
        errx(1, "no arena is mapped");
    fclose(maps);
    return start;
}

static void scribble(void *memory, size_t size, long seed)
{
    srandom(seed);
    for (char *byte = memory; size--; byte++)
        *byte = (char)random();
}

void scribble_on_header(long seed)
{
    scribble(find_arena(), sizeof(struct arena), seed);
}

void scribble_on_catalog(long seed)
{
    struct arena *arena = find_arena();

    scribble(arena_catalog(arena), ARENA_CATALOG_SIZE, seed);
    arena->catalog_used = ARENA_CATALOG_SIZE / 2;
}

void scribble_on_records(long seed)
{
    scribble(arena_ring_data(find_arena(), RING_SIZE_MIN, 0), RING_SIZE_MIN, seed);
}

void take_descriptors(long unused __attribute__((unused)))
{
    int ends[2];

    for (int fd = FIRST_TAKEN; fd < FIRST_TAKEN + 2 * PAIRS; fd++)
        close(fd);
    for (int pair = 0; pair < PAIRS; pair++)
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) < 0 ||
            write(ends[0], LETTER, sizeof(LETTER)) < 0 ||
            write(ends[1], LETTER, sizeof(LETTER)) < 0)
            err(1, "socketpair");
    npuprof_describe("descriptors", "taken");
}

void check_descriptors(long unused __attribute__((unused)))
{
    char letter[2 * sizeof(LETTER)];

    for (int fd = FIRST_TAKEN; fd < FIRST_TAKEN + 2 * PAIRS; fd++)
        if (read(fd, letter, sizeof(letter)) != sizeof(LETTER) ||
            read(fd, letter, sizeof(letter)) >= 0)
            errx(1, "the agent has used descriptor %d", fd);
}
