#include "engine/network/forward/forward.h"
#include "engine/operations/replay/debugger.h"

static void test_its_port_is_closed_to_guests_while_it_listens(void)
{
    Debugger *debugger = debugger_listen(0, NULL);
    uint16_t port = g_ascii_strtoull(strrchr(debugger_address(debugger), ':') + 1, NULL, 10);
    g_assert_true(port_is_private(port));
    debugger_free(debugger);
    g_assert_false(port_is_private(port));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/debugger/its-port-is-closed-to-guests-while-it-listens",
                    test_its_port_is_closed_to_guests_while_it_listens);
    return g_test_run();
}
