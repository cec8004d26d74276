/* Completion has no tables of its own for each verb. It reads the words that help shows for a
 * verb's arguments and for an option's value, such as VM, FILE or kvm|tcg. */
#include "grpc-api/clients/cli/completion.h"

#include <stdio.h>
#include <string.h>

#include "grpc-api/clients/cli/commands.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

enum {
    VM = 1 << 0,
    SNAPSHOT = 1 << 1,
    IMAGE = 1 << 2,
    RECORDING = 1 << 3,
};

static const struct {
    const char *word;
    unsigned kinds;
    const char *suffix; /* of each name */
    const char *paths;
} placeholders[] = {
    {"VM", VM, "", "none"},
    {"SNAPSHOT", SNAPSHOT, "", "none"},
    {"RECORDING", RECORDING, "", "none"},
    {"REF", VM | SNAPSHOT | IMAGE | RECORDING, "", "none"},
    {"SRC", VM, ":", "files"},
    {"DST", VM, ":", "files"},
    {"FILE", 0, "", "files"},
    {"SOURCE", 0, "", "files"},
    {"DIR", 0, "", "folders"},
};

typedef struct {
    const char *begun; /* the word under the cursor */
    const char *paths;
    GString *offers;
} Completion;

static void offer(Completion *completion, const char *word, const char *description)
{
    g_autofree char *quoted = text_quote_word(word);
    if (g_str_has_prefix(word, completion->begun) && g_str_equal(quoted, word))
        g_string_append_printf(completion->offers, "%s %s\n", word, description);
}

/* `kind` is as in vm/NAME, which is offered once it has been typed. */
static void offer_name(Completion *completion, const char *kind, const char *name,
                       const char *suffix)
{
    g_autofree char *qualifier = g_strconcat(kind, "/", NULL);
    bool qualified = g_str_has_prefix(completion->begun, qualifier);
    g_autofree char *word = g_strconcat(qualified ? qualifier : "", name, suffix, NULL);
    offer(completion, word, kind);
}

static void offer_names(Completion *completion, unsigned kinds, const char *suffix)
{
    Tine__V1__Kind vms = TINE__V1__KIND__KIND_VM;
    Tine__V1__ListRequest request = TINE__V1__LIST_REQUEST__INIT;
    request.kinds = &vms;
    request.n_kinds = kinds == VM;
    auto_message Tine__V1__ListResponse *all =
        rpc_connect_if_running(NULL) ? rpc_call(VMS, "List", &request.base, NULL) : NULL;
    if (!all)
        return;
    for (size_t i = 0; kinds & VM && i < all->n_vms; i++)
        offer_name(completion, "vm", all->vms[i]->name, suffix);
    for (size_t i = 0; kinds & SNAPSHOT && i < all->n_snapshots; i++)
        offer_name(completion, "snapshot", all->snapshots[i]->name, suffix);
    for (size_t i = 0; kinds & IMAGE && i < all->n_images; i++)
        offer_name(completion, "image", all->images[i]->name, suffix);
    for (size_t i = 0; kinds & RECORDING && i < all->n_recordings; i++)
        offer_name(completion, "recording", all->recordings[i]->name, suffix);
}

/* `placeholder` is as help shows it, such as "[REF]" or "VM...". */
static void offer_values(Completion *completion, const char *placeholder)
{
    g_autofree char *word = g_strstrip(g_strdelimit(g_strdup(placeholder), "[].", ' '));
    g_auto(GStrv) choices = g_strsplit(word, "|", -1);
    for (GStrv choice = choices; *choice; choice++)
        if (g_ascii_islower(**choice))
            offer(completion, *choice, "");
    for (size_t i = 0; i < G_N_ELEMENTS(placeholders); i++) {
        if (!g_str_equal(word, placeholders[i].word))
            continue;
        completion->paths = placeholders[i].paths;
        if (placeholders[i].kinds)
            offer_names(completion, placeholders[i].kinds, placeholders[i].suffix);
    }
}

