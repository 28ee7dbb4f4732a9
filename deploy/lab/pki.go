package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// authority is the cluster's one CA.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// issue writes a certificate followed by its key to path. The first one issued is the CA's own.
func (a *authority) issue(path string, subject pkix.Name, addresses ...string) error {
	return a.issueUntil(time.Now().AddDate(0, 1, 0), path, subject, addresses...)
}

func (a *authority) issueUntil(expiry time.Time, path string, subject pkix.Name, addresses ...string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     subject,
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    expiry,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	if len(addresses) > 0 {
		template.DNSNames = []string{"kubernetes.default.svc"}
	}
	isCA := a.key == nil
	if isCA {
		template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
		a.certificate, a.key = template, key
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return err
	}
	content := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	if isCA { // Its file goes into every pod, so its key stays in memory.
		if a.certificate, err = x509.ParseCertificate(certificate); err != nil {
			return err
		}
		return write(path, string(content))
	}
	keyBytes, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	return write(path, string(content)+string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes})))
}

func (c *Cluster) pem(name string) string { return c.box.path("pki", name+".pem") }

// Kubeconfig writes credentials for a user, which reach the apiserver directly, and returns their path.
func (c *Cluster) Kubeconfig(user string, groups ...string) (string, error) {
	if err := c.ca.issue(c.pem(user), pkix.Name{CommonName: user, Organization: groups}); err != nil {
		return "", err
	}
	return c.kubeconfigPath(user), c.pointKubeconfig(user, apiServerAddress)
}

func (c *Cluster) kubeconfigPath(user string) string { return c.box.path("pki", user+".conf") }

func (c *Cluster) pointKubeconfig(user, server string) error {
	return write(c.kubeconfigPath(user), fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: lab, user: {client-certificate: %[3]q, client-key: %[3]q}}]
`, server, c.pem("ca"), c.pem(user)))
}
