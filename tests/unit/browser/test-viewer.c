#include "grpc-api/clients/web/access.h"
#include "grpc-api/clients/web/request.h"
#include "grpc-api/server/services/browser-input.h"
#include "grpc-api/transport/message.h"

static void test_only_the_whole_token_admits(void)
{
    g_assert_cmpstr(access_check("abc", "/abc/view.js", "127.0.0.1:80", NULL), ==, "/view.js");
    g_assert_cmpstr(access_check("abc", "/abc", "127.0.0.1:80", NULL), ==, "");
    const char *paths[] = {"", "*", "/", "/ab", "/ab/", "/abd/", "/abcd/", "//abc/", "/ABC/"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        g_assert_null(access_check("abc", paths[i], "127.0.0.1:80", NULL));
}

static void test_other_sites_are_refused_even_with_the_token(void)
{
    g_assert_nonnull(access_check("abc", "/abc/", "localhost:81", "http://localhost:81"));
    g_assert_nonnull(access_check("abc", "/abc/", "[::1]", NULL));
    const char *hosts[] = {
        NULL, "", "example.com", "localhost.example.com", "127.0.0.1:80\n", "127a0b0c1", "\xff"};
    for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++)
        g_assert_null(access_check("abc", "/abc/", hosts[i], NULL));
    const char *origins[] = {"", "null", "http://localhost:82", "http://localhost:81.example.com"};
    for (size_t i = 0; i < G_N_ELEMENTS(origins); i++)
        g_assert_null(access_check("abc", "/abc/", "localhost:81", origins[i]));
}

/* Takes JSON with ' for ", through the helper's parser and the engine's translation. */
static char *translate(const char *quoted)
{
    g_autofree char *text = g_strdelimit(g_strdup(quoted), "'", '"');
    g_autoptr(GError) error = NULL;
    g_autoptr(ProtobufCMessage) request = (void *)view_request_parse(text, strlen(text), &error);
    PageCommand command;
    if (!request || !page_command_from_input((void *)request, &command, &error)) {
        g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
        return NULL;
    }
    if (!command.method)
        return g_strdup("");
    json_auto_t *parameters = command.parameters;
    g_autofree char *json = json_dumps(parameters, JSON_COMPACT);
    return g_strdelimit(g_strjoin(" ", command.method, json, NULL), "\"", '\'');
}

static void expect_command(const char *request, const char *expected)
{
    g_autofree char *command = translate(request);
    g_assert_cmpstr(command, ==, expected);
}

static void test_input_becomes_chromiums_commands(void)
{
    expect_command("{'mouse': {'action': 'MOUSE_ACTION_PRESS', 'x': 3, 'y': -4, 'button': 2,"
                   " 'buttons': 2, 'modifiers': {'control': true, 'shift': true}}}",
                   "Input.dispatchMouseEvent {'type':'mousePressed','x':3,'y':-4,'button':'right',"
                   "'buttons':2,'clickCount':1,'deltaX':0,'deltaY':0,'modifiers':10}");
    expect_command("{'mouse': {'action': 'MOUSE_ACTION_MOVE', 'buttons': 1}}",
                   "Input.dispatchMouseEvent {'type':'mouseMoved','x':0,'y':0,'button':'left',"
                   "'buttons':1,'clickCount':0,'deltaX':0,'deltaY':0,'modifiers':0}");
    expect_command("{'key': {'key': 'a', 'code': 'KeyA', 'key_code': 65, 'text': 'a'}}",
                   "Input.dispatchKeyEvent {'type':'keyDown','key':'a','code':'KeyA','text':'a',"
                   "'windowsVirtualKeyCode':65,'modifiers':0}");
    expect_command("{'text': 'é\\n'}", "Input.insertText {'text':'é\\n'}");
    expect_command("{'go': -1}", "Runtime.evaluate {'expression':'history.go(-1)'}");
    expect_command("{'go': 0}", "Page.reload {}");
    expect_command("{'answer': {}}",
                   "Page.handleJavaScriptDialog {'accept':false,'promptText':''}");
    expect_command("{'page': 'cart'}", "");
}

static void test_malformed_input_is_refused(void)
{
    const char *requests[] = {"",
                              "[]",
                              "{'unknown': 1}",
                              "{'text': 1}",
                              "{'go': 'back'}",
                              "{'go': 0.5}",
                              "{'key': null}",
                              "{'mouse': {}}",
                              "{'mouse': {'action': 'JUMP'}}",
                              "{'text': 'a', 'key': {}}"};
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++)
        expect_command(requests[i], NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/viewer/only-the-whole-token-admits", test_only_the_whole_token_admits);
    g_test_add_func("/viewer/other-sites-are-refused-even-with-the-token",
                    test_other_sites_are_refused_even_with_the_token);
    g_test_add_func("/viewer/input-becomes-chromiums-commands",
                    test_input_becomes_chromiums_commands);
    g_test_add_func("/viewer/malformed-input-is-refused", test_malformed_input_is_refused);
    return g_test_run();
}
