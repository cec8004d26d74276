/* explore and bisect. */
#include <stdio.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

enum {
    SHOWN_LINES = 10
};

static bool fork_count_parse(const char *text, uint64_t *number, GError **error)
{
    return number_parse(text, 1, 1000, number, error);
}

/* An empty command is most often an unset shell variable, and would pass every branch. */
static bool script_check(const char *text, uint64_t *number, GError **error)
{
    return (*text && g_utf8_validate(text, -1, NULL)) ||
           fail(error, TINE_ERROR_INVALID, "the command is empty, or is not UTF-8");
}

static const Option option_timeout = {
    "timeout", 0, "DURATION", "End a fork whose commands take longer than this", duration_parse,
};

#define BRANCH_OPTIONS \
    &option_timeout, &option_env, &option_workdir, &option_user, POLICY_OPTIONS, \
        &option_no_network, &option_json

/* The result borrows from both arguments. */
static Tine__V1__BranchOptions branch_options(Invocation *invocation, Tine__V1__Policy *policy)
{
    Tine__V1__BranchOptions options = TINE__V1__BRANCH_OPTIONS__INIT;
    invocation_put_pairs(invocation, &options.base, "environment", "env");
    options.directory = invocation_text(invocation, "workdir");
    options.user = invocation_text(invocation, "user");
    options.timeout_ms = invocation_number(invocation, "timeout");
    options.jobs = invocation_number(invocation, "jobs");
    *policy = policy_from_options(invocation);
    options.policy = policy;
    options.no_network = invocation_has(invocation, "no-network");
    return options;
}

static const char *status_word(Tine__V1__BranchStatus status)
{
    return enum_word(&tine__v1__branch_status__descriptor, status);
}

static char *elapsed_format(uint64_t elapsed_ms)
{
    return g_strdup_printf("%.2fs", (double)elapsed_ms / 1000);
}

static void print_last_lines(ProtobufCBinaryData output)
{
    if (output.len == 0)
        return;
    size_t start = output.len - 1;
    for (int lines = 0; start > 0; start--)
        if (output.data[start - 1] == '\n' && ++lines == SHOWN_LINES)
            break;
    text_print_lines("    ", output.data + start, output.len - start);
}

static void print_exploration(const Tine__V1__Exploration *exploration)
{
    g_autoptr(Table) table = table_new();
    table_add(table, "BRANCH", "STATUS", "SCORE", "TIME", "SNAPSHOT", "COMMAND", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < exploration->n_branches; i++) {
        const Tine__V1__Branch *branch = exploration->branches[i];
        g_autofree char *number = g_strdup_printf("%u", branch->number);
        g_autofree char *score = g_strdup_printf("%.15g", branch->score);
        g_autofree char *elapsed = elapsed_format(branch->elapsed_ms);
        table_add(table, number, status_word(branch->status), branch->scored_case ? score : "-",
                  elapsed, *branch->snapshot ? branch->snapshot : "-", branch->command, NULL);
    }
    table_print(table);

    for (size_t i = 0; i < exploration->n_branches; i++) {
        const Tine__V1__Branch *branch = exploration->branches[i];
        g_autofree char *heading = g_strdup_printf("Branch %u: %s", branch->number, branch->detail);
        if (branch->output.len == 0 && !*branch->detail)
            continue;
        putchar('\n');
        text_print(g_strchomp(heading));
        print_last_lines(branch->output);
    }
}

static bool explore_run(Invocation *invocation, GError **error)
{
    Tine__V1__Policy policy;
    Tine__V1__BranchOptions options = branch_options(invocation, &policy);
    Tine__V1__ExploreRequest request = TINE__V1__EXPLORE_REQUEST__INIT;
    request.source = invocation->arguments[0];
    request.tries = invocation_texts(invocation, "try", &request.n_tries);
    request.check = invocation_text(invocation, "check");
    request.score = invocation_text(invocation, "score");
    request.options = &options;
    request.keep = invocation_number(invocation, "keep");
    request.first = invocation_has(invocation, "first");
    request.promote = invocation_has(invocation, "promote");
    if (request.n_tries == 0)
        return invocation_misuse(invocation, error, "explore needs a --try for each branch");
    auto_message Tine__V1__Exploration *exploration =
        rpc_call(BRANCHES, "Explore", &request.base, error);
    if (!exploration)
        return false;

    if (invocation_has(invocation, "json"))
        json_print(&exploration->base);
    else
        print_exploration(exploration);
    fflush(stdout);
    const Tine__V1__Branch *best = exploration->n_branches ? exploration->branches[0] : NULL;
    if (!best || best->status != TINE__V1__BRANCH_STATUS__BRANCH_STATUS_PASSED)
        return fail(error, TINE_ERROR_FAILED, "no branch passed%s",
                    request.promote ? ", so none was promoted" : "");
    if (exploration->promoted && !invocation_has(invocation, "json"))
        text_report("'%s' is now branch %u; 'tine diff %s %s' shows what that changed",
                    request.source, best->number, exploration->replaced, request.source);
    return true;
}

