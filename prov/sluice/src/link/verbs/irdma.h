/* How Google's irdma driver reports the UD sends that it drops. */
#pragma once

#include "base/compiler.h"

#define SLUICE_IRDMA_VENDOR 0x8086

/* The driver turns every error 0xE... into success, and only the vendor_err shows the drop. */
static inline bool sluice_irdma_dropped(uint32_t vendor_err)
{
	return vendor_err >> 28 == 0xe;
}

/* The driver reports drops only if this is called before the devices are listed. Thread-safe. */
void sluice_irdma_ask_for_drop_reports(void);
