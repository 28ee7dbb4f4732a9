package storage

import "context"

// Anyone stands for every client.
const Anyone = "*"

// The account that Samba knows.
const (
	User     = "app"
	Password = "the-right-password"
)

// makeShare gives a share a filesystem of its own, small enough to fill.
const makeShare = `dir=/srv/%s; mkdir $dir; mount -t tmpfs -o size=8m,mode=777 share $dir
`

// Export makes an NFS share for one client's address, or for Anyone, and returns its path.
func (s *Server) Export(ctx context.Context, name, client string) (string, error) {
	path := "/srv/" + name
	return path, s.script(ctx, makeShare+`systemctl start nfs-server
		exportfs -o rw,no_root_squash,fsid=$(cat /proc/sys/kernel/random/uuid) '%s':$dir`, name, client)
}

// Share makes an SMB share for one client's address, or for Anyone.
func (s *Server) Share(ctx context.Context, name, client string) error {
	if client == Anyone {
		client = "ALL"
	}
	return s.script(ctx, makeShare+`id %s || {
			useradd %[2]s
			printf '[global]\nmap to guest = never\n' >/etc/samba/smb.conf
			printf '%[3]s\n%[3]s\n' | smbpasswd -s -a %[2]s
		}
		printf '[%[1]s]\npath = %%s\nread only = no\nhosts allow = %[4]s\n' $dir >>/etc/samba/smb.conf
		systemctl reload-or-restart smbd`, name, User, Password, client)
}
