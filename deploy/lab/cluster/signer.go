package cluster

import (
	"k8s.io/client-go/util/keyutil"
)

// StartSigner starts a controller manager that only signs approved CertificateSigningRequests, with the cluster's CA.
func (c *Cluster) StartSigner() error {
	key, err := keyutil.MarshalPrivateKeyToPEM(c.ca.key)
	if err != nil {
		return err
	}
	keyFile := c.Control.Path("signer.key")
	if err := keyutil.WriteKey(keyFile, key); err != nil {
		return err
	}
	args := []string{
		"kube-controller-manager", "--kubeconfig=" + c.kubeconfigPath("admin"), "--leader-elect=false", "--secure-port=0",
		"--controllers=csrsigning", "--cluster-signing-cert-file=" + c.PEM("ca"), "--cluster-signing-key-file=" + keyFile,
	}
	if c.Release.Minor < 20 {
		args = append(args, "--port=0")
	}
	_, err = c.Control.Spawn("signer", args...)
	return err
}
