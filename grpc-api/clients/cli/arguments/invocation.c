#include "grpc-api/clients/cli/arguments/invocation.h"

#include <string.h>

#include "grpc-api/clients/cli/arguments/spelling.h"

typedef struct {
    const Option *option;
    char *text;
    uint64_t number;
} Given;

/* What protoc-c makes of each entry of a map<string, string>. */
typedef struct {
    ProtobufCMessage base;
    char *key;
    char *value;
} MapEntry;

const Option option_json = {.name = "json", .help = "Print the result as JSON"};

bool pair_check(const char *text, uint64_t *number, GError **error)
{
    if (*text == '=' || !strchr(text, '=') || !g_utf8_validate(text, -1, NULL))
        return fail(error, TINE_ERROR_INVALID, "'%s' is not KEY=VALUE", text);
    return true;
}

bool invocation_reject(Invocation *invocation, GError **error)
{
    invocation->status = EXIT_USAGE;
    return false;
}

bool invocation_misuse(Invocation *invocation, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(TINE_ERROR, TINE_ERROR_INVALID, format, arguments));
    va_end(arguments);
    return invocation_reject(invocation, error);
}

/* Unlike getopt_long(), this knows no abbreviations, which a new option would break. */
const Option *command_find_option(const Command *command, const char *spelling)
{
    for (const Option *const *option = command->options; option && *option; option++)
        if (spelling[1] == '-' ? g_str_equal(spelling + 2, (*option)->name)
                               : spelling[1] == (*option)->letter)
            return *option;
    return NULL;
}

static bool fail_unknown_option(const Command *command, const char *spelling, GError **error)
{
    Suggestion suggestion = {.typed = spelling + 2};
    for (const Option *const *each = command->options; each && *each && *suggestion.typed; each++)
        suggestion_consider(&suggestion, (*each)->name);
    if (suggestion.nearest)
        return fail(error, TINE_ERROR_INVALID, "%s has no option %s (did you mean --%s?)",
                    command->name, spelling, suggestion.nearest);
    return fail(error, TINE_ERROR_INVALID, "%s has no option %s", command->name, spelling);
}

/* An option that needs a value, and has none `attached`, takes the next of `*words`. */
static bool take_option(Invocation *invocation, const char *spelling, char *attached, char ***words,
                        GError **error)
{
    Given given = {.option = command_find_option(invocation->command, spelling), .text = attached};
    if (!given.option)
        return fail_unknown_option(invocation->command, spelling, error);
    if (!given.option->value && attached)
        return fail(error, TINE_ERROR_INVALID, "%s takes no value", spelling);
    if (given.option->value && !attached && **words)
        given.text = *(*words)++;
    if (given.option->value && (!given.text || !*given.text))
        return fail(error, TINE_ERROR_INVALID, "%s needs a value", spelling);
    if (given.option->parse && !given.option->parse(given.text, &given.number, error))
        return fail_context(error, "%s", spelling);
    g_array_append_val(invocation->given, given);
    return true;
}

static bool take_long_option(Invocation *invocation, char *word, char ***words, GError **error)
{
    size_t length = strcspn(word, "=");
    g_autofree char *spelling = g_strndup(word, length);
    return take_option(invocation, spelling, word[length] ? word + length + 1 : NULL, words, error);
}

/* As in "-it" or "-n20". */
static bool take_letters(Invocation *invocation, char *word, char ***words, GError **error)
{
    for (char *letter = word + 1; *letter; letter++) {
        const char spelling[] = {'-', *letter, '\0'};
        const Option *option = command_find_option(invocation->command, spelling);
        if (option && option->value)
            return take_option(invocation, spelling, letter[1] ? letter + 1 : NULL, words, error);
        if (!take_option(invocation, spelling, NULL, words, error))
            return false;
    }
    return true;
}

static bool take_words(Invocation *invocation, char **words, GError **error)
{
    bool options_ended = false;
    bool had_dashes = false;
    while (*words && !invocation->wants_help) {
        char *word = *words++;
        if (options_ended || word[0] != '-' || !word[1]) {
            invocation->arguments[invocation->count++] = word;
            invocation->before_dashes += !had_dashes;
            options_ended |= invocation->command->takes_program && invocation->count == 2;
        } else if (g_str_equal(word, "--")) {
            options_ended = had_dashes = true;
        } else if (g_str_equal(word, "--help") || g_str_equal(word, "-h")) {
            invocation->wants_help = true;
        } else if (!(word[1] == '-' ? take_long_option : take_letters)(invocation, word, &words,
                                                                       error)) {
            return false;
        }
    }
    return true;
}

