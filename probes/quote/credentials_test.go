package quote

import (
	"strings"
	"testing"
)

// Each @@ stands for the credential. All of them are made up.
func TestCredentialsAreRedacted(t *testing.T) {
	const word, cephKey = "hunter2hunter2hunter2", "AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=="
	for _, test := range []struct{ text, credential string }{
		{"-t cifs -o username=u,password=@@,vers=3.0 //files/share", word},
		{"-o password2=@@,vers=3.0", "with,,a,,comma"},
		{"-o username=u%@@,vers=3.0", word},
		{"-o PASS=@@ x", `'two words'`},
		{`err="mount -o password=@@ failed"`, `\"two words\"`},
		{"-o passphrase=@@,rw", `"a quote\"inside"`},
		{"s3fs -o secret_access_key=@@", word},
		{"GET https://blobs.example/c?sv=1&sig=@@ failed", word},
		{"GET https://s3.example/b?X-Amz-Signature=@@ failed", word},
		{"blobfuse --account-key @@ --log-level info", word},
		{"tool --password @@ x", `"two words"`},
		{"iscsiadm -o update -n node.session.auth.password -v @@ failed", word},
		{"secrets map[userID:k8s userKey:@@ x]", word},
		{`{"user":"u","password":@@,"port":1}`, `"two words"`},
		{`{\"token\": @@, \"a\":1}`, `\"` + word + `\"`},
		{"password: @@ is too short", word},
		{"[client.k8s] key = @@ caps", word},
		{"juicefs redis://:@@@meta:6379/1", word},
		{"mysql://root:@@@(db:3306)/x", "p@ss/word"},
		{"//user:@@@files/share", word},
		{"Authorization: Bearer @@ was refused", word},
		{"Authorization: Basic @@", "dXNlcjpodW50ZXIyaHVudGVyMg=="},
		{"EnvVar{Name:DSN,Value:@@,ValueFrom:nil,}", "two words, and more"},
		{"cannot verify @@: expired", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln"},
		{"rbd: bad option at @@ here", cephKey},
		{"-----BEGIN EC PRIVATE KEY-----@@-----END EC PRIVATE KEY-----", "\nMHcCAQEEIAAAAAAAAAAA\nAAAAAAAA\n"},
		{"-----BEGIN RSA PRIVATE KEY-----@@-----END RSA PRIVATE KEY----- cannot be parsed at all", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nMIIEow\n"},
		{"-----BEGIN ED25519 PRIVATE KEY-----@@-----END ED25519 PRIVATE KEY-----", "\nMC4C\nAQAw\nBQYD\nK2Vw\n"},
		{"... PRIVATE KEY-----@@-----END EC PRIVATE KEY-----", "\nMHcCAQEEIAAAAAAAAAAA\nAAAAAAAA\n"},
		{"-----BEGIN PRIVATE KEY-----@@", "MIIEow, and cut off"},
		{"-o username=u,password=@@,vers=3.0 //files/share /mnt", "two or three words"},
		{"-o password=@@ //files/share /mnt Output: a,b", word},
		{"-o USER=u%@@", word},
		{"smbclient -U u%@@ //files/share", word},
		{"curl -u u:@@ http://files.example", word},
		{"tool -password @@ x", word},
		{"iscsiadm -n node.session.auth.password_in -v @@", word},
		{"iscsiadm --name node.session.auth.password --value @@", word},
		{"node.session.auth.password_in = @@", word},
		{`failed to update iscsi node key "node.session.auth.password" with value @@ error`, `"two words"`},
		{"nvme connect -S DHHC-1:00:@@:", "aHVudGVyMg=="},
		{"accountKey: @@ was refused", word},
		{"aws_secret_access_key: @@", "AAAAbbbbCCCCddddEEEE/fffGGGGhhhh"},
		{"X-Auth-Token: @@", word},
		{"token: @@ has expired", "Hunter2"},
		{`{"name":"DB_PASSWORD","value":@@`, `"two words"`},
		{`secrets:<name:"userKey" value:@@ >`, `"two words"`},
		{`{"pwd" : @@, "a":1}`, `"a quote\" and more"`},
		{`{'credential': @@, 'a': 1}`, `'two words'`},
		{`{"Authorization":"Basic @@"}`, "dTpw"},
		{"map[Authorization:[Token @@]]", word},
		{"GET /login?next=%3Fpassword%3D@@", word},
		{"dial root:@@@tcp(db:3306)/x", word},
		{"git clone https://@@@git.example/o/r.git", word},
		{"İİİ token=@@", word},
		{"token=@@", strings.Repeat("x", 2*maxCredential)},
	} {
		text, want := strings.Replace(test.text, "@@", test.credential, 1), strings.Replace(test.text, "@@", redacted, 1)
		if got := Clean(text); got != want || Clean(got) != want {
			t.Errorf("got  %q\nthen %q\nwant %q", got, Clean(got), want)
		}
	}
}

func TestNamesAndProseAreKept(t *testing.T) {
	for _, text := range []string{
		`MountVolume.SetUp failed for volume "default-token" : failed to sync secret cache: timed out waiting for the condition`,
		`volume "db-secret": references non-existent secret key: tls.key`,
		`failed to fetch token: serviceaccounts "default" is forbidden: User "system:node:n1" cannot create resource`,
		`rbd map kube/img --id admin --keyring /etc/ceph/keyring --keyfile=/tmp/csi/keys/keyfile-1 --key --read-only`,
		`-o credentials=/etc/cifs,secretfile=/etc/ceph/admin,user=admin`,
		`Get "https://10.0.0.1:6443/api/v1/nodes/n1": pull registry.example:5000/app@sha256:0123`,
		`pull https://registry.example:5000/v2/app@sha256:0123`,
		`invalid bearer token, Token has expired`,
		`Couldn't get secret shop/db-secret: failed to sync secret cache`,
		`missing secret: db-2`,
		`references non-existent secret key: DB2_HOST`,
		`failed to fetch token: x509: certificate has expired`,
		`GetToken: RequestError: send request failed`,
		`git clone ssh://git@git.example/o/r.git`,
	} {
		if got := Clean(text); got != text {
			t.Errorf("got  %q\nwant %q", got, text)
		}
	}
}

func BenchmarkClean(b *testing.B) {
	const text = `MountVolume.SetUp failed for volume "kube-api-access-x7k2p" (UniqueName: "kubernetes.io/projected/0f1e2d3c-kube-api-access-x7k2p") pod "db-0" : ` +
		`failed to fetch token: serviceaccounts "default" is forbidden: User "system:node:n1" cannot create resource "serviceaccounts/token"`
	for b.Loop() {
		Clean(text)
	}
}
