/* Prints the verbs devices, best first, and opens a link on the best, for devices.test. */
#include <stdio.h>

#include "link/verbs/verbs.h"

int main(void)
{
	struct sluice_device_info infos[SLUICE_MAX_DEVICES];
	struct sluice_settings settings;
	struct sluice_env env = { .settings = &settings };
	struct sluice_device *device;
	struct sluice_link *link;
	int count, err;

	count = sluice_settings_load(&settings, NULL) ? -1 : sluice_device_list(&settings, infos);
	if (count <= 0)
		return count < 0;
	for (int i = 0; i < count; i++)
		printf("%d: %s gid=%u mtu=%u slots=%u: %s\n", i, infos[i].name, infos[i].gid_index,
		       infos[i].mtu, infos[i].ud_slots, infos[i].reason);
	if (sluice_device_get(infos, &device))
		return 1;
	err = sluice_verbs_open(&env, device, &link);
	if (!err) {
		link->ops->deepen(link, UINT32_MAX);
		while (link->deepening)
			link->ops->deepen(link, 0);
		printf("depth=%u\n", link->depth);
		link->ops->close(link);
	}
	sluice_device_put(device);
	return !!err;
}
