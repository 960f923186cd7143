#include "cli/views/screen.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/text.h"
#include "cli/views/language.h"
#include "cli/views/terminal.h"

/* The alternate screen, with no cursor; and back. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP };
static struct termios original;
static bool has_keyboard;

bool screen_is_available(void)
{
    pid_t foreground = tcgetpgrp(STDOUT_FILENO);

    return isatty(STDOUT_FILENO) && !text_equal(getenv("TERM") ?: "dumb", "dumb") &&
           (foreground < 0 || foreground == getpgrp());
}

/* These two run in a signal handler too. */
static void take_over(void)
{
    struct termios quiet = original;

    quiet.c_lflag &= ~(ECHO | ICANON);
    quiet.c_cc[VMIN] = 1;
    quiet.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &quiet);
    UNUSED ssize_t written = write(STDOUT_FILENO, ENTER, sizeof(ENTER) - 1);
}

static void give_back(void)
{
    UNUSED ssize_t written = write(STDOUT_FILENO, LEAVE, sizeof(LEAVE) - 1);

    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
}

/* It acts at once, even in a call to a daemon that hangs. Only a stop comes back from raise(). */
static void on_signal(int number)
{
    struct sigaction ours;
    int saved_errno = errno;

    give_back();
    sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
    raise(number);
    sigaction(number, &ours, NULL);
    take_over();
    errno = saved_errno;
}

static void on_resize(UNUSED int number)
{
}

static void handle_signals(void (*handler)(int))
{
    struct sigaction action = { .sa_handler = handler, .sa_flags = SA_NODEFER | SA_RESTART }, old;

    for (size_t i = 0; i < LENGTH(caught); i++)
        if (sigaction(caught[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(caught[i], &action, NULL);
}

void screen_enter(void)
{
    has_keyboard = tcgetattr(STDIN_FILENO, &original) == 0;
    handle_signals(on_signal);
    signal(SIGWINCH, on_resize);
    take_over();
}

void screen_leave(void)
{
    fflush(stdout);
    give_back();
    handle_signals(SIG_DFL);
}

/* Tables print on stdout, which glibc lets a program point elsewhere. NULL without memory. */
static char *render(void (*print)(const json_t *value), const json_t *value)
{
    char *text = NULL;
    size_t size;
    FILE *terminal = stdout, *memory = open_memstream(&text, &size);

    if (!memory)
        return NULL;
    stdout = memory;
    print(value);
    stdout = terminal;
    fclose(memory);
    return text;
}

static int count_lines(const char *text)
{
    int count = 0;

    for (; *text; text++)
        count += *text == '\n';
    return count;
}

void screen_draw(void (*print)(const json_t *value), const json_t *value)
{
    AUTO_FREE char *text = render(print, value);
    struct winsize size = { 0 };
    char *rest = text, notice[64];

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);

    int rows = size.ws_row ?: 24, columns = size.ws_col ?: 80, lines = count_lines(text ?: "");
    snprintf(notice, sizeof(notice), "... and %d more lines", lines - rows + 1);
    fputs(HOME, stdout);
    for (int row = 1; row <= lines && row <= rows; row++) {
        const char *line = row == rows && lines > rows ? PHRASE(notice) : strsep(&rest, "\n");

        printf(ERASE_LINE "%.*s%s", (int)terminal_fit(line, columns), line, row < rows ? "\n" : "");
    }
    fputs(lines < rows ? ERASE_BELOW : "", stdout);
    fflush(stdout);
}

bool screen_wait(int timeout_ms)
{
    struct pollfd keyboard = { has_keyboard ? STDIN_FILENO : -1, POLLIN };
    char keys[64];

    if (poll(&keyboard, 1, timeout_ms) <= 0)
        return true;

    ssize_t count = read(STDIN_FILENO, keys, sizeof(keys));
    return count > 0 && !memchr(keys, 'q', count) && !memchr(keys, 'Q', count);
}
