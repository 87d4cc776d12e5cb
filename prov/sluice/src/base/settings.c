#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

const char *const sluice_protocol_names[] = { "eager", "hybrid", "stream", "read",
					      "write", "invite", NULL };
const char *const sluice_scheme_names[] = { "pack", "pipeline", "sgl", "umr", NULL };
static const char *const link_names[] = { "shm", "verbs", "udp", NULL };
static const char *const switch_names[] = { "0", "1", NULL };

static int find_word(const char *const *words, const char *text, size_t len)
{
	for (; len && isspace((unsigned char)*text); len--)
		text++;
	while (len && isspace((unsigned char)text[len - 1]))
		len--;
	for (int i = 0; words[i]; i++) {
		if (strlen(words[i]) == len && !strncasecmp(words[i], text, len))
			return i;
	}
	return -1;
}

static bool parse_text(const struct sluice_setting *setting, const char *text, void *value)
{
	*(const char **)value = text;
	return true;
}

static bool parse_choice(const struct sluice_setting *setting, const char *text, void *value)
{
	*(int *)value = find_word(setting->words, text, strlen(text));
	return *(int *)value >= 0;
}

static bool parse_list(const struct sluice_setting *setting, const char *text, void *value)
{
	*(int *)value = 0;
	for (;;) {
		size_t len = strcspn(text, ",");
		int index = find_word(setting->words, text, len);

		if (index < 0)
			return false;
		*(int *)value |= 1 << index;
		if (!text[len])
			return true;
		text += len + 1;
	}
}

/* Returns what follows the number, or NULL. */
static const char *scan_number(const struct sluice_setting *setting, const char *text, int *value)
{
	char *end;
	long number = strtol(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (end == text || number < setting->low || number > setting->high)
		return NULL;
	*value = (int)number;
	return end + strspn(end, " \t\r");
}

static bool parse_number(const struct sluice_setting *setting, const char *text, void *value)
{
	text = scan_number(setting, text, value);
	return text && !*text;
}

static bool parse_range(const struct sluice_setting *setting, const char *text, void *value)
{
	struct sluice_range *range = value;

	text = scan_number(setting, text, &range->first);
	range->last = range->first;
	if (text && *text == '-')
		text = scan_number(setting, text + 1, &range->last);
	return text && !*text && range->first <= range->last;
}

#define AT(field) offsetof(struct sluice_settings, field)
#define TEXT(field) AT(field), parse_text, NULL, 0, 0
#define CHOICE(field, words) AT(field), parse_choice, words, 0, 0
#define LIST(field, words) AT(field), parse_list, words, 0, 0
#define NUMBER(field, low, high) AT(field), parse_number, NULL, low, high
#define RANGE(field, low, high) AT(field), parse_range, NULL, low, high

const struct sluice_setting sluice_setting_table[] = {
	{ "LINKS", "Comma list out of shm, verbs and udp; each must work (default: all that work)",
	  LIST(links, link_names) },
	{ "DEVICE", "Verbs device, or up to four with commas between (default: the nearest)",
	  TEXT(device) },
	{ "GID", "GID index of the verbs device (default: the routable RoCE v2 one)",
	  NUMBER(gid, 0, 255) },
	{ "IFACE", "Network interface for UDP (default: chosen)", TEXT(iface) },
	{ "PORTS", "UDP ports to listen on, as FIRST-LAST (default: any)", RANGE(ports, 1, 65535) },
	{ "MTU", "Largest IP packet that UDP and verbs send, in bytes (default: the path's)",
	  NUMBER(mtu, 1280, 65535) },
	{ "TCLASS", "Traffic class of outgoing packets (default: 0)", NUMBER(tclass, 0, 255) },
	{ "SL", "Service level on verbs (default: 0)", NUMBER(sl, 0, 15) },
	{ "CREDITS", "UD sends in flight on the whole node; 0 is unlimited (default: by device)",
	  NUMBER(credits, 0, 4096) },
	{ "POOL_DIR", "Folder of the transmit pool's file (default: /dev/shm)", TEXT(pool_dir) },
	{ "PROTOCOL",
	  "Force eager, hybrid, stream, read, write or invite where it can apply (default: chosen)",
	  CHOICE(protocol, sluice_protocol_names) },
	{ "LAYOUT", "Force pack, pipeline, sgl or umr where it can apply (default: chosen)",
	  CHOICE(layout, sluice_scheme_names) },
	{ "UMR", "1 lets mlx5 indirect keys be chosen for non-contiguous data (default: 0)",
	  CHOICE(umr, switch_names) },
	{ "RC_PAIRS",
	  "Most RC queue pairs an endpoint makes (default: by job and device, at most 48)",
	  NUMBER(rc_pairs, 0, 65536) },
	{ "TIMEOUT", "Seconds of silence before a peer is dead (default: 300)",
	  NUMBER(timeout_s, 1, 1000000) },
	{ "STATS", "1 prints each endpoint's counters on stderr when it closes (default: 0)",
	  CHOICE(stats, switch_names) },
	{ "TRACE", "Folder to record a trace into (default: none)", TEXT(trace) },
	{ "TRACE_MIB", "Most MiB of trace that an endpoint records (default: 64)",
	  NUMBER(trace_mib, 1, 65536) },
	{ "PROFILE", "Protocol profile to follow, from sluice tune (default: none)",
	  TEXT(profile) },
	{ "NOTIFY", "Set by sluice run, to learn that ranks use sluice (default: none)",
	  TEXT(notify) },
	{ 0 },
};

void sluice_settings_default(struct sluice_settings *settings)
{
	*settings = (struct sluice_settings){
		.links = SLUICE_UNSET,
		.gid = SLUICE_UNSET,
		.mtu = SLUICE_UNSET,
		.ports = { SLUICE_UNSET, SLUICE_UNSET },
		.credits = SLUICE_UNSET,
		.protocol = SLUICE_UNSET,
		.layout = SLUICE_UNSET,
		.rc_pairs = SLUICE_UNSET,
		.timeout_s = 300,
		.trace_mib = 64,
	};
}

static void refuse(const struct sluice_setting *setting, const char *text)
{
	char accepted[128];
	int len;

	if (setting->words) {
		len = sprintf(accepted,
			      setting->parse == parse_list ? "a comma list out of" : "one of");
		for (int i = 0; setting->words[i]; i++)
			len += sprintf(accepted + len, "%s %s", i ? "," : "", setting->words[i]);
	} else {
		sprintf(accepted, "%s from %d to %d",
			setting->parse == parse_range ? "FIRST-LAST, both" : "a whole number",
			setting->low, setting->high);
	}
	sluice_log_once("FI_SLUICE_%s=%.100s is not valid; use %s", setting->name, text, accepted);
}

static const char *from_environment(const char *name)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_SLUICE_%s", name);
	return getenv(variable);
}

int sluice_settings_load(struct sluice_settings *settings, const char *(*lookup)(const char *name))
{
	sluice_settings_default(settings);
	for (const struct sluice_setting *setting = sluice_setting_table; setting->name;
	     setting++) {
		const char *text = lookup ? lookup(setting->name) : from_environment(setting->name);

		if (text && *text &&
		    !setting->parse(setting, text, (char *)settings + setting->offset)) {
			refuse(setting, text);
			return -EINVAL;
		}
	}
	return 0;
}
