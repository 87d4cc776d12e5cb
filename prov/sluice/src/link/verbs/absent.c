/* Stands in for the verbs link in a build without libibverbs: there is never a device. */
#include <errno.h>

#include "base/log.h"
#include "link/verbs/verbs.h"

int sluice_device_list(const struct sluice_settings *settings,
		       struct sluice_device_info infos[SLUICE_MAX_DEVICES])
{
	if (!settings->device)
		return 0;
	sluice_log_once("FI_SLUICE_DEVICE=%.100s cannot be used by a sluice that was configured "
			"--without-verbs; unset it, or rebuild with libibverbs",
			settings->device);
	return -ENODEV;
}

int sluice_device_equals(const struct sluice_device_info *infos, int count)
{
	return 0;
}

int sluice_device_get(const struct sluice_device_info *info, struct sluice_device **device)
{
	return -ENODEV;
}

void sluice_device_put(struct sluice_device *device)
{
}

int sluice_verbs_open(struct sluice_env *env, struct sluice_device *device,
		      struct sluice_link **link)
{
	return -ENODEV;
}
