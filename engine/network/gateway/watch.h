/* Waits for a descriptor, for a time, or for whichever comes first. Network thread only. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Watch Watch;

/* `ready` is 0 if only the time has come. It may free the watch. */
typedef void (*WatchFunc)(GIOCondition ready, void *data);

Watch *watch_new(GMainContext *context, WatchFunc function, void *data);
void watch_free(Watch *watch);

/* Holds until it is changed, which must be before `fd` is closed. No `events` means none at all,
 * not even a hang-up. */
void watch_set_fd(Watch *watch, int fd, GIOCondition events);

/* Fires once. A negative delay cancels. */
void watch_set_timer(Watch *watch, int delay_ms);
bool watch_has_timer(Watch *watch);
