/* FORWARD */
#include "images/formats/initramfs.h"
