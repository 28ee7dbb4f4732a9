package kubelet

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/nodesleuth/nodesleuth/probes/facts"
	"github.com/nodesleuth/nodesleuth/probes/internal/probe"
)

const (
	defaultCertDir = "/var/lib/kubelet/pki"
	// The certificate is read every calmPeriod, and every eagerPeriod once the kubelet should have renewed it.
	calmPeriod, eagerPeriod = 10 * time.Minute, 15 * time.Second
)

// CertificateProbe reads the dates of the kubelet's client certificate.
type CertificateProbe struct {
	probe.Passive
	env    *probe.Env
	finder *Finder

	// These are of the last reading.
	certificate facts.ClientCertificate
	pid         int
	at          time.Time
}

// NewCertificateProbe returns a CertificateProbe that asks finder.
func NewCertificateProbe(env *probe.Env, finder *Finder) *CertificateProbe {
	return &CertificateProbe{env: env, finder: finder}
}

// Name implements probes.Probe.
func (*CertificateProbe) Name() facts.ProbeName { return facts.KubeletCertificateProbe }

// Observe fills in Kubelet.Certificate.
func (p *CertificateProbe) Observe(snapshot *facts.Snapshot, now time.Time) facts.Health {
	if p.env.IsOff(facts.PtraceProbe) {
		return facts.SwitchedOff("without the probe ptrace, the kubelet's certificate cannot be read")
	}
	period := calmPeriod
	if p.certificate.Path != "" && now.After(p.certificate.RenewBy()) {
		period = eagerPeriod
	}
	if pid := snapshot.Kubelet.PID; pid != 0 && (pid != p.pid || now.Sub(p.at) >= period) {
		p.certificate, p.pid, p.at = p.finder.newestCertificate(p.finder.Last()), pid, now
	}
	snapshot.Kubelet.Certificate = p.certificate
	return facts.Idle()
}

// newestCertificate allows for a kubelet that rotates its certificate in --cert-dir, while its kubeconfig still has the first one.
func (f *Finder) newestCertificate(found Kubelet) facts.ClientCertificate {
	newest, name := f.Credentials(found).Client, filepath.Join(cmp.Or(found.CertDir, defaultCertDir), "kubelet-client-current.pem")
	if path, err := f.resolve(found.PID, name); err == nil {
		content, _ := os.ReadFile(path) // Without rotation there is no such file.
		if rotated := clientCertificate(content, name); rotated.User == newest.User && rotated.NotAfter.After(newest.NotAfter) {
			return rotated
		}
	}
	return newest
}
