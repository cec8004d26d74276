/* tine: the command line. Each verb is a thin call on the engine's gRPC API. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "grpc-api/clients/cli/commands.h"
#include "grpc-api/clients/cli/completion.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

/* If stdin, stdout or stderr is closed, the engine's socket could get its number. So it is opened
 * on /dev/null, read-only: reads are empty, and writes fail. */
static void reserve_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
            exit(EXIT_FAILURE);
}

static bool is_help(const char *word)
{
    return word && g_strv_contains((const char *[]){"help", "--help", "-h", NULL}, word);
}

static const Command *find_or_report(char **words, size_t *used)
{
    g_autoptr(GError) error = NULL;
    const Command *command = commands_find(words, used, &error);
    if (!command)
        text_report("%s", error->message);
    return command;
}

static int run_help(char **topic)
{
    if (!topic[0] || is_help(topic[0])) {
        help_print_verbs(stdout, NULL);
    } else if (commands_has_group(topic[0]) && (!topic[1] || is_help(topic[1]))) {
        help_print_verbs(stdout, topic[0]);
    } else {
        size_t used;
        const Command *command = find_or_report(topic, &used);
        if (!command)
            return EXIT_USAGE;
        help_print_command(command);
    }
    return EXIT_SUCCESS;
}

static int run_command(const Command *command, char **argv)
{
    g_autoptr(GError) error = NULL;
    g_auto(Invocation) invocation = {0};
    bool parsed = invocation_parse(&invocation, command, argv, &error);
    if (parsed && invocation.wants_help) {
        help_print_command(command);
        return EXIT_SUCCESS;
    }
    if (parsed && command->run(&invocation, &error))
        return invocation.status;
    if (invocation.status == EXIT_USAGE) {
        text_report("%s; see 'tine help %s'", error->message, command->name);
        return EXIT_USAGE;
    }
    text_report("%s", error->message);
    return command->passes_status ? EXIT_OWN_FAILURE : EXIT_FAILURE;
}

/* `tine --json ls` means `tine ls --json`. */
static void move_json_after_verb(char **words)
{
    if (!g_str_equal(words[0], "--json") || !words[1])
        return;
    size_t verb_length = commands_has_group(words[1]) && words[2] ? 2 : 1;
    for (size_t i = 0; i < verb_length; i++) {
        words[i] = words[i + 1];
        words[i + 1] = "--json";
    }
}

static int run(char **words)
{
    if (!words[0]) {
        help_print_verbs(stderr, NULL);
        return EXIT_USAGE;
    }
    if (g_str_equal(words[0], "--version") || g_str_equal(words[0], "version")) {
        puts("tine " TINE_VERSION);
        return EXIT_SUCCESS;
    }
    if (g_str_equal(words[0], "__complete") && words[1]) {
        completion_print(words[1]);
        return EXIT_SUCCESS;
    }
    if (is_help(words[0]))
        return run_help(words + 1);
    if (commands_has_group(words[0]) && is_help(words[1]))
        return run_help(words);

    move_json_after_verb(words);
    size_t used;
    const Command *command = find_or_report(words, &used);
    return command ? run_command(command, words + used - 1) : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    reserve_standard_streams();
    int status = run(argc > 0 ? argv + 1 : argv);
    rpc_disconnect();
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
        text_report("cannot write the output: %s", g_strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
