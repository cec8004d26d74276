#include "engine/network/rules/rule.h"

enum {
    LABEL_LENGTH_LIMIT = 63
};

bool host_name_is_valid(const char *name)
{
    if (strlen(name) > NAME_LENGTH_LIMIT)
        return false;
    for (const char *label = name;;) {
        size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (length == 0 || length > LABEL_LENGTH_LIMIT || label[0] == '-')
            return false;
        if (label[length] != '.')
            return label[length] == '\0' && strspn(label, "0123456789") < length;
        label += length + 1;
    }
}

bool host_name_is_in(const char *name, const char *zone)
{
    if (!g_str_has_suffix(name, zone))
        return false;
    size_t before = strlen(name) - strlen(zone);
    return before == 0 || name[before - 1] == '.';
}

bool host_name_is_local(const char *name)
{
    static const char *const zones[] = {"localhost", "localdomain", "local", "internal", "arpa",
                                        "corp",      "home",        "lan",   NULL};
    const char *dot = strrchr(name, '.');
    return !dot || g_strv_contains(zones, dot + 1);
}

static bool port_parse(const char *text, uint16_t *port, GError **error)
{
    uint64_t number;
    if (!g_ascii_string_to_unsigned(text, 10, 1, UINT16_MAX, &number, NULL))
        return fail(error, TINE_ERROR_INVALID, "the port must be a number from 1 to 65535");
    *port = number;
    return true;
}

/* Cuts the port and any brackets off `text`, in place. */
static bool port_split(char *text, uint16_t *port, GError **error)
{
    char *colon = strrchr(text, ':');
    bool has_port = colon && (colon == strchr(text, ':') || colon[-1] == ']');
    if (has_port)
        *colon = '\0';
    if (text[0] == '[' && g_str_has_suffix(text, "]")) {
        text[0] = text[strlen(text) - 1] = ' ';
        g_strstrip(text);
    }
    return !has_port || port_parse(colon + 1, port, error);
}

/* `size` is what follows the slash, or NULL. */
static bool range_parse(const Address *address, bool written_as_v6, const char *size, Rule *rule,
                        GError **error)
{
    unsigned most = written_as_v6 ? ADDRESS_BITS : ADDRESS_V4_BITS;
    uint64_t bits = most;
    if (size && !g_ascii_string_to_unsigned(size, 10, 0, most, &bits, NULL))
        return fail(error, TINE_ERROR_INVALID, "the size of a range must be from /0 to /%u", most);

    rule->kind = RULE_RANGE;
    rule->range = range_around(address, bits + ADDRESS_BITS - most);
    if (IN6_ARE_ADDR_EQUAL(&rule->range.first, address))
        return true;
    g_autofree char *meant = rule_format(rule);
    return fail(error, TINE_ERROR_INVALID, "a range begins at its first address, as in %s", meant);
}

static bool name_parse(char *text, Rule *rule, GError **error)
{
    if (g_str_equal(text, "public")) {
        rule->kind = RULE_PUBLIC;
        return true;
    }
    if (g_str_has_suffix(text, "."))
        text[strlen(text) - 1] = '\0';
    bool wild = g_str_has_prefix(text, "*.");
    const char *name = wild ? text + 2 : text;
    if (strchr(name, '*'))
        return fail(error, TINE_ERROR_INVALID,
                    "a wildcard looks like *.example.com, and the whole internet is 'public'");
    if (!g_str_is_ascii(name))
        return fail(error, TINE_ERROR_INVALID, "give an international name in its xn-- form");
    if (!host_name_is_valid(name) || strlen(text) > NAME_LENGTH_LIMIT ||
        g_str_equal(text, "public"))
        return fail(error, TINE_ERROR_INVALID,
                    "it is not a name, a wildcard, an address, a range or 'public'");
    rule->kind = wild ? RULE_WILDCARD : RULE_NAME;
    g_strlcpy(rule->name, wild ? text + 1 : text, sizeof rule->name);
    return true;
}

static bool url_refuse(const char *url, GError **error)
{
    g_autofree char *host = NULL;
    int port = -1;
    g_uri_split(url, G_URI_FLAGS_ENCODED, NULL, NULL, &host, &port, NULL, NULL, NULL, NULL);
    Rule meant = {.kind = RULE_NAME, .name = "example.com", .port = MAX(port, 0)};
    if (host && host_name_is_valid(host))
        g_strlcpy(meant.name, host, sizeof meant.name);
    g_autofree char *hint = rule_format(&meant);
    return fail(error, TINE_ERROR_INVALID, "give a host and not a URL, as in %s", hint);
}

