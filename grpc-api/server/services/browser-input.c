#include "grpc-api/server/services/browser-input.h"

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
    json_int_t click_count = is_move ? 0 : MAX(mouse->click_count, 1);
    command->parameters =
        json_pack("{s:s, s:i, s:i, s:s, s:I, s:I, s:i, s:i, s:i}", "type", types[mouse->action],
                  "x", mouse->x, "y", mouse->y, "button", mouse_button(mouse), "buttons",
                  (json_int_t)mouse->buttons, "clickCount", click_count, "deltaX", mouse->delta_x,
                  "deltaY", mouse->delta_y, "modifiers", modifiers_mask(mouse->modifiers));
    return true;
}

static json_t *key_translate(const Tine__V1__KeyInput *key)
{
    const char *press = *key->text ? "keyDown" : "rawKeyDown";
    return json_pack("{s:s, s:s, s:s, s:s, s:I, s:i}", "type", key->released ? "keyUp" : press,
                     "key", key->key, "code", key->code, "text", key->released ? "" : key->text,
                     "windowsVirtualKeyCode", (json_int_t)key->key_code, "modifiers",
                     modifiers_mask(key->modifiers));
}

/* Reloading takes no script, so that it also revives a page that has crashed. */
static PageCommand go_translate(int32_t steps)
{
    if (steps == 0)
        return (PageCommand){"Page.reload", json_object()};
    g_autofree char *script = g_strdup_printf("history.go(%d)", steps);
    return (PageCommand){"Runtime.evaluate", json_pack("{s:s}", "expression", script)};
}

static json_t *answer_translate(const Tine__V1__DialogAnswer *answer)
{
    return json_pack("{s:b, s:s}", "accept", answer->accept, "promptText", answer->text);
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
        *command = (PageCommand){"Input.insertText", json_pack("{s:s}", "text", request->text)};
        break;
    case TINE__V1__VIEW_REQUEST__INPUT_NAVIGATE:
        *command = (PageCommand){"Page.navigate", json_pack("{s:s}", "url", request->navigate)};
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