/* First words, or the second words of `group`. */
static void offer_verbs(Completion *completion, const char *group)
{
    for (size_t i = 0; commands_get(i); i++) {
        const Command *command = commands_get(i);
        g_auto(GStrv) words = g_strsplit(command->name, " ", 2);
        if (group && command_is_in_group(command, group))
            offer(completion, words[1], command->summary);
        else if (!group && !words[1])
            offer(completion, words[0], command->summary);
        else if (!group && (i == 0 || !command_is_in_group(commands_get(i - 1), words[0])))
            offer(completion, words[0], "...");
    }
}

static void offer_options(Completion *completion, const Command *command)
{
    const char *equals = strchr(completion->begun, '=');
    for (const Option *const *each = command->options; *each; each++) {
        g_autofree char *spelling = g_strconcat("--", (*each)->name, equals ? "=" : "", NULL);
        if (!equals) {
            offer(completion, spelling, (*each)->help);
        } else if ((*each)->value && g_str_has_prefix(completion->begun, spelling)) {
            completion->begun = equals + 1;
            offer_values(completion, (*each)->value);
            return;
        }
    }
}

/* Reads the synopsis only up to an option or "--". The rest is that option's value, or a command
 * for the guest. */
static void offer_argument(Completion *completion, const Command *command, size_t position)
{
    g_auto(GStrv) words = g_strsplit(command->arguments, " ", -1);
    for (size_t i = 0; words[i] && words[i][strspn(words[i], "[")] != '-'; i++)
        if (i == position || (i < position && strstr(words[i], "...")))
            offer_values(completion, words[i]);
}

/* The option whose value must follow `word`, as it does "--name" and "-itw"; or NULL. */
static const Option *option_awaiting(const Command *command, const char *word)
{
    if (word[1] == '-') {
        const Option *option = command_find_option(command, word);
        return option && option->value ? option : NULL;
    }
    for (const char *letter = word + 1; *letter; letter++) {
        const Option *option = command_find_option(command, (char[]){'-', *letter, '\0'});
        if (option && option->value)
            return letter[1] ? NULL : option;
    }
    return NULL;
}

static void complete_command(Completion *completion, const Command *command, char **words)
{
    const Option *awaiting = NULL;
    size_t position = 0;
    for (; *words; words++) {
        if (awaiting)
            awaiting = NULL;
        else if (g_str_equal(*words, "--"))
            return;
        else if (**words == '-' && (*words)[1])
            awaiting = option_awaiting(command, *words);
        else
            position++;
        if (position == 2 && command->takes_program)
            return;
    }
    if (awaiting)
        offer_values(completion, awaiting->value);
    else if (*completion->begun == '-')
        offer_options(completion, command);
    else
        offer_argument(completion, command, position);
}

/* `words` lie between the program's name and the word under the cursor. */
static void complete_words(Completion *completion, char **words)
{
    bool helping = g_strcmp0(words[0], "help") == 0;
    if (helping || g_strcmp0(words[0], "--json") == 0)
        words++;
    else if (!words[0])
        offer(completion, "help", "Explain a verb");
    if (!words[0] || (commands_has_group(words[0]) && !words[1])) {
        offer_verbs(completion, words[0]);
        return;
    }
    size_t used;
    const Command *command = commands_find(words, &used, NULL);
    if (command && !helping)
        complete_command(completion, command, words + used);
}

void completion_print(const char *line)
{
    g_autoptr(GString) offers = g_string_new(NULL);
    /* Within quotes that are still open, the line cannot be split, and a path is likeliest. */
    Completion completion = {.paths = "files", .offers = offers};
    /* The two quotes add an empty last word if the line ends in a space. */
    g_autofree char *ended = g_strconcat(line, "''", NULL);
    g_auto(GStrv) words = NULL;
    int count = 0;
    if (g_shell_parse_argv(ended, &count, &words, NULL) && count > 1) {
        g_autofree char *begun = g_steal_pointer(&words[count - 1]);
        completion = (Completion){begun, "none", offers};
        complete_words(&completion, words + 1);
    }
    printf("%s\n%s", completion.paths, offers->str);
}
