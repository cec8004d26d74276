/* FORWARD */
#include "engine/network/rules/policy.h"
