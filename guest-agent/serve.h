#pragma once

/* The agent proper, as the keeper's child. */
_Noreturn void serve(void);
