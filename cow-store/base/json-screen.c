#include "cow-store/base/json-screen.h"

#include <glib.h>

#define DIGITS "0123456789"
#define SPACES " \t\r\n"

enum {
    DEPTH_MAX = 32,
    VALUES_MAX = 100 * 1000,
    UNIT_ESCAPE_LENGTH = sizeof "\\u0000" - 1,
};

/* The code unit of a \uXXXX at `text`, or -1. */
static int unit_read(const char *text, const char *end)
{
    if (end - text < UNIT_ESCAPE_LENGTH || text[0] != '\\' || text[1] != 'u')
        return -1;
    int unit = 0;
    for (int i = 2; i < UNIT_ESCAPE_LENGTH; i++) {
        if (!g_ascii_isxdigit(text[i]))
            return -1;
        unit = unit * 16 + g_ascii_xdigit_value(text[i]);
    }
    return unit;
}

/* Returns the length of the escape at `text`, or 0 if JSON has no such escape. */
static size_t escape_screen(char *text, const char *end)
{
    int unit = unit_read(text, end);
    if (unit < 0)
        return end - text > 1 && text[1] && strchr("\"\\/bfnrt", text[1]) ? 2 : 0;
    if ((unit & ~0x3ff) == 0xd800 && (unit_read(text + UNIT_ESCAPE_LENGTH, end) & ~0x3ff) == 0xdc00)
        return (size_t)2 * UNIT_ESCAPE_LENGTH;
    if ((unit & ~0x7ff) == 0xd800) {
        static const char replacement[] = {'f', 'f', 'f', 'd'};
        memcpy(text + 2, replacement, sizeof replacement);
    }
    return UNIT_ESCAPE_LENGTH;
}

typedef struct {
    char *next;
    const char *end;
    int values;
} Screen;

/* These pass over what they name, and say whether it was there. */

static bool screen_one_of(Screen *screen, const char *characters)
{
    bool found = screen->next < screen->end && *screen->next && strchr(characters, *screen->next);
    screen->next += found;
    return found;
}

static bool screen_some_of(Screen *screen, const char *characters)
{
    const char *start = screen->next;
    while (screen_one_of(screen, characters))
        continue;
    return screen->next > start;
}

static bool screen_token(Screen *screen, const char *token)
{
    screen_some_of(screen, SPACES);
    size_t length = strlen(token);
    bool found =
        (size_t)(screen->end - screen->next) >= length && memcmp(screen->next, token, length) == 0;
    screen->next += found ? length : 0;
    return found;
}

static bool screen_number(Screen *screen)
{
    screen_one_of(screen, "-");
    if (!screen_one_of(screen, "0") && !screen_some_of(screen, DIGITS))
        return false;
    if (screen_one_of(screen, ".") && !screen_some_of(screen, DIGITS))
        return false;
    if (!screen_one_of(screen, "eE"))
        return true;
    screen_one_of(screen, "+-");
    return screen_some_of(screen, DIGITS);
}

static bool screen_rest_of_string(Screen *screen)
{
    while (screen->next < screen->end && *screen->next != '"') {
        size_t length = *screen->next == '\\' ? escape_screen(screen->next, screen->end) : 1;
        if (length == 0)
            return false;
        screen->next += length;
    }
    return screen_one_of(screen, "\"");
}

static bool screen_value(Screen *screen, int depth);

static bool screen_members(Screen *screen, bool are_named, int depth)
{
    const char *closing = are_named ? "}" : "]";
    if (screen_token(screen, closing))
        return true;
    do {
        if (are_named && !(screen_token(screen, "\"") && screen_rest_of_string(screen) &&
                           screen_token(screen, ":")))
            return false;
        if (!screen_value(screen, depth))
            return false;
    } while (screen_token(screen, ","));
    return screen_token(screen, closing);
}

static bool screen_value(Screen *screen, int depth)
{
    if (++screen->values > VALUES_MAX)
        return false;
    if (screen_token(screen, "\""))
        return screen_rest_of_string(screen);
    bool is_object = screen_token(screen, "{");
    if (is_object || screen_token(screen, "["))
        return depth < DEPTH_MAX && screen_members(screen, is_object, depth + 1);
    return screen_token(screen, "true") || screen_token(screen, "false") ||
           screen_token(screen, "null") || screen_number(screen);
}

bool json_screen(char *text, size_t size)
{
    Screen screen = {text, text + size, 0};
    if (!screen_value(&screen, 0))
        return false;
    screen_some_of(&screen, SPACES);
    return screen.next == screen.end;
}
