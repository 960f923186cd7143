/*
 * npuprof-webhook TIMEOUT_MS: one attempt of the daemon's to post an alert.
 *
 * Its stdin has a line with the URL and a line with the JSON. It exits with 0, with EX_TEMPFAIL if
 * another attempt could succeed, or with EX_UNAVAILABLE; or SIGALRM ends it at the deadline. It
 * prints the reason for a failure in fixed words, since curl's details and a server's answer can
 * quote the URL.
 */
#include <signal.h>
#include <sys/time.h>
#include <sysexits.h>

#include "base/text.h"
#include "cli/remote/client.h"

static char *read_line(void)
{
    AUTO_FREE char *line = NULL;
    ssize_t size = getline(&line, &(size_t){ 0 }, stdin);

    if (size <= 0)
        return NULL;
    line[size - 1] = '\0';
    return TAKE(line);
}

/* Ends the transfer at the first bytes of an answer's body, which might never end. */
static size_t refuse_body(UNUSED char *data, UNUSED size_t one, UNUSED size_t size,
                          UNUSED void *context)
{
    return 0;
}

static int post(CURL *curl, CURLU *url, struct curl_slist *headers, const char *body)
{
    long status = 0;

    client_set_up_curl(curl, url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, refuse_body);

    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2)
        return EX_OK;
    if (status < 200) {
        fputs(curl_easy_strerror(code), stdout);
        return EX_TEMPFAIL;
    }
    printf("the receiver answered with status %ld", status);
    return status >= 500 || status == 408 || status == 429 ? EX_TEMPFAIL : EX_UNAVAILABLE;
}

static int attempt(const char *address, const char *body)
{
    CURL *curl = curl_easy_init();
    CURLU *url = curl_url();
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    int status = EX_UNAVAILABLE;

    if (!curl || !url || !headers || !curl_slist_append(headers, "Expect:"))
        fputs("out of memory", stdout);
    else if (curl_url_set(url, CURLUPART_URL, address, 0) != CURLUE_OK)
        fputs("its URL is malformed", stdout);
    else
        status = post(curl, url, headers, body);
    curl_easy_cleanup(curl);
    curl_url_cleanup(url);
    curl_slist_free_all(headers);
    return status;
}

int main(int argc, char **argv)
{
    long ms = argc == 2 ? strtol(argv[1], NULL, 10) : 0;

    if (ms <= 0) {
        fputs("npuprof-webhook is started by npuprofd, not by hand\n", stderr);
        return EX_USAGE;
    }
    signal(SIGALRM, SIG_DFL);
    setitimer(ITIMER_REAL, &(struct itimerval){ .it_value = { ms / 1000, ms % 1000 * 1000 } },
              NULL);

    AUTO_FREE char *address = read_line();
    AUTO_FREE char *body = read_line();
    return address && body ? attempt(address, body) : EX_USAGE;
}
