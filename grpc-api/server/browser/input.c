#include "grpc-api/server/browser/input.h"

static int32_t modifiers_mask(const Tine__V1__InputModifiers *held)
{
    if (!held)
        return 0;
    return (held->alt ? 1 : 0) | (held->control ? 2 : 0) | (held->meta ? 4 : 0) |
           (held->shift ? 8 : 0);
}

/* A move names a button that is held, or Chromium would not drag. */
static const char *mouse_button(const Tine__V1__MouseInput *mouse)
{
    static const char *const names[] = {"left", "middle", "right", "back", "forward"};
    if (mouse->action == TINE__V1__MOUSE_ACTION__MOUSE_ACTION_PRESS ||
        mouse->action == TINE__V1__MOUSE_ACTION__MOUSE_ACTION_RELEASE)
        return mouse->button < G_N_ELEMENTS(names) ? names[mouse->button] : "none";
    return mouse->buttons & 1 ? "left" : "none";
}

static bool mouse_translate(const Tine__V1__MouseInput *mouse, PageCommand *command, GError **error)
{
    static const char *const types[] = {
        [TINE__V1__MOUSE_ACTION__MOUSE_ACTION_MOVE] = "mouseMoved",
        [TINE__V1__MOUSE_ACTION__MOUSE_ACTION_PRESS] = "mousePressed",
        [TINE__V1__MOUSE_ACTION__MOUSE_ACTION_RELEASE] = "mouseReleased",
        [TINE__V1__MOUSE_ACTION__MOUSE_ACTION_WHEEL] = "mouseWheel",
    };
    if ((unsigned)mouse->action >= G_N_ELEMENTS(types) || !types[mouse->action])
        return fail(error, TINE_ERROR_INVALID, "a mouse input needs a known `action`");
    bool is_move = mouse->action == TINE__V1__MOUSE_ACTION__MOUSE_ACTION_MOVE;
    command->method = "Input.dispatchMouseEvent";
    command->parameters = g_variant_new_parsed(
        "{'type': <%s>, 'x': <%i>, 'y': <%i>, 'button': <%s>, 'buttons': <%u>, 'clickCount': <%u>,"
        " 'deltaX': <%i>, 'deltaY': <%i>, 'modifiers': <%i>}",
        types[mouse->action], mouse->x, mouse->y, mouse_button(mouse), mouse->buttons,
        is_move ? 0 : MAX(mouse->click_count, 1), mouse->delta_x, mouse->delta_y,
        modifiers_mask(mouse->modifiers));
    return true;
}

static GVariant *key_translate(const Tine__V1__KeyInput *key)
{
    const char *press = *key->text ? "keyDown" : "rawKeyDown";
    return g_variant_new_parsed("{'type': <%s>, 'key': <%s>, 'code': <%s>, 'text': <%s>,"
                                " 'windowsVirtualKeyCode': <%u>, 'modifiers': <%i>}",
                                key->released ? "keyUp" : press, key->key, key->code,
                                key->released ? "" : key->text, key->key_code,
                                modifiers_mask(key->modifiers));
}

/* Reloading takes no script, so that it also revives a page that has crashed. */
static PageCommand go_translate(int32_t steps)
{
    if (steps == 0)
        return (PageCommand){"Page.reload", g_variant_new_parsed("@a{sv} {}")};
    g_autofree char *script = g_strdup_printf("history.go(%d)", steps);
    return (PageCommand){"Runtime.evaluate", g_variant_new_parsed("{'expression': <%s>}", script)};
}

static GVariant *answer_translate(const Tine__V1__DialogAnswer *answer)
{
    return g_variant_new_parsed("{'accept': <%b>, 'promptText': <%s>}", !!answer->accept,
                                answer->text);
}

bool page_command_from_input(const Tine__V1__ViewRequest *request, PageCommand *command,
                             GError **error)
{
    switch (request->input_case) {
    case TINE__V1__VIEW_REQUEST__INPUT_MOUSE:
        return mouse_translate(request->mouse, command, error);
    case TINE__V1__VIEW_REQUEST__INPUT_KEY:
        *command = (PageCommand){"Input.dispatchKeyEvent", key_translate(request->key)};
        break;
    case TINE__V1__VIEW_REQUEST__INPUT_TEXT:
        *command = (PageCommand){"Input.insertText",
                                 g_variant_new_parsed("{'text': <%s>}", request->text)};
        break;
    case TINE__V1__VIEW_REQUEST__INPUT_NAVIGATE:
        *command = (PageCommand){"Page.navigate",
                                 g_variant_new_parsed("{'url': <%s>}", request->navigate)};
        break;
    case TINE__V1__VIEW_REQUEST__INPUT_GO:
        *command = go_translate(request->go);
        break;
    case TINE__V1__VIEW_REQUEST__INPUT_ANSWER:
        *command = (PageCommand){"Page.handleJavaScriptDialog", answer_translate(request->answer)};
        break;
    default:
        *command = (PageCommand){0};
    }
    return true;
}
