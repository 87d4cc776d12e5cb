/* Advice that Linux 5.14 added, and that old headers lack. An old kernel refuses it. */
#pragma once

#include <sys/mman.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