static bool check_arguments(const Invocation *invocation, GError **error)
{
    const Command *command = invocation->command;
    if (invocation->count < command->least_arguments)
        return fail(error, TINE_ERROR_INVALID, "%s needs %s", command->name, command->arguments);
    if (invocation->count > command->most_arguments)
        return fail(error, TINE_ERROR_INVALID, "unexpected argument '%s'",
                    invocation->arguments[command->most_arguments]);
    /* An empty argument is most often an unset shell variable, which must not turn into a default.
     */
    for (size_t i = 0; i < invocation->count; i++)
        if (!*invocation->arguments[i] &&
            !(command->takes_program && i > MIN(invocation->before_dashes, 1)))
            return fail(error, TINE_ERROR_INVALID, "an argument is empty");
    return true;
}

bool invocation_parse(Invocation *invocation, const Command *command, char **argv, GError **error)
{
    *invocation = (Invocation){
        .command = command,
        .argv = argv,
        .arguments = g_new0(char *, g_strv_length(argv)),
        .given = g_array_new(false, false, sizeof(Given)),
        .owned = g_ptr_array_new_with_free_func(g_free),
    };
    if (!take_words(invocation, argv + 1, error) ||
        !(invocation->wants_help || check_arguments(invocation, error)))
        return invocation_reject(invocation, error);
    return true;
}

void invocation_clear(Invocation *invocation)
{
    g_clear_pointer(&invocation->arguments, g_free);
    g_clear_pointer(&invocation->given, g_array_unref);
    g_clear_pointer(&invocation->owned, g_ptr_array_unref);
}

static const Given *invocation_find(const Invocation *invocation, const char *option)
{
    for (size_t i = invocation->given->len; i > 0; i--) {
        const Given *given = &g_array_index(invocation->given, Given, i - 1);
        if (g_str_equal(given->option->name, option))
            return given;
    }
    return NULL;
}

bool invocation_has(const Invocation *invocation, const char *option)
{
    return invocation_find(invocation, option) != NULL;
}

char *invocation_text(const Invocation *invocation, const char *option)
{
    const Given *given = invocation_find(invocation, option);
    return given ? given->text : "";
}

uint64_t invocation_number(const Invocation *invocation, const char *option)
{
    const Given *given = invocation_find(invocation, option);
    return given ? given->number : 0;
}

static void *invocation_own(Invocation *invocation, void *memory)
{
    g_ptr_array_add(invocation->owned, memory);
    return memory;
}

char **invocation_texts(Invocation *invocation, const char *option, size_t *count)
{
    char **texts = g_new(char *, invocation->given->len);
    g_ptr_array_add(invocation->owned, texts);
    *count = 0;
    for (size_t i = 0; i < invocation->given->len; i++) {
        const Given *given = &g_array_index(invocation->given, Given, i);
        if (g_str_equal(given->option->name, option))
            texts[(*count)++] = given->text;
    }
    return texts;
}

void invocation_put(Invocation *invocation, ProtobufCMessage *request, const char *field,
                    const char *key, const char *value)
{
    const ProtobufCFieldDescriptor *map =
        protobuf_c_message_descriptor_get_field_by_name(request->descriptor, field);
    size_t *count = G_STRUCT_MEMBER_P(request, map->quantifier_offset);
    MapEntry ***entries = G_STRUCT_MEMBER_P(request, map->offset);
    /* Room for one from each option, and one of the verb's own. */
    size_t room = invocation->given->len + 1;
    if (!*entries)
        *entries = invocation_own(invocation, g_new0(MapEntry *, room));

    size_t i = 0;
    while (i < *count && !g_str_equal((*entries)[i]->key, key))
        i++;
    g_assert(i < room);
    MapEntry *entry = invocation_own(invocation, g_new(MapEntry, 1));
    protobuf_c_message_init(map->descriptor, entry);
    entry->key = invocation_own(invocation, g_strdup(key));
    entry->value = invocation_own(invocation, g_strdup(value));
    (*entries)[i] = entry;
    *count = MAX(*count, i + 1);
}

void invocation_put_pairs(Invocation *invocation, ProtobufCMessage *request, const char *field,
                          const char *option)
{
    for (size_t i = 0; i < invocation->given->len; i++) {
        const Given *given = &g_array_index(invocation->given, Given, i);
        if (!g_str_equal(given->option->name, option))
            continue;
        g_auto(GStrv) pair = g_strsplit(given->text, "=", 2);
        const char *value = pair[1] ? pair[1] : g_getenv(pair[0]);
        if (value)
            invocation_put(invocation, request, field, pair[0], value);
    }
}
