/* Checks a NIC's PCIe link: its speed, its width and the sizes of its transactions. */
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "doctor/exam.h"

#define CONFIG_SIZE 256
/* PCIe's default. Below it, a NIC cannot keep enough reads of host memory in flight. */
#define READ_REQUEST_MIN 512

struct express {
	unsigned int payload_max, payload, read_request; /* bytes */
};

/* False for anyone but root, who is shown only the first 64 bytes. */
static bool read_express(const char *device, struct express *express)
{
	SLUICE_AUTO_FREE char *path = sluice_format("%s/config", device);
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	uint8_t config[CONFIG_SIZE + 16] = { 0 }, at;
	unsigned int control;
	bool whole;

	if (fd < 0)
		return false;
	whole = read(fd, config, CONFIG_SIZE) == CONFIG_SIZE;
	close(fd);
	at = config[PCI_CAPABILITY_LIST];
	for (int hops = 0; at && config[at] != PCI_CAP_ID_EXP && hops < CONFIG_SIZE; hops++)
		at = config[at + PCI_CAP_LIST_NEXT];
	if (!whole || !at || config[at] != PCI_CAP_ID_EXP)
		return false;
	control = config[at + PCI_EXP_DEVCTL] | config[at + PCI_EXP_DEVCTL + 1] << 8;
	express->payload_max = 128U << (config[at + PCI_EXP_DEVCAP] & PCI_EXP_DEVCAP_PAYLOAD);
	express->payload = 128U << ((control & PCI_EXP_DEVCTL_PAYLOAD) >> 5);
	express->read_request = 128U << ((control & PCI_EXP_DEVCTL_READRQ) >> 12);
	return true;
}

/* The largest payload that the device and every bridge above it can take. */
static unsigned int path_payload_max(const char *device)
{
	char *folder = sluice_format("%s", device), *slash;
	unsigned int limit = UINT16_MAX;
	struct express express;

	while (read_express(folder, &express) && (slash = strrchr(folder, '/'))) {
		limit = sluice_min(limit, express.payload_max);
		*slash = '\0';
	}
	free(folder);
	return limit;
}

static void check_transactions(struct sluice_exam *exam, const char *name, const char *device)
{
	struct express express;
	unsigned int possible;

	if (!read_express(device, &express)) {
		sluice_exam_find(exam, SLUICE_NOTE, "pcie-payload",
				 "%s: only root can read MaxPayload and MaxReadReq", name);
		return;
	}
	possible = path_payload_max(device);
	sluice_exam_find(exam, express.payload < possible ? SLUICE_SLOW : SLUICE_FINE,
			 "pcie-payload", "%s: MaxPayload is %u bytes, of a possible %u", name,
			 express.payload, possible);
	if (express.payload < possible)
		sluice_exam_advise(
			exam, "packet headers take more of the PCIe link",
			"set Max Payload Size to Auto in the BIOS, or boot with pci=pcie_bus_perf");
	sluice_exam_find(exam, express.read_request < READ_REQUEST_MIN ? SLUICE_SLOW : SLUICE_FINE,
			 "pcie-read", "%s: MaxReadReq is %u bytes", name, express.read_request);
	if (express.read_request < READ_REQUEST_MIN)
		sluice_exam_advise(exam,
				   "the NIC fetches outgoing data in small pieces, and falls short "
				   "of line rate",
				   "setpci -s %s CAP_EXP+8.w=5000:7000 (4096 bytes), or set Max "
				   "Read Request in the BIOS",
				   basename(device));
}

static double read_speed(const char *device, const char *file)
{
	SLUICE_AUTO_FREE char *text = sluice_file_text("%s/%s", device, file);

	return text ? strtod(text, NULL) : 0;
}

void sluice_check_pcie(struct sluice_exam *exam, const char *name, const char *device)
{
	double speed = read_speed(device, "current_link_speed");
	double speed_max = read_speed(device, "max_link_speed");
	long width = sluice_file_number(0, "%s/current_link_width", device);
	long width_max = sluice_file_number(0, "%s/max_link_width", device);

	/* A virtual function's registers are blank, or a hypervisor's invention. */
	if (speed <= 0 || width <= 0 || sluice_file_exists("%s/physfn", device)) {
		sluice_exam_find(exam, SLUICE_FINE, "pcie-speed",
				 "%s: a virtual function, whose PCIe link is the host's affair",
				 name);
		return;
	}
	sluice_exam_find(exam, speed < speed_max ? SLUICE_SLOW : SLUICE_FINE, "pcie-speed",
			 "%s: the link runs at %g GT/s, and the card can do %g", name, speed,
			 speed_max);
	if (speed < speed_max)
		sluice_exam_advise(exam, "bandwidth to the NIC falls in proportion",
				   "set the slot's PCIe generation to Auto in the BIOS, or move "
				   "the card to a faster slot");
	sluice_exam_find(exam, width < width_max ? SLUICE_SLOW : SLUICE_FINE, "pcie-width",
			 "%s: the link has %ld of the card's %ld lanes", name, width, width_max);
	if (width < width_max)
		sluice_exam_advise(exam, "bandwidth to the NIC falls in proportion",
				   "reseat the card in an x%ld slot, and check the slot's "
				   "bifurcation in the BIOS",
				   width_max);
	check_transactions(exam, name, device);
}
