/* FORWARD */
#include "engine/audit/audit.h"