const Command command_explore = {
    .name = "explore",
    .arguments = "REF",
    .summary = "Try commands side by side, each in a fork of its own, and rank them",
    .example =
        "tine explore dev -w /src --try 'git apply a' --try 'git apply b' --check 'make test'",
    .options =
        OPTIONS(OPTION("try", 0, "CMD", "Run this in one more fork, under sh -c", script_check),
                OPTION("check", 0, "CMD", "Then pass or fail each branch by this", script_check),
                OPTION("score", 0, "CMD",
                       "Then rank it by the number that this prints, highest first", script_check),
                OPTION("keep", 0, "K", "Keep snapshots of the best K", fork_count_parse),
                OPTION("first", 0, NULL, "Stop at the first branch that passes"),
                OPTION("promote", 0, NULL, "Roll the VM to the winner; 'tine undo' reverses that"),
                OPTION("jobs", 'j', "N", "Run this many forks at once (default: one a core)",
                       fork_count_parse),
                BRANCH_OPTIONS),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = explore_run,
};

static const char *probe_name(const Tine__V1__Probe *probe)
{
    return *probe->checkpoint ? probe->checkpoint : "(now)";
}

static void print_bisection(const Tine__V1__Bisection *bisection)
{
    g_autoptr(Table) table = table_new();
    table_add(table, "CHECKPOINT", "STATUS", "TIME", "TAKEN BEFORE", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < bisection->n_probes; i++) {
        const Tine__V1__Probe *probe = bisection->probes[i];
        g_autofree char *elapsed = elapsed_format(probe->elapsed_ms);
        table_add(table, probe_name(probe), status_word(probe->status), elapsed,
                  *probe->command ? probe->command : "-", NULL);
    }
    table_print(table);

    const Tine__V1__Probe *failure = bisection->first_failure, *pass = bisection->last_pass;
    if (!failure)
        return;
    g_autofree char *verdict =
        pass
            ? g_strdup_printf("It first fails at %s, after: %s", probe_name(failure), pass->command)
            : g_strdup_printf("It fails at the oldest checkpoint, %s", probe_name(failure));
    putchar('\n');
    text_print(verdict);
    print_last_lines(failure->output);
}

static bool bisect_run(Invocation *invocation, GError **error)
{
    if (!invocation_has(invocation, "check"))
        return invocation_misuse(invocation, error, "bisect needs --check");
    Tine__V1__Policy policy;
    Tine__V1__BranchOptions options = branch_options(invocation, &policy);
    Tine__V1__BisectRequest request = TINE__V1__BISECT_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.check = invocation_text(invocation, "check");
    request.options = &options;
    auto_message Tine__V1__Bisection *bisection =
        rpc_call(BRANCHES, "Bisect", &request.base, error);
    if (!bisection)
        return false;
    if (invocation_has(invocation, "json"))
        json_print(&bisection->base);
    else
        print_bisection(bisection);
    fflush(stdout);
    return bisection->first_failure ||
           fail(error, TINE_ERROR_FAILED, "the check passes in '%s' as it is now", request.vm);
}

const Command command_bisect = {
    .name = "bisect",
    .arguments = "VM",
    .summary = "Find the first of a VM's checkpoints at which a check fails",
    .example = "tine bisect dev -w /src --check 'make test'",
    .options =
        OPTIONS(OPTION("check", 0, "CMD", "Run this in forks of the checkpoints, under sh -c",
                       script_check),
                OPTION("jobs", 'j', "N", "Check this many at once (default: 1)", fork_count_parse),
                BRANCH_OPTIONS),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = bisect_run,
};
