/* The user's terminal. */
#pragma once

#include "grpc-api/proto/tine/v1/processes.pb-c.h"

/* That of the first standard stream that is a terminal, or 24 by 80. */
Tine__V1__TerminalSize terminal_size(void);

/* Passes every key on as it is, if stdin is a terminal. A fatal signal restores it too. */
void terminal_make_raw(void);

/* Stops the echo of what is typed, in the same way. */
void terminal_hide_input(void);

void terminal_restore(void);
