/* Why something did not work, in the form in which the host is told. */
#pragma once

#include <stdbool.h>

#include "guest-agent/wire/agent.pb-c.h"

typedef struct {
    Agent__Code code;
    char message[768];
} Failure;

/* These fill `failure` and return false, so that a failure is one statement. */
bool failure_set(Failure *failure, Agent__Code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Appends ": " and the text of errno, which also chooses the code. */
bool failure_from_errno(Failure *failure, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* For what the host is not told. It goes to the console during boot, then to the kernel's log. */
void failure_log(const Failure *failure);
