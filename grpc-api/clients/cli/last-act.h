/* What to put right if a signal ends the process. */
#pragma once

/* `act` runs in a signal handler, after which the signal takes its course. There is one act at a
 * time, and NULL withdraws it. A signal that the process inherited as ignored stays so. */
void last_act_set(void (*act)(void *data), void *data);

/* Beside the act: text for stderr, which must stay valid until NULL withdraws it. */
void last_words_set(const char *words);

/* Puts off the first such signal until it is released. The same signal again is not put off. */
void signals_hold(void);
void signals_release(void);
