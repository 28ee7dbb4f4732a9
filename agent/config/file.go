package config

import (
	"fmt"
	"reflect"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodesleuth/nodesleuth/agent/diagnose"
	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// file is the config as it is written.
type file struct {
	Probes     probeSwitches                `yaml:"probes"`
	EventsOnly bool                         `yaml:"eventsOnly"`
	Reasons    map[located[string]]override `yaml:"reasons"`
	LogRules   []located[logRule]           `yaml:"logRules"`
}

type probeSwitches struct {
	Disable []located[facts.ProbeName] `yaml:"disable"`
}

type override struct {
	Enabled        *bool             `yaml:"enabled"`
	EventsOnly     bool              `yaml:"eventsOnly"`
	EventAfter     located[duration] `yaml:"eventAfter"`
	ConditionAfter located[duration] `yaml:"conditionAfter"`
	AfterBoot      located[duration] `yaml:"afterBoot"`
}

type logRule struct {
	Reason     located[string]         `yaml:"reason"`
	Pattern    located[string]         `yaml:"pattern"`
	Owner      located[diagnose.Owner] `yaml:"owner"`
	Count      count                   `yaml:"count"`
	ClearAfter located[duration]       `yaml:"clearAfter"`
	Message    located[string]         `yaml:"message"`
	Next       located[string]         `yaml:"next"`
}

// keysOf returns the keys of the struct above that has this name in Go.
func keysOf(goType string) (keys []string) {
	for _, section := range []reflect.Type{reflect.TypeFor[file](), reflect.TypeFor[probeSwitches](), reflect.TypeFor[override](), reflect.TypeFor[logRule]()} {
		for field := range section.Fields() {
			if section.String() == goType {
				keys = append(keys, field.Tag.Get("yaml"))
			}
		}
	}
	return keys
}

// located is a value with its line. The line is 0 if the file has no such value, or one of the wrong type.
type located[T any] struct {
	value T
	line  line
}

// UnmarshalYAML takes a function and not a Node, because Node.Decode would accept unknown keys.
func (l *located[T]) UnmarshalYAML(decode func(any) error) error {
	if err := decode(&l.value); err != nil {
		return err
	}
	return decode(&l.line)
}

type line int

func (l *line) UnmarshalYAML(node *yaml.Node) error {
	*l = line(node.Line)
	return nil
}

// duration differs from time.Duration in that it may be a bare 0, and may not be negative.
type duration time.Duration

func (d *duration) UnmarshalYAML(node *yaml.Node) error {
	value, err := time.ParseDuration(node.Value)
	if *d = duration(value); err != nil || value < 0 {
		return wrongValue(node, "a length of time such as 30s, 5m or 1h30m")
	}
	return nil
}

type count int

func (c *count) UnmarshalYAML(node *yaml.Node) error {
	value, err := strconv.Atoi(node.Value)
	if *c = count(value); err != nil || value < 1 {
		return wrongValue(node, "a whole number from 1 up")
	}
	return nil
}

// wrongValue returns the kind of error after which the decoder goes on.
func wrongValue(node *yaml.Node, want string) error {
	return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: %q is not %s", node.Line, node.Value, want)}}
}
