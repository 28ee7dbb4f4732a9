package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodesleuth/nodesleuth/deploy/lab/host"
)

// CertificateLifetime is longer than any run of the lab.
const CertificateLifetime = 30 * 24 * time.Hour

// authority is the cluster's only CA.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// newCA writes the CA's certificate without its key, because that file goes into every pod.
func (c *Cluster) newCA() (err error) {
	if c.ca.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return err
	}
	c.ca.certificate, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "ca.lab.invalid", NotBefore: time.Now().Add(-time.Hour)}, c.ca.key)
	if err != nil {
		return err
	}
	content, err := cert.EncodeCertificates(c.ca.certificate)
	if err != nil {
		return err
	}
	return cert.WriteCert(c.PEM("ca"), content)
}

// Issue writes a certificate, followed by its key, to the file PEM(name). With a negative lifetime it has already expired.
// client-go cannot sign with an existing CA, so that step uses crypto/x509.
func (c *Cluster) Issue(name string, lifetime time.Duration, subject pkix.Name, addresses ...string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     subject,
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	if len(addresses) > 0 {
		template.DNSNames = []string{"kubernetes.default.svc"}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, c.ca.certificate, key.Public(), c.ca.key)
	if err != nil {
		return err
	}
	certificatePEM, err := cert.EncodeCertificates(&x509.Certificate{Raw: signed})
	if err != nil {
		return err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return err
	}
	return keyutil.WriteKey(c.PEM(name), append(certificatePEM, keyPEM...))
}

// PEM is the path of a certificate: "ca", "apiserver", a user's name, or a name given to Issue.
func (c *Cluster) PEM(name string) string { return c.box.Path("pki", name+".pem") }

// Kubeconfig writes credentials for a user, which reach the apiserver directly, and returns their path.
func (c *Cluster) Kubeconfig(user string, groups ...string) (string, error) {
	if err := c.Issue(user, CertificateLifetime, pkix.Name{CommonName: user, Organization: groups}); err != nil {
		return "", err
	}
	return c.kubeconfigPath(user), c.pointKubeconfig(user, APIServerAddress)
}

func (c *Cluster) kubeconfigPath(user string) string { return c.box.Path("pki", user+".conf") }

func (c *Cluster) pointKubeconfig(user, server string) error {
	return host.WriteFile(c.kubeconfigPath(user), KubeconfigText(server, c.PEM("ca"), c.PEM(user)))
}

// KubeconfigText takes an apiserver's HOST:PORT, and the paths of the CA's certificate and of the client's certificate and key.
func KubeconfigText(server, ca, client string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: lab, user: {client-certificate: %[3]q, client-key: %[3]q}}]
`, server, ca, client)
}
