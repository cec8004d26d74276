/* FORWARD */
#include "engine/link/link.h"
