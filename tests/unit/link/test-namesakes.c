/* The server relays messages between tine.v1 and the agent without translating them. */
#include <glib.h>

#include "engine/audit/items.pb-c.h"
#include "grpc-api/proto/tine/v1/audit.pb-c.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "guest-agent/wire/agent.pb-c.h"
#include "snapshot/records.pb-c.h"

static void expect_same_values(const ProtobufCEnumDescriptor *ours,
                               const ProtobufCEnumDescriptor *theirs)
{
    g_assert_cmpuint(ours->n_values, ==, theirs->n_values);
    for (unsigned i = 0; i < ours->n_values; i++) {
        g_assert_cmpstr(ours->values[i].name, ==, theirs->values[i].name);
        g_assert_cmpint(ours->values[i].value, ==, theirs->values[i].value);
    }
}

/* The API may have more fields, which are the engine's. */
static void expect_same_encoding(const ProtobufCMessageDescriptor *agent,
                                 const ProtobufCMessageDescriptor *api)
{
    for (unsigned i = 0; i < agent->n_fields; i++) {
        const ProtobufCFieldDescriptor *ours = &agent->fields[i];
        const ProtobufCFieldDescriptor *theirs =
            protobuf_c_message_descriptor_get_field(api, ours->id);
        g_assert_nonnull(theirs);
        g_assert_cmpstr(ours->name, ==, theirs->name);
        g_assert_cmpint(ours->type, ==, theirs->type);
        g_assert_cmpint(ours->label, ==, theirs->label);
        if (ours->type == PROTOBUF_C_TYPE_MESSAGE)
            expect_same_encoding(ours->descriptor, theirs->descriptor);
        else if (ours->type == PROTOBUF_C_TYPE_ENUM)
            expect_same_values(ours->descriptor, theirs->descriptor);
    }
}

#define EXPECT_NAMESAKE(name) \
    expect_same_encoding(&agent__##name##__descriptor, &tine__v1__##name##__descriptor)

static void test_processes(void)
{
    EXPECT_NAMESAKE(start);
    EXPECT_NAMESAKE(attach);
    EXPECT_NAMESAKE(input);
    EXPECT_NAMESAKE(process_event);
    EXPECT_NAMESAKE(list_processes_response);
    EXPECT_NAMESAKE(wait_request);
    EXPECT_NAMESAKE(kill_request);
}

static void test_files(void)
{
    EXPECT_NAMESAKE(stat_request);
    EXPECT_NAMESAKE(list_files_request);
    EXPECT_NAMESAKE(list_files_response);
    EXPECT_NAMESAKE(make_directory_request);
    EXPECT_NAMESAKE(move_request);
    EXPECT_NAMESAKE(remove_file_request);
    EXPECT_NAMESAKE(download_request);
    EXPECT_NAMESAKE(upload_destination);
    EXPECT_NAMESAKE(upload_response);
    EXPECT_NAMESAKE(tree_part);
    EXPECT_NAMESAKE(watch_request);
    EXPECT_NAMESAKE(file_event);
}

/* The engine hands the agent an image's config as it is recorded. */
static void test_config(void)
{
    expect_same_encoding(&agent__config__descriptor, &record__config__descriptor);
}

/* The events of an audit record are relayed too. */
static void test_events(void)
{
    expect_same_encoding(&audit__events__descriptor, &tine__v1__events__descriptor);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/namesakes/processes", test_processes);
    g_test_add_func("/namesakes/files", test_files);
    g_test_add_func("/namesakes/events", test_events);
    g_test_add_func("/namesakes/config", test_config);
    return g_test_run();
}
