#include "analysis/plan/clients.h"

#include <sys/param.h>

/*
 * The recorded gaps in their order, which a load tester with the same seed would send again.
 * Further ones are drawn in runs, which keeps the bursts. Poisson's if the load did not come at a
 * rate. Only their proportions count.
 */
static double draw_gap(struct clients *clients)
{
    const struct load *load = clients->load;
    size_t count = load->sample.count;
    bool draws = clients->offered.redraws_gaps || clients->made >= count;

    if (count == 0 || !load->is_steady)
        return clients->made ? random_exponential(&clients->random) : 0;
    if (draws && (!clients->made || random_share(&clients->random) * cbrt((double)count) < 1))
        clients->gap_index = random_below(&clients->random, count);

    const struct call *other = &load->sample.items[clients->gap_index++ % count];
    return clients->made ? (double)other->pause_ns : 0;
}

/*
 * A load tester stretches its gaps to the exact rate, with one before the first call. This tries
 * them on a copy.
 */
static double gap_scale(struct clients trial)
{
    double sum = 0;

    for (; trial.made < trial.offered.requests; trial.made++)
        sum += draw_gap(&trial);
    sum *= 1 + random_exponential(&trial.random) / (double)trial.made;
    return sum > 0 ? (double)trial.made * NS_PER_S / trial.offered.requests_per_s / sum : 0;
}

static int64_t next_gap_ns(struct clients *clients)
{
    if (clients->offered.clients)
        return clients->opening_gap_ns;
    return (int64_t)fmin(draw_gap(clients) * clients->gap_scale, 1e14);
}

bool clients_init(struct clients *clients, const struct load *load, struct offered_load offered,
                  uint64_t seed)
{
    bool is_recorded = !offered.requests;

    *clients = (struct clients){
        load,
        is_recorded ? (struct offered_load){ 0, load->clients, load->calls.count } : offered,
        { ~seed },
        is_recorded,
        spool_open(&load->calls),
        .sent_ns = TIME_UNKNOWN,
        .opening_gap_ns = load->opening_gap_ns,
    };
    if (offered.clients && !load->has_opening)
        clients->opening_gap_ns =
            (int64_t)((double)load->opening_gap_ns * random_share(&clients->random));
    if (offered.requests_per_s)
        clients->gap_scale = gap_scale(*clients);
    clients->answers_ns = calloc(clients->offered.clients + 1, sizeof(*clients->answers_ns));
    return clients->answers_ns;
}

void clients_clear(struct clients *clients)
{
    free(clients->answers_ns);
}

/* The sample's lengths, in their order, at other times. */
static struct call make_up(struct clients *clients)
{
    const struct load *load = clients->load;
    struct call call = load->sample.items[clients->made % load->sample.count];

    call.pause_ns = load->clients ? call.pause_ns : 0;
    call.arrived_ns = clients->arrived_ns + next_gap_ns(clients);
    if (clients->made < (size_t)clients->offered.clients)
        call.frontend_ns = load->opening_frontend_ns;
    return call;
}

const struct call *clients_peek(struct clients *clients)
{
    size_t count = clients->offered.clients;
    bool awaits_answer = count && clients->made >= count;

    if (clients->has_next)
        return &clients->next;
    if (clients->made == clients->offered.requests ||
        (awaits_answer && clients->answers <= clients->made - count))
        return NULL;

    const struct call *recorded = clients->is_recorded ? spool_next(&clients->recorded) : NULL;
    struct call call = recorded ? *recorded : make_up(clients);
    if (awaits_answer)
        call.arrived_ns = clients->answers_ns[clients->made % count] + call.pause_ns;
    clients->made++;
    clients->arrived_ns = call.arrived_ns = time_clamp(call.arrived_ns);
    clients->sent_ns = MAX(clients->sent_ns, call.arrived_ns + call.frontend_ns);
    clients->next = call;
    clients->has_next = true;
    return &clients->next;
}

void clients_answer(struct clients *clients, int64_t time_ns)
{
    if (clients->offered.clients)
        clients->answers_ns[clients->answers++ % clients->offered.clients] = time_ns;
}
