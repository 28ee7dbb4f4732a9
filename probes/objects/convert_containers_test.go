package objects

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func preStop(t *testing.T, handler string) facts.Hook {
	t.Helper()
	return convert(t, `
metadata: {deletionTimestamp: "2030-01-02T03:04:05Z"}
spec: {containers: [{name: app, ports: [{name: admin, containerPort: 81}], lifecycle: {preStop: `+handler+`}}]}
status: {podIP: 10.0.0.7}`).Deletion.PreStop[0]
}

func TestHooks(t *testing.T) {
	for handler, want := range map[string]facts.Hook{
		`{sleep: {seconds: 9}}`:                               {Sleep: 9 * time.Second, OnlySleeps: true},
		`{exec: {command: [/bin/sleep, "20"]}}`:               {Command: "/bin/sleep ...", Sleep: 20 * time.Second, OnlySleeps: true},
		`{exec: {command: [/bin/bash, -c, "sleep 2m"]}}`:      {Command: "/bin/bash -c sleep ...", Sleep: 2 * time.Minute, OnlySleeps: true},
		`{exec: {command: [sh, -c, "sleep $DRAIN"]}}`:         {Command: "sh -c sleep ...", OnlySleeps: true},
		`{exec: {command: [sh, -c, "sleep 5; nginx quit"]}}`:  {Command: "sh -c sleep ...", Sleep: 5 * time.Second},
		`{httpGet: {port: admin, path: "/drain?token=abcd"}}`: {URL: "http://10.0.0.7:81/drain", Server: "10.0.0.7:81"},
	} {
		want.Container = "app"
		wantEqual(t, want, preStop(t, handler))
	}
}

func TestOnlyTheProgramOfACommandIsKept(t *testing.T) {
	for command, want := range map[string]string{
		"/wait-shutdown":                            "/wait-shutdown",
		"/bin/busybox false":                        "/bin/busybox false",
		"rabbitmqctl add_user bob S3cretPw":         "rabbitmqctl ...",
		"/bin/sh -e -c \nvault login hvs.X":         "/bin/sh -e -c vault ...",
		"/bin/busybox sh -c until true; do :; done": "/bin/busybox sh -c until ...",
		`bash -c PW="two words" psql`:               "bash -c ...",
		"ssh -i hvs.X host":                         "ssh ...",
	} {
		wantEqual(t, want, strings.ReplaceAll(programOf(command), "\n", " "))
	}
}

func TestAContainerWithAnErrorHasItsSources(t *testing.T) {
	got := convert(t, `
metadata: {namespace: shop}
spec:
  containers:
    - name: app
      image: shop:1
      envFrom: [{configMapRef: {name: all}}, {secretRef: {name: extra, optional: true}}]
      env: [{name: A, value: a}, {name: B, valueFrom: {secretKeyRef: {name: db, key: user}}}]
      volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /etc/app, subPath: app}]
    - {name: proxy, image: "proxy:1", imagePullPolicy: Never}
status:
  containerStatuses: [{name: app, state: {waiting: {reason: CreateContainerConfigError}}}, {name: proxy, state: {waiting: {}}}]`)
	wantEqual(t, facts.Container{
		Name: "app", Image: "shop:1", Reason: "CreateContainerConfigError", SubPaths: []facts.ContainerSubPath{{Index: 1, Volume: "config", SubPath: "app", MountPath: "/etc/app"}},
		Env: []facts.EnvSource{
			{Object: facts.Object{Resource: facts.ConfigMaps, Namespace: "shop", Name: "all"}},
			{Object: facts.Object{Resource: facts.Secrets, Namespace: "shop", Name: "db"}, Variable: "B", Key: "user"},
		},
	}, got.Next)
	wantEqual(t, []facts.Container{{Name: "proxy", Image: "proxy:1", NeverPulls: true}}, got.Later)
}
