package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesleuth/nodesleuth/agent/api"
	"github.com/nodesleuth/nodesleuth/agent/bundle"
	"github.com/nodesleuth/nodesleuth/agent/internal/history"
)

// askTimeout is longer than the agent takes to answer or to refuse.
const askTimeout = 30 * time.Second

// Bundle returns the bundle of the agent at StatePort, which has watched the node for longer than a check can. If none
// answers, it makes one from a check and the history's file.
func Bundle(ctx context.Context, options Options) ([]byte, api.BundleManifest, error) {
	archive, manifest, err := askForBundle(ctx, options)
	if err == nil {
		return archive, manifest, nil
	}
	contents := bundle.Contents{Manifest: api.BundleManifest{Release: options.Version, Source: api.FromCheck}}
	leaveOut := func(what string, why error) {
		contents.Manifest.LeftOut = append(contents.Manifest.LeftOut, fmt.Sprintf("%s: %v.", what, why))
	}
	leaveOut("What only a running agent knows", err)
	pass, err := lookOnce(ctx, options)
	if err != nil {
		return nil, manifest, err
	}
	contents.Look = &bundle.Look{Pass: pass, Tuning: options.Config.Tuning, IsRoot: isRoot()}
	if options.HistoryDir == "" {
		leaveOut("The history", errors.New("--history-dir is empty"))
	} else if past, err := history.Read(options.HistoryDir, pass.Snapshot.Node.Name, time.Now()); err != nil {
		leaveOut("The history", err)
	} else {
		contents.History = reportOf(past)
	}
	return bundle.Write(contents)
}

func askForBundle(ctx context.Context, options Options) (archive []byte, manifest api.BundleManifest, err error) {
	if err := checkListener(options.StatePort); err != nil {
		return nil, manifest, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s", options.StatePort, api.BundlePath), nil)
	if err != nil {
		return nil, manifest, err
	}
	// A bare transport uses no proxy, and follows no redirect.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, manifest, fmt.Errorf("the agent on port %d gave no answer: %w", options.StatePort, err)
	}
	defer func() { _ = response.Body.Close() }()
	var answer api.Bundle
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, 2*bundle.MaxSize)).Decode(&answer) != nil {
		return nil, manifest, fmt.Errorf("port %d gave no bundle, with the status %d", options.StatePort, response.StatusCode)
	}
	if manifest, err = bundle.ManifestOf(bytes.NewReader(answer.Archive)); err != nil {
		return nil, manifest, err
	}
	if options.NodeName != "" && manifest.Node != options.NodeName {
		return nil, manifest, fmt.Errorf("the agent on port %d is that of %s", options.StatePort, manifest.Node)
	}
	return answer.Archive, manifest, nil
}

// checkListener requires that root or this user holds the port. Without the API, the agent's signature cannot be verified.
func checkListener(port int) error {
	const listening = 10
	if port == 0 {
		return errors.New("--state-port is 0")
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	sockets, err := proc.NetTCP() //nolint:staticcheck // It is slow on a busy host, but is read only once.
	if err != nil {
		return err
	}
	for _, s := range sockets {
		switch {
		case s.St != listening || s.LocalPort != uint64(port) || !s.LocalAddr.Equal(net.IPv4(127, 0, 0, 1)):
		case s.UID == 0 || s.UID == uint64(os.Geteuid()):
			return nil
		default:
			return fmt.Errorf("port %d is held by user %d, and not by root", port, s.UID)
		}
	}
	return fmt.Errorf("none listens on port %d", port)
}
