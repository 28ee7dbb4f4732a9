package kubelet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestCredentials(t *testing.T) {
	public, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:n1"}, NotAfter: start}
	raw, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	must(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: raw})
	inline := base64.StdEncoding.EncodeToString(certificate)
	withKeyFirst := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})) + string(certificate)

	for name, test := range map[string]struct {
		cluster, user, environ string
		serverName, path       string
		roots                  bool
	}{
		"files beside the kubeconfig": {
			cluster: `"certificate-authority": "pki/client.pem"`, user: `"client-certificate": "/etc/k/pki/client.pem"`,
			serverName: "api.invalid", path: "/etc/k/pki/client.pem", roots: true,
		},
		"inline": {
			cluster: `"tls-server-name": "inner.invalid", "certificate-authority-data": "` + inline + `"`, user: `"client-certificate-data": "` + inline + `"`,
			serverName: "inner.invalid", path: "/opt/conf", roots: true,
		},
		"a token, and a file that is gone": {cluster: `"certificate-authority": "absent"`, user: `"token": "x"`, serverName: "api.invalid"},
		"behind an HTTP proxy":             {cluster: `"certificate-authority": "absent"`, environ: "HTTPS_PROXY=http://192.0.2.8:3128"},
	} {
		t.Run(name, func(t *testing.T) {
			conf := strings.NewReplacer("CLUSTER", test.cluster, "USER", test.user).Replace(`{"apiVersion": "v1", "kind": "Config", "current-context": "a",
				"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
				"clusters": [{"name": "a", "cluster": {"server": "https://api.invalid", CLUSTER}}], "users": [{"name": "a", "user": {USER}}]}`)
			finder := newFinder(t, Settings{}, process{
				pid: 9, args: "--kubeconfig=/opt/conf", conf: conf, environ: test.environ, files: map[string]string{"root/opt/pki/client.pem": withKeyFirst},
			})
			var want facts.ClientCertificate
			if test.path != "" {
				want = facts.ClientCertificate{Path: test.path, User: "system:node:n1", NotAfter: start}
			}
			if got := finder.Credentials(finder.Find(start)); got.ServerName != test.serverName || (got.Roots != nil) != test.roots || got.Client != want {
				t.Errorf("got %+v", got)
			}
		})
	}
}
