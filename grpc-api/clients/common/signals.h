/* Cleaning up when a signal ends the process. Only the main thread may call. */
#pragma once

/* `cleanup` runs in the signal handler, and the signal then ends the process as usual. There is one
 * such function at a time, and NULL removes it. A signal that the process inherited as ignored
 * stays so. */
void signal_cleanup_set(void (*cleanup)(void *data), void *data);

/* Text that the handler also writes to stderr. It must stay valid until NULL removes it. */
void signal_message_set(const char *message);

/* Delays the first fatal signal until signals_release(). A second signal is not delayed. */
void signals_hold(void);
void signals_release(void);
