/* How Google's irdma driver reports the UD sends that it drops. */
#pragma once

/* The vendor_err in a dropped send's completion, whose status is still success. */
#define SLUICE_IRDMA_DROPPED 0xe210000b

/* The driver reports drops only if this is called before the devices are listed. Thread-safe. */
void sluice_irdma_ask_for_drop_reports(void);
