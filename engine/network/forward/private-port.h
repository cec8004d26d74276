/* The ports of 127.0.0.1 on which this process lets in only its own user. It also connects on
 * guests' behalf, and must then keep away from them. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `address` is 127.0.0.1:PORT. Returns the port. */
uint16_t private_port_claim(const char *address);
void private_port_release(uint16_t port);

bool port_is_private(uint16_t port);
