#include "grpc-api/clients/cli/output/event.h"

#include <inttypes.h>

#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"

/* Quoted as for a shell, so that a guest's text cannot pass for the words around it. */
static void line_add_word(GString *line, const char *before, const char *word)
{
    g_autofree char *quoted = text_quote_word(word);
    g_string_append_printf(line, "%s%s", before, quoted);
}

static void line_add_optional(GString *line, const char *before, const char *word)
{
    if (*word)
        line_add_word(line, before, word);
}

static void line_add_path(GString *line, const char *before, ProtobufCBinaryData path)
{
    g_autofree char *text = text_escape(path.data, path.len);
    line_add_word(line, before, text);
}

static void line_add_endpoint(GString *line, const char *host, uint32_t port)
{
    bool bracketed = port && strchr(host, ':');
    line_add_word(line, bracketed ? " [" : " ", host);
    if (port)
        g_string_append_printf(line, "%s:%" PRIu32, bracketed ? "]" : "", port);
}

static void describe_command(GString *line, const Tine__V1__Command *command)
{
    g_string_append(line, command->n_command > 0 ? "command" : "command (a login shell)");
    for (size_t i = 0; i < command->n_command; i++)
        line_add_word(line, " ", command->command[i]);
    line_add_optional(line, "; as ", command->user);
    line_add_optional(line, "; in ", command->directory);
    for (size_t i = 0; i < command->n_environment_names; i++)
        line_add_word(line, i == 0 ? "; with " : " ", command->environment_names[i]);
    if (command->detached)
        g_string_append(line, "; detached");
}

static void describe_exit(GString *line, const Tine__V1__CommandExit *exit)
{
    if (*exit->error)
        line_add_word(line, "exit unknown: ", exit->error);
    else
        g_string_append_printf(line, "exit %" PRId32, exit->status);
    if (exit->timed_out)
        g_string_append(line, "; timed out");
    else if (exit->signal)
        g_string_append_printf(line, "; signal %" PRId32, exit->signal);
    if (exit->process_id)
        g_string_append_printf(line, "; process %" PRIu64, exit->process_id);
    line_add_optional(line, "; ", exit->command_line);
}

static void describe_file(GString *line, const Tine__V1__FileAccess *file)
{
    g_string_append(line, enum_word(&tine__v1__file_action__descriptor, file->action));
    line_add_path(line, " ", file->path);
    if (file->action == TINE__V1__FILE_ACTION__FILE_ACTION_MOVE)
        line_add_path(line, " to ", file->destination);
    if (file->entries > 0)
        g_string_append_printf(line, "; %" PRIu64 " bytes", file->size_bytes);
    if (file->entries > 1)
        g_string_append_printf(line, " in %" PRIu64 " entries", file->entries);
    line_add_optional(line, "; failed: ", file->error);
}

static void line_add_verdict(GString *line, Tine__V1__Ruling verdict, const char *rule)
{
    g_string_append_printf(line, " %s", enum_word(&tine__v1__ruling__descriptor, verdict));
    line_add_optional(
        line, verdict == TINE__V1__RULING__RULING_DENIED ? "; needs --allow " : " by ", rule);
}

static const char *connection_host(const Tine__V1__Connection *connection)
{
    return *connection->name ? connection->name : connection->address;
}

static void describe_connection(GString *line, const Tine__V1__Connection *connection)
{
    line_add_word(line, "connection ", connection->protocol);
    line_add_endpoint(line, connection_host(connection), connection->port);
    if (*connection->name)
        line_add_optional(line, " at ", connection->address);
    line_add_verdict(line, connection->verdict, connection->rule);
    line_add_optional(line, "; failed: ", connection->error);
}

static void line_add_refusal(GString *line, const Tine__V1__SecretRefusal *refusal)
{
    line_add_word(line, "secret ", refusal->name);
    g_string_append(line, " without TLS to");
    line_add_endpoint(line, refusal->host, refusal->port);
}

static const char *gap_explain(Tine__V1__GapCause cause)
{
    switch (cause) {
    case TINE__V1__GAP_CAUSE__GAP_CAUSE_OVER_LIMIT:
        return "left out: over the limit";
    case TINE__V1__GAP_CAUSE__GAP_CAUSE_UNWRITTEN:
        return "left out: the disk did not take them";
    case TINE__V1__GAP_CAUSE__GAP_CAUSE_DAMAGED:
        return "are damaged or missing";
    case TINE__V1__GAP_CAUSE__GAP_CAUSE_MISSED:
        return "missed by reading too slowly; see 'tine audit'";
    default:
        return "left out";
    }
}

