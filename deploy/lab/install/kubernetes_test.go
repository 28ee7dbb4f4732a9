package install

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func program(name string) string { return "#!/bin/sh\necho " + name + " v1.30.1\n" }

// serveDownloads has the layout of the official downloads, on a machine without micromamba.
func serveDownloads(t *testing.T, tampered string) (server *httptest.Server, cache string) {
	t.Helper()
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dir, file := path.Split(r.URL.Path)
		switch name, isSum := strings.CutSuffix(file, ".sha256"); {
		case dir != "/v1.30.1/bin/linux/"+runtime.GOARCH+"/":
			http.NotFound(w, r)
		case isSum:
			_, _ = fmt.Fprintf(w, "%x", sha256.Sum256([]byte(program(name))))
		case name == tampered:
			_, _ = io.WriteString(w, "something else")
		default:
			_, _ = io.WriteString(w, program(name))
		}
	}))
	t.Cleanup(server.Close)
	cache = t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("PATH", "")
	t.Setenv("NODESLEUTH_KUBERNETES_DIR", "")
	t.Setenv("NODESLEUTH_KUBERNETES_MIRROR", server.URL+"/")
	return server, filepath.Join(cache, "nodesleuth")
}

func TestDownloadsAreCachedAndCanBeNamed(t *testing.T) {
	server, _ := serveDownloads(t, "")
	var progress strings.Builder
	release, err := FindRelease(t.Context(), "v1.30.1", &progress)
	if err != nil {
		t.Fatal(err)
	}
	kubelet, _ := os.ReadFile(filepath.Join(release.Dir, "kubelet"))
	if release.Minor != 30 || string(kubelet) != program("kubelet") || !strings.Contains(progress.String(), "kubelet 1.30.1") {
		t.Errorf("got %+v, with the kubelet %q, after %q", release, kubelet, &progress)
	}

	server.Close()
	if again, err := FindRelease(t.Context(), "1.30.1", io.Discard); err != nil || again != release {
		t.Errorf("from the cache, got %+v, %v", again, err)
	}

	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("NODESLEUTH_KUBERNETES_DIR", release.Dir)
	if named, err := FindRelease(t.Context(), "1.30.1", io.Discard); err != nil || named != release {
		t.Errorf("from a named folder, got %+v, %v", named, err)
	}
	if _, err := FindRelease(t.Context(), "1.17.5", io.Discard); err == nil || !strings.Contains(err.Error(), "v1.30.1, not 1.17.5") {
		t.Errorf("for another version, got %v", err)
	}
}

func TestABadDownloadIsNotKept(t *testing.T) {
	_, cache := serveDownloads(t, "kubelet")
	for version, want := range map[string]string{"1.30.1": "kubelet has the SHA-256", "1.99.0": "404", "latest": "not a Kubernetes version"} {
		if _, err := FindRelease(t.Context(), version, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", version, err, want)
		}
	}
	if left, err := os.ReadDir(cache); err != nil || len(left) > 0 {
		t.Errorf("the cache has %v, %v", left, err)
	}
}
