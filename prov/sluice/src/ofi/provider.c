/* The library's one entry point. */
#include <stdio.h>

#include "base/log.h"
#include "ofi/thread.h"

static void cleanup(void)
{
	sluice_progress_thread_stop();
	sluice_log_release();
}

struct fi_provider sluice_provider = {
	.version = FI_VERSION(0, 2),
	.name = "sluice",
	.getinfo = sluice_getinfo,
	.fabric = sluice_fabric_open,
	.cleanup = cleanup,
};

ssize_t sluice_not_supported(void)
{
	return -FI_ENOSYS;
}

const char *sluice_describe_error(int err, char *buf, size_t len)
{
	if (!buf || !len)
		return fi_strerror(err);
	snprintf(buf, len, "%s", fi_strerror(err));
	return buf;
}

static const char *lookup(const char *name)
{
	char *text = NULL;

	return fi_param_get_str(&sluice_provider, name, &text) ? NULL : text;
}

int sluice_provider_settings(struct sluice_settings *settings)
{
	return sluice_settings_load(settings, lookup);
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	/* A provider older than the version that the application asks for would be skipped. */
	sluice_provider.fi_version = fi_version();
	for (const struct sluice_setting *setting = sluice_setting_table; setting->name; setting++)
		fi_param_define(&sluice_provider, setting->name, FI_PARAM_STRING, "%s",
				setting->help);
	return &sluice_provider;
}