bool rule_parse(const char *text, Rule *rule, GError **error)
{
    *rule = (Rule){0};
    g_autofree char *host = g_ascii_strdown(text, -1);
    if (strstr(host, "://"))
        return url_refuse(host, error);
    if (!port_split(host, &rule->port, error))
        return false;

    char *slash = strchr(host, '/');
    if (slash)
        *slash = '\0';
    Address address;
    if (address_parse(host, &address))
        return range_parse(&address, strchr(host, ':'), slash ? slash + 1 : NULL, rule, error);
    if (slash && host_name_is_valid(host))
        return fail(error, TINE_ERROR_INVALID, "give a host without a path, as in %s", host);
    if (slash)
        return fail(error, TINE_ERROR_INVALID, "a range looks like 192.0.2.0/24");
    return name_parse(host, rule, error);
}

static const char *name_find_reason(const Rule *rule)
{
    if (host_name_is_in(rule->name, "localhost"))
        return "in a guest, that name is the guest itself; the host's loopback is " HOST_NAME;
    if (host_name_is_in(rule->name, "tine.internal") && !g_str_equal(rule->name, HOST_NAME))
        return "the only name under tine.internal is " HOST_NAME ", which needs a rule of its own";
    if (host_name_is_in(rule->name, "in-addr.arpa") || host_name_is_in(rule->name, "ip6.arpa"))
        return "a reverse look-up is allowed by a rule for its address";
    return NULL;
}

/* A name may resolve into the guest's network or the private stand-ins, where the host's own
 * network happens to use them. A rule for the range opens those. */
static const char *range_find_reason(const Range *range)
{
    uint32_t v4 = address_get_v4(&range->first);
    bool is_single = range->bits == ADDRESS_BITS;
    if (IN_MULTICAST(v4) || IN6_IS_ADDR_MULTICAST(&range->first) ||
        (is_single && v4 == INADDR_BROADCAST))
        return "a guest cannot send to multicast or broadcast addresses";
    if (is_single && !address_is_unicast(&range->first))
        return "no host has that address; the whole internet is 'public'";
    if (is_single && (v4 == GATEWAY_V4 || v4 == NAME_SERVER_V4 || v4 == GUEST_V4))
        return "that address is on the guest's own network; the host's loopback is " HOST_NAME
               ", and a name that resolves there on the host needs 10.0.2.0/24";
    if (is_single && v4 - PRIVATE_STAND_INS_V4 < STAND_IN_COUNT)
        return "in a guest, that address stands for a name; allow the name, and also 198.18.0.0/15 "
               "if it resolves there on the host";
    if (v4 - PUBLIC_STAND_INS_V4 < STAND_IN_COUNT)
        return "in a guest, the addresses in 28.198.0.0/15 stand for names; allow the name";
    return NULL;
}

bool rule_check_can_match(const Rule *rule, GError **error)
{
    const char *reason =
        rule->kind == RULE_RANGE ? range_find_reason(&rule->range) : name_find_reason(rule);
    return !reason || fail(error, TINE_ERROR_INVALID, "it can never match: %s", reason);
}

static void range_append(GString *text, const Range *range, bool before_port)
{
    bool v4 = address_is_v4(&range->first);
    g_autofree char *first = address_format(&range->first);
    g_string_append(text, first);
    if (range->bits < ADDRESS_BITS)
        g_string_append_printf(text, "/%u",
                               range->bits - (v4 ? ADDRESS_BITS - ADDRESS_V4_BITS : 0));
    if (before_port && !v4)
        g_string_append_c(g_string_prepend_c(text, '['), ']');
}

char *rule_format(const Rule *rule)
{
    GString *text = g_string_new(rule->kind == RULE_WILDCARD ? "*" : "");
    if (rule->kind == RULE_RANGE)
        range_append(text, &rule->range, rule->port != 0);
    else
        g_string_append(text, rule->kind == RULE_PUBLIC ? "public" : rule->name);
    if (rule->port != 0)
        g_string_append_printf(text, ":%u", rule->port);
    return g_string_free(text, false);
}
