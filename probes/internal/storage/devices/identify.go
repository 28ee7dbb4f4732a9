package devices

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// identity is the devices that one method finds for a volume.
type identity struct {
	names []string
	// by names the method. It is empty unless the method rules out every other device.
	by   string
	gaps []string
}

// byHistory finds the devices that were behind the volume's mounts. The latest mount decides whether the list is complete.
func byHistory(id facts.VolumeID, history []seenMount, all []device) (found identity, gone []string) {
	for _, s := range history {
		accounted := true
		for _, was := range s.devices {
			before := len(found.names)
			for _, d := range all {
				if was.is(d) {
					found.names = append(found.names, d.name)
				}
			}
			if len(found.names) == before {
				// A device without a storage ID may be back under any name. One without a generation may still be there, with a changed ID.
				mayRemain := was.generation == "" && slices.ContainsFunc(all, func(d device) bool { return d.name == was.name })
				gone, accounted = append(gone, was.name), accounted && was.storageID != "" && !mayRemain
			}
		}
		if len(s.devices) > 0 && s.surelyIs(id) {
			if found.by = ""; accounted {
				found.by = "the mount that this agent saw"
			}
		}
	}
	// The list is not complete if the volume was also mounted from something other than those devices.
	if slices.ContainsFunc(history, func(share seenMount) bool {
		return len(share.devices) == 0 && share.Kind == facts.Published &&
			!slices.ContainsFunc(history, func(s seenMount) bool { return len(s.devices) > 0 && s.Device == share.Device })
	}) {
		found.by = ""
	}
	return found, gone
}

// relatedTo returns the devices that are not the volume's own, and may yet reach its data. seen are devices of the volume's that no mount has shown.
func relatedTo(own []facts.VolumeDevice, seen []device, history []seenMount, all []device) (related []facts.RelatedDevice) {
	for _, s := range history {
		seen = append(seen, s.devices...)
	}
	for _, d := range all {
		isDisk := slices.ContainsFunc(seen, func(was device) bool { return was.disk != nil && was.disk.is(d) })
		isAlike := slices.ContainsFunc(seen, func(was device) bool { return was.resembles(d) || (was.disk != nil && was.disk.resembles(d)) })
		if (isDisk || isAlike) && !slices.ContainsFunc(own, func(o facts.VolumeDevice) bool { return o.Name == d.name }) {
			related = append(related, facts.RelatedDevice{VolumeDevice: facts.VolumeDevice{Name: d.name, Number: d.number}, IsDisk: isDisk})
		}
	}
	return related
}

// libraryFor names the library with which a process can use the volume without any device, as QEMU does.
func libraryFor(id facts.VolumeID, history []seenMount) string {
	if id.RBDImage != "" || cephCSIHandle.FindStringSubmatch(id.Handle) != nil {
		return "librbd.so"
	}
	if id.Target != "" || slices.ContainsFunc(history, func(s seenMount) bool {
		return slices.ContainsFunc(s.devices, func(d device) bool { return d.lun != "" })
	}) {
		return "libiscsi.so"
	}
	return ""
}

type rbdImage struct{ spec, storageID string }

func (s sys) rbdImage(name string) rbdImage {
	text := func(attribute string) string {
		return sysfs.Text(filepath.Join(string(s), "bus/rbd/devices", strings.TrimPrefix(name, "rbd")), attribute)
	}
	image := rbdImage{spec: path.Join(text("pool"), text("pool_ns"), text("name"))}
	if id := text("image_id"); id != "" { // It outlasts a rename.
		image.storageID = path.Join("rbd", text("cluster_fsid"), text("pool_id"), id)
	}
	return image
}

// cephCSIHandle ends in the UUID that also ends the image's name.
var cephCSIHandle = regexp.MustCompile(`^[0-9a-f]{4}-[0-9a-f]{4}-.*-[0-9a-f]{16}-([0-9a-f-]{36})$`)