static void describe_kind(GString *line, const Tine__V1__Event *event)
{
    switch (event->kind_case) {
    case TINE__V1__EVENT__KIND_LIFECYCLE:
        g_string_append(line, event->lifecycle->action);
        line_add_optional(line, " ", event->lifecycle->detail);
        break;
    case TINE__V1__EVENT__KIND_COMMAND:
        describe_command(line, event->command);
        break;
    case TINE__V1__EVENT__KIND_EXIT:
        describe_exit(line, event->exit);
        break;
    case TINE__V1__EVENT__KIND_SIGNAL:
        g_string_append_printf(line, "signal %" PRId32 " to process %" PRIu64,
                               event->signal->signal, event->signal->process_id);
        break;
    case TINE__V1__EVENT__KIND_FILE:
        describe_file(line, event->file);
        break;
    case TINE__V1__EVENT__KIND_LOOKUP:
        line_add_word(line, "lookup ", event->lookup->name);
        line_add_verdict(line, event->lookup->verdict, event->lookup->rule);
        break;
    case TINE__V1__EVENT__KIND_CONNECTION:
        describe_connection(line, event->connection);
        break;
    case TINE__V1__EVENT__KIND_SECRET:
        line_add_word(line, "secret ", event->secret->name);
        g_string_append(line, " sent to");
        line_add_endpoint(line, event->secret->host, event->secret->port);
        break;
    case TINE__V1__EVENT__KIND_SECRET_REFUSED:
        line_add_refusal(line, event->secret_refused);
        g_string_append(line, " denied");
        line_add_optional(line, "; needs --secret ", event->secret_refused->binding);
        break;
    case TINE__V1__EVENT__KIND_GAP:
        g_string_append_printf(line, "gap: %" PRIu64 " %s %s", event->gap->count,
                               event->gap->subject, gap_explain(event->gap->cause));
        break;
    default:
        g_string_append(line, "an event that this version does not know");
    }
}

char *event_describe(const Tine__V1__Event *event)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(event->unix_us / G_USEC_PER_SEC);
    g_autofree char *second = time ? g_date_time_format(time, "%FT%T") : g_strdup("?");
    GString *line = g_string_new(NULL);
    g_string_printf(line, "%s.%03dZ %s ", second, (int)(event->unix_us / 1000 % 1000),
                    *event->vm_name ? event->vm_name : "-");
    describe_kind(line, event);
    if (event->repeats > 0)
        g_string_append_printf(line, " (%" PRIu64 " more)", event->repeats);
    return g_string_free(line, false);
}

static char *connection_describe_error(const Tine__V1__Connection *connection)
{
    GString *line = g_string_new("cannot reach");
    line_add_endpoint(line, connection_host(connection), connection->port);
    g_autofree char *error = text_escape(connection->error, strlen(connection->error));
    g_string_append_printf(line, ": %s", error);
    return g_string_free(line, false);
}

char *denial_describe(const Tine__V1__Event *event, bool vm_lasts)
{
    if (event->kind_case == TINE__V1__EVENT__KIND_CONNECTION && *event->connection->error)
        return connection_describe_error(event->connection);
    GString *line = g_string_new("denied");
    const char *option = "--allow";
    const char *rule = "";
    if (event->kind_case == TINE__V1__EVENT__KIND_CONNECTION) {
        line_add_endpoint(line, connection_host(event->connection), event->connection->port);
        rule = event->connection->rule;
    } else if (event->kind_case == TINE__V1__EVENT__KIND_LOOKUP) {
        line_add_endpoint(line, event->lookup->name, 0);
        rule = event->lookup->rule;
    } else if (event->kind_case == TINE__V1__EVENT__KIND_SECRET_REFUSED) {
        line_add_refusal(g_string_append_c(line, ' '), event->secret_refused);
        option = "--secret";
        rule = event->secret_refused->binding;
    }
    g_autofree char *quoted = text_quote_word(rule);
    if (vm_lasts)
        g_string_append_printf(line, "; allow it with 'tine policy %s %s %s'", event->vm_name,
                               option, quoted);
    else
        g_string_append_printf(line, "; allow it with %s %s", option, quoted);
    return g_string_free(line, false);
}
