package devices

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/storage/scsi"
	"github.com/nodesleuth/nodesleuth/probes/internal/sysfs"
)

// The types of designator in a SCSI device's page 0x83.
const (
	vendorSpecific = 0
	t10VendorID    = 1
)

// vpdHeader is the length of the header of a page, and of that of a designator.
const vpdHeader = 4

// vpd gives what follows the header in the kernel's copy of a page.
func (s sys) vpd(name, page string) []byte {
	content, _ := os.ReadFile(filepath.Join(string(s), "class/block", name, "device", page))
	return content[min(vpdHeader, len(content)):]
}

// designator returns the first of a type that names the logical unit, and not its port or its target.
func designator(page []byte, kind byte) string {
	const associationAndType = 0x3f
	for len(page) >= vpdHeader {
		end := vpdHeader + int(page[3])
		if end > len(page) {
			break
		}
		if page[1]&associationAndType == kind {
			return strings.Trim(string(page[vpdHeader:end]), " \x00")
		}
		page = page[end:]
	}
	return ""
}

// gceName is the name under which a disk was attached. The attribute wwid leaves out a designator of its type.
func (s sys) gceName(name string) string {
	if s.text(name, "device/vendor") != "Google" || s.text(name, "device/model") != "PersistentDisk" {
		return ""
	}
	return designator(s.vpd(name, "vpd_pg83"), vendorSpecific)
}

// scsiStorageID is the WWID, unless that is the default of tgt or IET. Those derive it from the numbers of the target and the LUN,
// so it repeats across servers and over time. The target's name is a better ID then.
func (s sys) scsiStorageID(name string) string {
	if strings.HasPrefix(designator(s.vpd(name, "vpd_pg83"), t10VendorID), "IET") {
		if lun := s.iscsiLUN(name); lun != "" {
			return lun
		}
	}
	return s.text(name, "device/wwid")
}

// iscsiLUN is "" for a device that is not iSCSI.
func (s sys) iscsiLUN(name string) string {
	session, lun := scsi.Sys(s).SessionOf(name)
	return nameLUN(session.Target, lun)
}

func nameLUN(target, lun string) string {
	if target == "" || lun == "" {
		return ""
	}
	return strings.ToLower(target) + " lun " + lun // An iSCSI name has no case.
}

// byLUN finds the disk of each session to the volume's target.
func (s sys) byLUN(id facts.VolumeID, all []device) (found identity, disks []device) {
	lun := nameLUN(id.Target, id.LUN)
	if lun == "" {
		return found, nil
	}
	for _, d := range all {
		if d.lun == lun && d.disk == nil {
			found.names, disks = append(found.names, d.name), append(disks, d)
		}
		// Such a map may hold writes, which go out at the next login.
		if strings.HasPrefix(d.storageID, "mpath-") && len(s.list("class/block", d.name, "slaves")) == 0 {
			found.gaps = append(found.gaps, fmt.Sprintf("/dev/%s is a multipath map with no path left, so it is not known what it maps", d.name))
		} else if session, _ := scsi.Sys(s).SessionOf(d.name); session.Name != "" && session.Target == "" {
			found.gaps = append(found.gaps, fmt.Sprintf("the iSCSI target of /dev/%s cannot be read", d.name))
		}
	}
	// A CSI driver may log in to another target than the one in the volume's attributes.
	if id.Driver == "" {
		found.by = "its iSCSI target and LUN"
	}
	return found, disks
}

// passthrough gives the character devices by which SCSI or NVMe commands reach a disk, without an open of the disk itself.
func (s sys) passthrough(name string) (numbers []facts.DeviceNumber) {
	add := func(elements ...string) {
		dir := sysfs.Dir{Path: filepath.Join(string(s), filepath.Join(elements...))}
		if number := dir.DeviceNumber("dev"); dir.Err == nil {
			numbers = append(numbers, number)
		}
	}
	for _, class := range []string{"scsi_generic", "bsg"} {
		for _, node := range s.list("class/block", name, "device", class) {
			add("class/block", name, "device", class, node)
		}
	}
	if namespace, ok := strings.CutPrefix(name, "nvme"); ok {
		add("class/nvme-generic", "ng"+namespace)
	}
	return numbers
}
