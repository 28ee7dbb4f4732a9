package chart

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

var quoted = regexp.MustCompile("`([^`]+)`")

// rows returns, for each row of the tables under a heading, the words in backquotes in each cell.
func rows(t *testing.T, page, heading string) (rows [][][]string) {
	t.Helper()
	_, section, _ := strings.Cut(read(t, "../../docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		var row [][]string
		for _, cell := range strings.Split(line, "|")[1:] {
			var words []string
			for _, match := range quoted.FindAllStringSubmatch(cell, -1) {
				words = append(words, match[1])
			}
			row = append(row, words)
		}
		rows = append(rows, row)
	}
	return rows
}

func firstColumn(t *testing.T, page, heading string) (words []string) {
	for _, row := range rows(t, page, heading) {
		words = append(words, row[0]...)
	}
	return sorted(words)
}

func sorted(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

func TestTheSecurityPageNamesEveryPrivilegeAndNoOther(t *testing.T) {
	r := render(t, "1.34.3", everyValue)
	var capabilities, mounts []string
	for _, capability := range r.pod().Containers[0].SecurityContext.Capabilities.Add {
		capabilities = append(capabilities, string(capability))
	}
	for _, volume := range r.pod().Volumes {
		if volume.HostPath != nil {
			mounts = append(mounts, volume.HostPath.Path)
		}
	}
	want(t, "the capabilities", firstColumn(t, "security.md", "Capabilities"), sorted(capabilities))
	want(t, "the mounts", firstColumn(t, "security.md", "Mounts"), sorted(mounts))

	for heading, role := range map[string]string{
		"The agent's RBAC": "nodesleuth", "The reader's RBAC": "nodesleuth-reader", "The uninstall hook's RBAC": "nodesleuth-uninstall",
	} {
		var told []string
		for _, row := range rows(t, "security.md", heading) {
			for _, resource := range row[0] {
				for _, verb := range row[1] {
					told = append(told, verb+" "+resource)
				}
			}
		}
		want(t, heading, sorted(told), r.grants(role))
	}
}

func TestTheInstallPageNamesEveryValueAndNoOther(t *testing.T) {
	type schema struct {
		Properties map[string]schema
		Ref        string `json:"$ref"`
	}
	var root schema
	must(t, yaml.Unmarshal([]byte(read(t, "nodesleuth/values.schema.json")), &root))
	var names []string
	for name, value := range root.Properties {
		switch {
		case name == "global": // It is Helm's own.
		case value.Ref == "#/definitions/switch":
			names = append(names, name+".enabled")
		case len(value.Properties) == 0 || slices.Contains([]string{"config", "resources", "affinity"}, name):
			names = append(names, name)
		default:
			for field := range value.Properties {
				names = append(names, name+"."+field)
			}
		}
	}
	want(t, "the values", firstColumn(t, "install.md", "Values"), sorted(names))
}
