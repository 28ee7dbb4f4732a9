package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/net/http/httpproxy"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// readKubeconfig returns the current context's cluster and user. It opens none of the files named there.
func (f *Finder) readKubeconfig(pid int, name string) (*api.Cluster, *api.AuthInfo, error) {
	if name == "" {
		return nil, nil, errors.New("the kubelet has no --kubeconfig")
	}
	path, err := f.resolve(pid, name)
	if err != nil {
		return nil, nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	config, err := clientcmd.Load(content)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not a kubeconfig", name) // The parser's error could quote a key.
	}
	context := config.Contexts[config.CurrentContext]
	if context == nil || config.Clusters[context.Cluster] == nil {
		return nil, nil, fmt.Errorf("%s has no current cluster", name)
	}
	return config.Clusters[context.Cluster], cmp.Or(config.AuthInfos[context.AuthInfo], api.NewAuthInfo()), nil
}

// serverOf gives the address that a process with this kubeconfig connects to.
func (f *Finder) serverOf(process procfs.Proc, name string) (string, error) {
	cluster, _, err := f.readKubeconfig(process.PID, name)
	if err != nil {
		return "", err
	}
	target, err := parseServer(cmp.Or(cluster.ProxyURL, cluster.Server))
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if cluster.ProxyURL == "" {
		environment, err := process.Environ()
		if err != nil {
			return "", err
		}
		if proxy, err := proxyConfig(environment).ProxyFunc()(target); err == nil && proxy != nil {
			target = proxy
		}
	}
	return hostPort(target), nil
}

func proxyConfig(environment []string) *httpproxy.Config {
	get := func(name string) string {
		return cmp.Or(getenv(environment, name), getenv(environment, strings.ToLower(name)))
	}
	return &httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
}

// getenv looks a variable up in another process's environment.
func getenv(environment []string, name string) string {
	for _, entry := range environment {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// ParseServer turns a URL, HOST:PORT or HOST into HOST:PORT.
func ParseServer(server string) (string, error) {
	parsed, err := parseServer(server)
	if err != nil {
		return "", err
	}
	return hostPort(parsed), nil
}

func parseServer(server string) (*url.URL, error) {
	if !strings.Contains(server, "://") {
		server = "https://" + server
	}
	parsed, err := url.Parse(server)
	if err == nil && parsed.Port() != "" {
		_, err = net.LookupPort("tcp", parsed.Port())
	}
	if err != nil || parsed.Hostname() == "" {
		return nil, errors.New("the address is neither a URL nor HOST:PORT")
	}
	return parsed, nil
}

func hostPort(u *url.URL) string {
	port := "443"
	switch u.Scheme {
	case "http":
		port = "80"
	case "socks5":
		port = "1080"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}
