/* FORWARD */
#include "guest-agent/wire/frame.h"
