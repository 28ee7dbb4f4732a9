package lab

import (
	"crypto/x509"
	"encoding/pem"
)

// StartSigner starts a controller manager that only signs approved CertificateSigningRequests, with the cluster's CA.
func (c *Cluster) StartSigner() error {
	key, err := x509.MarshalECPrivateKey(c.ca.key)
	if err != nil {
		return err
	}
	keyFile := c.Control.path("signer.key")
	if err := write(keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}))); err != nil {
		return err
	}
	args := []string{
		"kube-controller-manager", "--kubeconfig=" + c.kubeconfigPath("admin"), "--leader-elect=false", "--secure-port=0",
		"--controllers=csrsigning", "--cluster-signing-cert-file=" + c.pem("ca"), "--cluster-signing-key-file=" + keyFile,
	}
	if c.release.Minor < 20 {
		args = append(args, "--port=0")
	}
	_, err = c.Control.Spawn("signer", args...)
	return err
}
