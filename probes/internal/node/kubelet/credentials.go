package kubelet

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/quote"
)

// Credentials are the public parts of the kubelet's credentials. What cannot be read is zero.
type Credentials struct {
	// ServerName is the name that the apiserver's certificate must have. It is empty
	// if the kubelet's address does not speak TLS as the apiserver, as with an HTTP proxy.
	ServerName string
	Roots      *x509.CertPool
	Client     facts.ClientCertificate
}

// Credentials reads them afresh. A client certificate shares its file with its key, which is neither parsed nor kept.
func (f *Finder) Credentials(found Kubelet) Credentials {
	pid := cmp.Or(found.PID, 1) // A kubelet exits when its certificate has expired.
	cluster, user, err := f.readKubeconfig(pid, found.Kubeconfig)
	if err != nil {
		return Credentials{}
	}
	read := func(inline []byte, name string) (content []byte, where string) {
		if len(inline) > 0 || name == "" {
			return inline, found.Kubeconfig
		}
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(found.Kubeconfig), name)
		}
		if path, err := f.resolve(pid, name); err == nil {
			content, _ = os.ReadFile(path)
		}
		return content, name
	}

	var credentials Credentials
	if server, err := parseServer(cluster.Server); err == nil && server.Scheme == "https" && hostPort(server) == found.Server {
		credentials.ServerName = cmp.Or(cluster.TLSServerName, server.Hostname())
	}
	authorities, _ := read(cluster.CertificateAuthorityData, cluster.CertificateAuthority)
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(authorities) {
		credentials.Roots = roots
	}
	credentials.Client = clientCertificate(read(user.ClientCertificateData, user.ClientCertificate))
	return credentials
}

func clientCertificate(content []byte, path string) facts.ClientCertificate {
	leaf := firstCertificate(content)
	if leaf == nil {
		return facts.ClientCertificate{}
	}
	return facts.ClientCertificate{Path: quote.Clean(path), User: quote.Clean(leaf.Subject.CommonName), NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter}
}

func firstCertificate(content []byte) *x509.Certificate {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			leaf, _ := x509.ParseCertificate(block.Bytes)
			return leaf
		}
	}
	return nil
}
