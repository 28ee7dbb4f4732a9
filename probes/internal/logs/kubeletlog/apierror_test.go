package kubeletlog

import (
	"fmt"
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestAPIErrors(t *testing.T) {
	const (
		put     = `Put "https://192.0.2.1:6443/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1?timeout=10s": `
		dial    = put + "dial tcp 192.0.2.1:6443: "
		refusal = `leases.coordination.k8s.io "n1" is forbidden: User %q cannot get resource "leases" in API group "coordination.k8s.io" in the namespace "kube-node-lease"`
	)
	for _, test := range []struct {
		text  string
		cause facts.Cause
		user  string
	}{
		{text: dial + "i/o timeout", cause: facts.APIUnanswered},
		{text: put + "net/http: request canceled while waiting for connection (Client.Timeout exceeded while awaiting headers)", cause: facts.APIUnanswered},
		{text: dial + "connect: connection refused", cause: facts.APIRefused},
		{text: "Get https://[2001:db8::1]:6443/api: dial tcp [2001:db8::1]:6443: connect: network is unreachable", cause: facts.APINoRoute},
		{text: dial + "connect: no route to host", cause: facts.APINoRoute},
		{text: put + "dial tcp: lookup api.invalid on 192.0.2.53:53: no such host", cause: facts.APIUnresolved},
		{text: put + "dial tcp: lookup api.invalid on 127.0.0.1:53: read udp 127.0.0.1:4000->127.0.0.1:53: read: connection refused", cause: facts.APIUnresolved},
		{text: put + "dial tcp: lookup api.invalid: i/o timeout", cause: facts.APIUnresolved},
		{text: put + "write tcp 192.0.2.9:4000->192.0.2.1:6443: use of closed network connection", cause: facts.APIConnectionLost},
		{text: put + "read tcp 192.0.2.9:4000->192.0.2.1:6443: read: connection timed out", cause: facts.APIConnectionLost},
		{text: put + "http2: client connection lost", cause: facts.APIConnectionLost},
		{text: put + "EOF", cause: facts.APIConnectionLost},
		{text: `an error on the server ("unable to decode an event from the watch stream: http2: client connection lost") has prevented the request from succeeding`, cause: facts.APIConnectionLost},
		{text: put + "net/http: TLS handshake timeout", cause: facts.APITooSlow},
		{text: put + "context deadline exceeded", cause: facts.APITooSlow},
		{text: "etcdserver: request timed out", cause: facts.APITooSlow},
		{text: "the server is currently unable to handle the request (put leases.coordination.k8s.io n1)", cause: facts.APIFailing},
		{text: `Internal error occurred: failed calling webhook "x": Post "https://x.svc": dial tcp 192.0.2.7:443: connect: connection refused`, cause: facts.APIFailing},
		{text: "the server has received too many requests and has asked us to try again later (put leases.coordination.k8s.io n1)", cause: facts.APIThrottled},
		{text: put + "tls: failed to verify certificate: x509: certificate signed by unknown authority", cause: facts.APIUntrusted},
		{text: "Unauthorized", cause: facts.Unauthorized},
		{text: put + "getting credentials: exec: executable aws failed with exit code 255", cause: facts.Unauthorized},
		{text: fmt.Sprintf(refusal, facts.Anonymous), cause: facts.Unauthorized, user: facts.Anonymous},
		{text: fmt.Sprintf(refusal, "system:node:n2") + ": can only access node lease with the same name as the requesting node", cause: facts.Forbidden, user: "system:node:n2"},
		{text: `nodes "n1" is forbidden: node "n2" is not allowed to modify node "n1"`, cause: facts.Forbidden, user: "system:node:n2"},
		{text: `Operation cannot be fulfilled on leases.coordination.k8s.io "n1": the object has been modified`},
		{text: `nodes "n1" not found`},
		{text: put + "context canceled"},
		{text: "rpc error: code = Unavailable desc = dial unix /run/containerd/containerd.sock: connect: connection refused"},
	} {
		for _, message := range []string{
			fmt.Sprintf(`"Failed to update lease" err=%q`, test.text),
			fmt.Sprintf(`"Unable to register node with API server" err=%q node="n1"`, test.text),
			`Error updating node status, will retry: error getting node "n1": ` + test.text,
		} {
			if got, _ := Parse(start, header+message); got.Kind != facts.HeartbeatFailed || got.Cause != test.cause || got.User != test.user {
				t.Errorf("got %s as %q for %s", describe(got), got.User, message)
			}
		}
	}
}

func TestTheSameWordsFromElsewhereAreNoAPIError(t *testing.T) {
	for _, message := range []string{
		operation("MountVolume.MountDevice", "csi/disk.csi^h", `rpc error: code = Internal desc = Get "https://192.0.2.7/v1": dial tcp 192.0.2.7:443: connect: connection refused`),
		operation("MountVolume.SetUp", "nfs", "mount failed: exit status 32 Output: mount.nfs: no route to host"),
		`"ListPodSandbox with filter from runtime service failed" err="rpc error: code = DeadlineExceeded desc = context deadline exceeded"`,
		"Error on socket receive: read tcp 127.0.0.1:4000->127.0.0.1:5000: use of closed network connection",
	} {
		if got, _ := Parse(start, header+message); got.Cause.FailsAnyRequest() {
			t.Errorf("got %s for %s", describe(got), message)
		}
	}
}

func TestExpiredClientCertificates(t *testing.T) {
	for _, message := range []string{
		`"The currently active client certificate has expired, but the server is not responsive. A restart may be necessary to retrieve new initial credentials."`,
		`"Unhandled Error" err="part of the existing bootstrap client certificate in /etc/kubernetes/kubelet.conf is expired: 2029-01-01 00:00:00 +0000 UTC"`,
	} {
		if got, _ := Parse(start, header+message); describe(got) != "certificate unauthorized" {
			t.Errorf("got %s for %s", describe(got), message)
		}
	}
}
