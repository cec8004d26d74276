/* What runs in a guest, but for the kernel's threads, the agent and the survey itself. */
#pragma once

/* For good. PID 1 cannot be stopped. */
void activity_stop(void);

void survey_processes(void);

/* Those of our own network namespace. */
void survey_ports(void);
