package render

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/nodesleuth/nodesleuth/agent/api"
)

func TestYAMLSaysWhatJSONSays(t *testing.T) {
	finding := api.Finding{Message: "mount -o password=hunter2 failed", Evidence: []string{"no", "1e3", "a: b # c", "\x1b[2J", "😀 <&>", "\u0085\u2028\ufffe\x7f"}}
	var asJSON, asYAML strings.Builder
	if err := WriteData(&asJSON, JSON, finding); err != nil {
		t.Fatal(err)
	}
	if err := WriteData(&asYAML, YAML, finding); err != nil {
		t.Fatal(err)
	}
	var want, got api.Finding
	if err := json.Unmarshal([]byte(asJSON.String()), &want); err != nil {
		t.Fatal(err)
	}
	if err := yaml.UnmarshalStrict([]byte(asYAML.String()), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" || strings.Contains(asYAML.String(), "hunter2") || strings.HasPrefix(asYAML.String(), "{") {
		t.Errorf("%s\n%s", &asYAML, diff)
	}
}

func TestWideCutsNoListShort(t *testing.T) {
	var report api.StorageReport
	report.Findings = make([]api.Finding, 1)
	for i := range 60 {
		report.Unseen = append(report.Unseen, fmt.Sprint("gap-", i))
		report.Attachments = append(report.Attachments, api.Attachment{Volume: fmt.Sprint("pv-", i)})
		report.Findings[0].Pods = append(report.Findings[0].Pods, fmt.Sprint("shop/db-", i))
	}
	for _, format := range []Format{Text, Wide} {
		var out strings.Builder
		_ = Storage(&out, format, report)
		for _, last := range []string{"gap-59", "pv-59", "db-59"} {
			if strings.Contains(out.String(), last) != (format == Wide) {
				t.Errorf("%s, and %s:\n%s", format, last, &out)
			}
		}
	}
}
