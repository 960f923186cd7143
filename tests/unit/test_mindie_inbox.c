#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "agent/mindie/inbox.h"
#include "suite.h"

#define WRITERS 4
#define LETTERS 30000 /* of each writer: together, many laps of the ring */
#define TEXT_SIZE 700

static uint64_t received, next_number[WRITERS];
static _Atomic int finished;

static const char *text_for(char text[static TEXT_SIZE], uint32_t writer, uint64_t number)
{
    size_t size = number * 37 % TEXT_SIZE;

    memset(text, 'a' + (int)((writer + number) % 26), size);
    text[size] = '\0';
    return text;
}

static void *write_letters(void *writer)
{
    char text[TEXT_SIZE];

    for (uint64_t number = 0; number < LETTERS; number++)
        inbox_put(&(struct mindie_event){ "name", "", text_for(text, *(uint32_t *)writer, number),
                                          .end_ns = number, .tid = *(uint32_t *)writer });
    finished++;
    return NULL;
}

static void check_letter(const struct mindie_event *event)
{
    char text[TEXT_SIZE];

    if (event->tid >= WRITERS || event->end_ns < next_number[event->tid] ||
        strcmp(event->name, "name") != 0 || event->domain[0] ||
        strcmp(event->text, text_for(text, event->tid, event->end_ns)) != 0)
        ck_abort_msg("letter %llu is damaged or out of order", (unsigned long long)received);
    next_number[event->tid] = event->end_ns + 1;
    received++;
}

START_TEST(every_letter_arrives_whole_and_in_order_or_is_counted)
{
    pthread_t threads[WRITERS];
    uint32_t numbers[WRITERS];
    uint64_t full, too_large;

    ck_assert(inbox_create());
    for (uint32_t i = 0; i < WRITERS; i++) {
        numbers[i] = i;
        ck_assert_int_eq(pthread_create(&threads[i], NULL, write_letters, &numbers[i]), 0);
    }
    while (finished < WRITERS) {
        inbox_drain(check_letter);
        sched_yield();
    }
    for (uint32_t i = 0; i < WRITERS; i++)
        pthread_join(threads[i], NULL);

    ck_assert_uint_eq(inbox_drain(check_letter), 0);
    inbox_take_drops(&full, &too_large);
    ck_assert_uint_gt(received, 0);
    ck_assert_uint_eq(received + full, WRITERS * LETTERS);
    ck_assert_uint_eq(too_large, 0);
}
END_TEST

START_TEST(a_full_inbox_keeps_the_oldest_and_is_then_usable_again)
{
    uint64_t full, too_large, lost = 0;
    uint32_t writer = 0;

    ck_assert(inbox_create());
    for (int lap = 1; lap <= 3; lap++) {
        uint64_t before = received;

        next_number[0] = 0;
        write_letters(&writer);
        inbox_drain(check_letter);
        inbox_take_drops(&full, &too_large);
        lost += full;
        ck_assert_uint_gt(full, 0);
        ck_assert_uint_gt(received - before, (4u << 20) / (TEXT_SIZE + 64));
        ck_assert_uint_eq(received + lost, lap * LETTERS);
    }
}
END_TEST

SUITE("mindie_inbox", every_letter_arrives_whole_and_in_order_or_is_counted,
      a_full_inbox_keeps_the_oldest_and_is_then_usable_again)
