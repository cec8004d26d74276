/* FORWARD */
#include "engine/qemu/machine.h"
