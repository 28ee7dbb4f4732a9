// Package fault causes real incidents on a worker of the lab. Most faults return a lab.Undo that ends them.
// Storage faults are in the packages csi, fuse, loop and ceph.
package fault
