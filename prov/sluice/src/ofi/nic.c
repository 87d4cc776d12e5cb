/* The fid_nic of a domain's device, by which MPIs pick the one nearest a rank. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "ofi/objects.h"

struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	struct sluice_device_info info;
	char vendor_id[12], device_id[12], address[INET6_ADDRSTRLEN];
};

static int nic_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	if (command != FI_DUP)
		return -FI_ENOSYS;
	*(struct fid_nic **)argument =
		sluice_nic_new(&container_of(fid, struct nic, fid.fid)->info);
	return *(struct fid_nic **)argument ? 0 : -FI_ENOMEM;
}

static int nic_tostr(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = (const struct nic *)fid;
	size_t used = strnlen(text, size);

	snprintf(text + used, size - used,
		 "    nic:\n"
		 "        name: %s\n"
		 "        driver: %s\n"
		 "        vendor_id: %s\n"
		 "        device_id: %s\n"
		 "        address: %s\n"
		 "        mtu: %zu\n"
		 "        speed: %zu\n"
		 "        numa_node: %d\n",
		 nic->info.name, nic->info.driver, nic->vendor_id, nic->device_id, nic->address,
		 nic->link.mtu, nic->link.speed, nic->info.numa_node);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = SLUICE_NOSYS,
	.control = nic_control,
	.ops_open = SLUICE_NOSYS,
	.tostr = nic_tostr,
	.ops_set = SLUICE_NOSYS,
};

struct fid_nic *sluice_nic_new(const struct sluice_device_info *device)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->info = *device;
	sprintf(nic->vendor_id, "0x%04x", device->vendor_id);
	sprintf(nic->device_id, "0x%04x", device->part_id);
	inet_ntop(AF_INET6, device->gid, nic->address, sizeof(nic->address));
	nic->fid.fid.fclass = FI_CLASS_NIC;
	nic->fid.fid.ops = &nic_ops;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	nic->device.name = nic->info.name;
	nic->device.driver = nic->info.driver;
	nic->device.vendor_id = nic->vendor_id;
	nic->device.device_id = nic->device_id;
	if (device->on_pci) {
		nic->bus.bus_type = FI_BUS_PCI;
		nic->bus.attr.pci =
			(struct fi_pci_attr){ device->pci_domain, device->pci_bus,
					      device->pci_device, device->pci_function };
	}
	nic->link.address = nic->address;
	nic->link.mtu = device->mtu;
	nic->link.speed = device->speed_bps;
	nic->link.state = FI_LINK_UP;
	return &nic->fid;
}
