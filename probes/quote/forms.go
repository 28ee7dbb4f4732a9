package quote

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The functions in this file classify a value by its form, without its key.

// isMask reports whether the value is empty, or has been hidden already.
func isMask(value string) bool {
	rest, isOurs := strings.CutPrefix(value, redacted)
	return value == "" || (isOurs && !hasAny(rest[:min(1, len(rest))], isAlphanumeric)) || masks.has(value) || strings.Trim(value, "*") == ""
}

var masks = newWordSet(`<nil> <none> <masked> <hidden> <redacted> [REDACTED] ***stripped*** nil null None [] {} map[]`)

// isReference reports whether the value of a key such as credentials only says where they are, or whether there are any.
func isReference(value string) bool {
	return value == "true" || value == "false" || isSystemPath(value) || isKubernetesName(value)
}

// isHarmless reports whether the value can be shown under a key that is not known.
func isHarmless(value string) bool {
	return isMask(value) || settings.has(strings.ToLower(value)) || isSmallNumber(value) || isTime(value) || isLocation(value)
}

var settings = newWordSet(`true false yes no on off none all auto automatic manual default always never enabled disabled unknown chap | &&`)

// isSmallNumber accepts a number that has too few digits to be a PIN, with an optional sign and unit.
func isSmallNumber(value string) bool {
	number := strings.TrimPrefix(strings.TrimLeft(value, "+-"), "0x")
	unit := strings.TrimLeft(number, "0123456789.")
	digits := len(number) - len(unit)
	return digits > 0 && digits <= 3 && (unit == "" || units.has(unit))
}

var units = newWordSet(`% k K M G T Ki Mi Gi Ti KB MB GB KiB MiB GiB`)

func isTime(value string) bool {
	_, notDuration := time.ParseDuration(value)
	_, notDate := time.Parse(time.DateOnly, value[:min(len(value), len(time.DateOnly))])
	return notDuration == nil || notDate == nil
}

func isPort(value string) bool {
	port, _, _ := strings.Cut(value, "/")
	return len(port) <= len("65535") && hasOnly(port, isDigit)
}

// isLocation reports whether the value is a path, an address or a volume. The parts of a URL are checked later.
func isLocation(value string) bool {
	if scheme, _, ok := strings.Cut(value, ":/"); ok && hasOnly(scheme, isKeyByte) && (strings.Contains(scheme, ".") || strings.Contains(value, "://")) {
		return true
	}
	host, _, _ := strings.Cut(value, ",")
	return isSystemPath(value) || isKubernetesName(value) || isShare(value) || isAddress(host)
}

func isAddress(value string) bool {
	if strings.Count(value, ".") != 3 && strings.Count(value, ":") < 2 {
		return false
	}
	_, err := netip.ParseAddr(value)
	if err != nil {
		_, err = netip.ParseAddrPort(value)
	}
	return err == nil
}

func isShare(value string) bool {
	rest, ok := strings.CutPrefix(value, "//")
	host, _, hasPath := strings.Cut(rest, "/")
	return ok && hasPath && isObjectName(host)
}

// isSystemPath checks the first directory, because a password or base64 can start with a slash too.
func isSystemPath(value string) bool {
	rest, ok := strings.CutPrefix(value, "/")
	top, _, _ := strings.Cut(rest, "/")
	return ok && topDirectories.has(top)
}

var topDirectories = newWordSet(`bin boot csi data dev etc home host lib media mnt opt proc root run sbin srv sys tmp usr var`)

func isKubernetesName(value string) bool {
	group, name, _ := strings.Cut(value, "/")
	return strings.HasSuffix(group, "kubernetes.io") || strings.HasSuffix(group, ".k8s.io") ||
		slices.ContainsFunc([]string{"pvc-", "csi-vol-"}, func(prefix string) bool { return strings.HasPrefix(group, prefix) || strings.HasPrefix(name, prefix) })
}

func isObjectName(value string) bool {
	return hasOnly(value, func(c byte) bool { return isLower(c) || isDigit(c) || c == '-' || c == '.' })
}

// isPodAndUID recognises the kubelet's NAME_NAMESPACE(UID).
func isPodAndUID(name, uid string) bool {
	return strings.Count(name, "_") == 1 && !hasAny(name, isUpper) && len(uid) >= 32 && strings.Trim(uid, "0123456789abcdef-") == ""
}

// isOpaque reports whether the word could be a secret: it is not English, a name or an error code.
func isOpaque(word string) bool {
	if len(word) < 6 || isLocation(word) || units.has(strings.TrimLeft(word, "0123456789")) || strings.HasSuffix(word, "Error") || strings.HasSuffix(word, "Exception") {
		return false
	}
	isMixed := slices.ContainsFunc(strings.FieldsFunc(word, func(r rune) bool { return r == '-' || r == '_' }), func(part string) bool {
		return len(part) > 3 && hasAny(part, isUpper) && hasAny(part, isLower) && hasAny(part, isDigit)
	})
	return (isMixed && !strings.ContainsAny(word, "./(:")) || (hasAny(word, isLetter) && strings.ContainsAny(word[:len(word)-1], "!$%&*"))
}

// isSentence reports whether the text has at least three words, of which one is common in errors.
func isSentence(text string) bool {
	words, common := 0, false
	for word := range strings.FieldsSeq(text[:min(len(text), maxLine)]) {
		words, common = words+1, common || isProse(strings.Trim(word, `.,:;"'\`))
	}
	return words >= 3 && common
}

func isProse(word string) bool { return len(word) < 20 && prose.has(strings.ToLower(word)) }

// prose has words that are common in errors. Such a word ends a value, and is not a value itself.
var prose = newWordSet(`
	a an the this that it its and or but not no nor so if as at by for from in into of on to with without within after before because since until when while which than then
	is are was were be been has have had does do did can cannot can't could couldn't may must should will would won't doesn't isn't needs takes goes gives
	error errors err fail failed fails failure fatal panic warning unable invalid illegal incorrect wrong bad unknown unexpected unsupported unrecognized malformed
	missing required empty expired expires denied refused rejected forbidden unauthorized unavailable unreachable timed timeout exceeded canceled cancelled
	returned returns got found exit exited killed too already still only such given provided specified supplied set used using please try see use check mismatch
	permission access authentication authorization connection context operation request response server client host network resource input output
	dial read write open stat get post put list create delete update exec run rpc eof tls x509 http option options argument flag field file directory prompt
	mount umount unmount mounting fuse fusermount fusermount3 rbd ceph libceph modprobe iscsiadm nvme s3fs blobfuse blobfuse2 gcsfuse rclone juicefs sshfs
	kubelet kubectl containerd systemd secret secrets configmap configmaps serviceaccounts pod pods volume volumes`)
