/* Counts the captures and starts that clients are waiting for, so that background work can stay out
 * of their way. Any thread may call. */
#pragma once

#include "cow-store/base/task.h"

typedef struct Foreground Foreground;

Foreground *foreground_new(void);
void foreground_free(Foreground *foreground);

/* These two nest, and do not block. The first returns its argument, for the second. */
Foreground *foreground_enter(Foreground *foreground);
void foreground_leave(Foreground *foreground);

/* Blocks until there has been no foreground work for a moment, or `task` is cancelled. On an engine
 * that is always busy it returns after two seconds. */
void foreground_await_idle(Foreground *foreground, Task *task);
