package facts

import "time"

// RBD lists the Ceph images that the kernel has mapped.
type RBD struct {
	Health  Health
	Devices []RBDDevice
}

// RBDDevice is one mapped image.
type RBDDevice struct {
	// Name is the kernel's, such as "rbd0".
	Name                   string
	Device                 DeviceNumber
	Pool, Namespace, Image string
	// Holders are the devices stacked on this one, such as a LUKS mapping.
	Holders []DeviceNumber
	// InFlight and Completed count requests.
	InFlight, Completed uint64
	// StillSince is the first of the unbroken run of samples, up to this one,
	// with requests in flight and none completed. It is zero unless there were two.
	StillSince time.Time
}

// Spec gives POOL/IMAGE or POOL/NAMESPACE/IMAGE, as the rbd tool takes it.
func (d RBDDevice) Spec() string {
	if d.Namespace == "" {
		return d.Pool + "/" + d.Image
	}
	return d.Pool + "/" + d.Namespace + "/" + d.Image
}
