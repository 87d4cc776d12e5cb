/* How Google's irdma tells of the UD sends that it drops. */
#pragma once

/* The vendor_err of such a send's completion, which reports success. */
#define SLUICE_IRDMA_DROPPED 0xe210000b

/* It does so only if this is called before the devices are listed. Any thread may call it. */
void sluice_irdma_ask_for_drop_reports(void);