// byImage finds a Ceph image among the kernel's rbd devices and the devices that rbd-nbd serves.
func (p *Probe) byImage(id facts.VolumeID, all []device) (found identity) {
	uuid := cephCSIHandle.FindStringSubmatch(id.Handle)
	if id.RBDImage == "" && uuid == nil {
		return found
	}
	// CephFS has such handles too, and other drivers present an image as NVMe or SCSI.
	if id.Driver == "" || strings.HasSuffix(id.Driver, "rbd.csi.ceph.com") {
		found.by = "its rbd image"
	}
	for _, d := range all {
		var spec string
		switch {
		case p.sys.text(d.name, "partition") != "":
			continue
		case strings.HasPrefix(d.name, "rbd"):
			spec = p.sys.rbdImage(d.name).spec
		case strings.HasPrefix(d.name, "nbd") && d.generation != "":
			spec = p.servedImage(d.generation)
		default:
			continue
		}
		switch {
		case spec == "":
			found.gaps = append(found.gaps, fmt.Sprintf("it is not known what /dev/%s maps", d.name))
		case spec == id.RBDImage, uuid != nil && strings.HasSuffix(spec, uuid[1]):
			found.names = append(found.names, d.name)
		case path.Base(spec) == path.Base(id.RBDImage):
			found.gaps = append(found.gaps, fmt.Sprintf("/dev/%s maps %s, which may be the same image", d.name, quote.Clean(spec)))
		}
	}
	return found
}

// servedImage returns SPEC from the command line "rbd-nbd ... map SPEC ...", or "". It keeps no other argument, since one may be a key.
func (p *Probe) servedImage(pid string) string {
	cmdline, _ := os.ReadFile(filepath.Join(p.hostRoot, "proc", pid, "cmdline"))
	args := strings.Split(string(cmdline), "\x00")
	verb := slices.IndexFunc(args, func(arg string) bool { return arg == "map" || arg == "attach" })
	if path.Base(args[0]) != "rbd-nbd" || verb < 0 || verb+1 == len(args) || strings.HasPrefix(args[verb+1], "-") {
		return ""
	}
	spec, _, _ := strings.Cut(args[verb+1], "@")
	return spec
}

// bySerial finds the disk of a cloud that puts a volume's id in the serial number.
func (s sys) bySerial(id facts.VolumeID, all []device) (found identity) {
	want := path.Base(id.Handle)
	var matches func(name string) bool
	switch id.Driver {
	case "ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com":
		matches = func(name string) bool {
			return strings.ReplaceAll(s.text(name, "device/serial"), "-", "") == strings.ReplaceAll(want, "-", "")
		}
		if strings.HasPrefix(want, "vol-") && s.namesEveryEBSVolume(all) {
			found.by = "its serial number"
		}
	case "pd.csi.storage.gke.io":
		matches = func(name string) bool { return strings.TrimSuffix(s.gceName(name), "_regional") == want }
	case "cinder.csi.openstack.org":
		matches = func(name string) bool {
			const virtioLength = 20
			serial := s.serial(name)
			return len(serial) >= virtioLength && strings.HasPrefix(want, serial)
		}
	case "csi.hetzner.cloud":
		matches = func(name string) bool { return s.text(name, "device/vendor") == "HC" && s.serial(name) == want }
	default:
		return found
	}
	for _, d := range all {
		if matches(d.name) {
			found.names, found.by = append(found.names, d.name), "its serial number"
		}
	}
	return found
}

// namesEveryEBSVolume is true on an instance that attaches EBS through NVMe. A volume whose serial is missing is then not attached.
func (s sys) namesEveryEBSVolume(all []device) (some bool) {
	for _, d := range all {
		isEBS := s.text(d.name, "device/model") == "Amazon Elastic Block Store"
		if strings.HasPrefix(d.name, "xvd") || (isEBS && !strings.HasPrefix(s.text(d.name, "device/serial"), "vol")) {
			return false
		}
		some = some || isEBS
	}
	return some
}

// serial must not be called from the agent's loop, because virtio asks the hypervisor for it.
func (s sys) serial(name string) string {
	return cmp.Or(strings.Trim(string(s.vpd(name, "vpd_pg80")), " \x00"), s.text(name, "serial"))
}
