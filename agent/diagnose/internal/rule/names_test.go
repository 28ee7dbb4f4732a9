package rule

import (
	"testing"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func TestNamesGoIntoCommandsAsText(t *testing.T) {
	const command = "x SERVER HOST ADDRESS PORT DEVICE NAMESPACE POD UID"
	for want, names := range map[string]Names{
		command: {Server: "no-port", Device: "--file=/etc/shadow"},
		"x 10.0.0.1:6443 10.0.0.1 10.0.0.1 6443 DEVICE NAMESPACE POD UID":   {Server: "10.0.0.1:6443"},
		"x '[fd00::1]:443' fd00::1 fd00::1 443 DEVICE NAMESPACE POD UID":    {Server: "[fd00::1]:443"},
		"x api.example:https api.example ADDRESS PORT DEVICE shop db UID":   {Server: "api.example:https", Pod: facts.PodRef{Namespace: "shop", Name: "db"}},
		"x SERVER HOST ADDRESS PORT 'POD; reboot' NAMESPACE '$(id)' 4a3b15": {Device: "POD; reboot", Pod: facts.PodRef{Name: "$(id)", UID: "4a3b15"}},
	} {
		if got := names.fillIn(command); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
