package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/nodesleuth/nodesleuth/deploy/lab"
)

const officialDownloads = "https://dl.k8s.io/release"

func fromDownloads(ctx context.Context, version, dir string, progress io.Writer) error {
	base := strings.TrimSuffix(cmp.Or(os.Getenv("NODESLEUTH_KUBERNETES_MIRROR"), officialDownloads), "/")
	for i, program := range kubernetesPrograms {
		lab.Announce(progress, "Downloading %s %s from %s (%d of %d)", program, version, base, i+1, len(kubernetesPrograms))
		url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", base, version, runtime.GOARCH, program)
		if err := downloadChecked(ctx, url, filepath.Join(dir, program), progress); err != nil {
			return err
		}
	}
	return nil
}

func downloadChecked(ctx context.Context, url, path string, progress io.Writer) error {
	var published strings.Builder
	if err := download(ctx, url+".sha256", &published); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	hash := sha256.New()
	err = download(ctx, url, io.MultiWriter(file, hash, &meter{progress: progress, shown: time.Now()}))
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%s has the SHA-256 %s, but %.64q is published", url, got, want)
	}
	return nil
}

func download(ctx context.Context, url string, to io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

// meter shows every few seconds how much has arrived.
type meter struct {
	progress io.Writer
	total    int
	shown    time.Time
}

func (m *meter) Write(p []byte) (int, error) {
	if m.total += len(p); time.Since(m.shown) > 3*time.Second {
		m.shown = time.Now()
		_, _ = fmt.Fprintf(m.progress, "    %d MB\n", m.total>>20)
	}
	return len(p), nil
}
