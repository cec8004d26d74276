#include "cow-store/base/quantity.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#define DIGITS "0123456789"
#define SIZE_LETTERS "BKMGTPE"

/* A number with a fraction is `digits / scale`, which keeps "0.1" exact. */
typedef struct {
    uint64_t digits;
    uint64_t scale;
    bool overflowed;
} Decimal;

static const struct {
    const char *name;
    uint64_t ms;
} time_units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};

bool number_parse(const char *text, uint64_t least, uint64_t most, uint64_t *number, GError **error)
{
    if (!g_ascii_string_to_unsigned(text, 10, least, most, number, NULL))
        return fail(error, TINE_ERROR_INVALID,
                    "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, least, most);
    return true;
}

static bool decimal_take_digits(Decimal *decimal, const char **text, uint64_t scale_step)
{
    const char *start = *text;
    for (; g_ascii_isdigit(**text); (*text)++)
        decimal->overflowed |=
            __builtin_mul_overflow(decimal->digits, 10, &decimal->digits) ||
            __builtin_add_overflow(decimal->digits, **text - '0', &decimal->digits) ||
            __builtin_mul_overflow(decimal->scale, scale_step, &decimal->scale);
    return *text > start;
}

/* Moves `*text` past "12" or "12.5". */
static bool decimal_take(Decimal *decimal, const char **text)
{
    *decimal = (Decimal){.scale = 1};
    if (!decimal_take_digits(decimal, text, 1))
        return false;
    if (**text != '.')
        return true;
    (*text)++;
    return decimal_take_digits(decimal, text, 10);
}

/* Rounds up, so that no positive amount becomes 0. False on overflow. */
static bool decimal_add_to(const Decimal *decimal, uint64_t unit, uint64_t *sum)
{
    if (decimal->overflowed)
        return false;
    __uint128_t amount =
        ((__uint128_t)decimal->digits * unit + decimal->scale - 1) / decimal->scale;
    return !__builtin_add_overflow(*sum, amount, sum);
}

/* 0 if `name` is no unit. */
static uint64_t size_unit(const char *name)
{
    if (!*name || g_ascii_strcasecmp(name, "B") == 0)
        return 1;
    const char *letter = strchr(&SIZE_LETTERS[1], g_ascii_toupper(*name));
    const char *rest = name + 1;
    if (!letter || (*rest && g_ascii_strcasecmp(rest, "B") && g_ascii_strcasecmp(rest, "iB")))
        return 0;
    return UINT64_C(1) << (10 * (strlen(SIZE_LETTERS) - strlen(letter)));
}

bool size_parse(const char *text, uint64_t *bytes, GError **error)
{
    Decimal decimal;
    const char *rest = text;
    uint64_t unit = decimal_take(&decimal, &rest) ? size_unit(rest) : 0;
    if (unit == 0 || (unit == 1 && decimal.scale > 1))
        return fail(error, TINE_ERROR_INVALID, "'%s' is not a size such as 512M or 2G", text);
    *bytes = 0;
    if (!decimal_add_to(&decimal, unit, bytes))
        return fail(error, TINE_ERROR_INVALID, "'%s' is too large", text);
    if (*bytes == 0)
        return fail(error, TINE_ERROR_INVALID, "a size must be more than 0");
    return true;
}

/* Moves `*text` past a unit. 0 if there is none. */
static uint64_t time_unit_take(const char **text)
{
    size_t length = strcspn(*text, DIGITS);
    for (size_t i = 0; i < G_N_ELEMENTS(time_units); i++) {
        if (strlen(time_units[i].name) == length && g_str_has_prefix(*text, time_units[i].name)) {
            *text += length;
            return time_units[i].ms;
        }
    }
    return 0;
}

bool duration_parse(const char *text, uint64_t *duration_ms, GError **error)
{
    bool bare = text[strspn(text, DIGITS ".")] == '\0';
    g_autofree char *with_unit = g_strconcat(text, bare ? "s" : "", NULL);
    uint64_t previous_unit = UINT64_MAX;
    *duration_ms = 0;
    for (const char *rest = with_unit; *rest;) {
        Decimal decimal;
        uint64_t unit = decimal_take(&decimal, &rest) ? time_unit_take(&rest) : 0;
        if (unit == 0 || unit >= previous_unit)
            return fail(error, TINE_ERROR_INVALID, "'%s' is not a duration such as 30s or 1h30m",
                        text);
        if (!decimal_add_to(&decimal, unit, duration_ms))
            return fail(error, TINE_ERROR_INVALID, "'%s' is too long", text);
        previous_unit = unit;
    }
    return true;
}

bool signal_parse(const char *text, uint64_t *number, GError **error)
{
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int candidate = 1; candidate < NSIG; candidate++) {
        const char *known = sigabbrev_np(candidate);
        if (known && g_ascii_strcasecmp(known, name) == 0) {
            *number = (uint64_t)candidate;
            return true;
        }
    }
    return number_parse(text, 1, NSIG - 1, number, NULL) ||
           fail(error, TINE_ERROR_INVALID, "'%s' is not a signal such as TERM or 15", text);
}

char *size_format(uint64_t bytes)
{
    if (bytes < 1024)
        return g_strdup_printf("%" PRIu64 " B", bytes);
    double amount = (double)bytes;
    const char *letter = SIZE_LETTERS;
    for (; amount >= 1023.5; letter++)
        amount /= 1024;
    int decimals = amount < 9.95 && amount != (int)amount;
    return g_strdup_printf("%.*f %ciB", decimals, amount, *letter);
}

char *duration_format(uint64_t duration_ms)
{
    size_t i = 0;
    while (time_units[i].ms > MAX(duration_ms, 1000))
        i++;
    return g_strdup_printf("%" PRIu64 "%s", duration_ms / time_units[i].ms, time_units[i].name);
}
