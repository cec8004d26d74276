#include <math.h>
#include <string.h>

#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"

/* An escape, CSI as one character, a right-to-left override, a tag, NUL and half a character. */
static const char hostile[] = "é\n\033[2J\xc2\x9b\xe2\x80\xae\xf3\xa0\x80\x81\"\\\0\xe2\x80";

static void test_escaped_text_cannot_drive_a_terminal(void)
{
    g_autofree char *text = text_escape(hostile, sizeof hostile - 1);
    g_assert_cmpstr(text, ==,
                    "é\\n\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae\\xf3\\xa0\\x80\\x81\"\\\\x00\\xe2\\x80");
}

static void test_json_keeps_every_byte_and_shows_no_control(void)
{
    Tine__V1__FileEvent event = TINE__V1__FILE_EVENT__INIT;
    event.change = TINE__V1__FILE_CHANGE__FILE_CHANGE_CREATED;
    event.path = (ProtobufCBinaryData){sizeof hostile - 1, (uint8_t *)hostile};
    g_autofree char *json = json_format(&event.base, true);
    g_assert_cmpstr(json, ==,
                    "{\"change\": \"created\", \"path\": \"é\\n\\u001b[2J\\u009b\\u202e"
                    "\\udb40\\udc01\\\"\\\\\\u0000\\udce2\\udc80\"}");
}

static void test_json_numbers_stay_numbers(void)
{
    Tine__V1__Snapshot snapshot = TINE__V1__SNAPSHOT__INIT;
    snapshot.added_bytes = UINT64_MAX;
    snapshot.created_unix_ms = INT64_MIN;
    snapshot.pause_ms = NAN;
    g_autofree char *json = json_format(&snapshot.base, true);
    g_assert_nonnull(strstr(json, "\"pause_ms\": null, \"added_bytes\": 18446744073709551615,"));
    g_assert_nonnull(strstr(json, "\"labels\": {}, \"created_unix_ms\": -9223372036854775808,"));
}

static void test_columns_align_by_width_on_screen(void)
{
    g_autoptr(Table) table = table_new();
    table_add(table, "NAME", "STATE", "NOTE", NULL);
    table_add(table, "日本語", "", "a\tb", NULL);
    table_add(table, "é", "up", "", NULL);
    g_autofree char *text = table_format(table);
    g_assert_cmpstr(text, ==,
                    "NAME    STATE  NOTE\n"
                    "日本語         a\\tb\n"
                    "é       up\n");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/output/escape", test_escaped_text_cannot_drive_a_terminal);
    g_test_add_func("/output/json-bytes", test_json_keeps_every_byte_and_shows_no_control);
    g_test_add_func("/output/json-numbers", test_json_numbers_stay_numbers);
    g_test_add_func("/output/table", test_columns_align_by_width_on_screen);
    return g_test_run();
}
