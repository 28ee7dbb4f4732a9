package quote

import (
	"slices"
	"strings"
)

// A class says how a key's value is treated, given the key's name.
type class int

const (
	harmless class = iota
	// user is harmless, but a password may follow the name.
	user
	// unknown is hidden wherever the syntax shows a key and its value.
	unknown
	// secret is also hidden in prose, where its value does not read like a word or a name.
	secret
	// password is hidden whatever its value is like.
	password
)

type wordSet map[string]bool

func newWordSet(list string) wordSet {
	set := wordSet{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}

func (w wordSet) has(word string) bool { return w[word] }

// harmlessWords are harmless as a key, and as the last word of one, as in volumeName, cache-dir and dir_mode.
// What such a key holds is still searched for other keys. Add no word that anyone might use for a credential.
var harmlessWords = newWordSet(`
	err errs error errors errno exception msg message desc description reason cause detail details output stdout stderr status state phase result
	warning failure op operation action method verb event condition ready level severity logger caller log go line func trace step evidence next

	name names namespace ns kind uid gid pid group owner domain workgroup role pod pods node nodes container containers image images app component
	volume volumes vol pv pvc claim handle class driver plugin provider provisioner attacher pool snap snapshot subvolume cluster fsid bucket share
	disk device devices dev lun iqn nqn wwid wwn portal portals iface interface transport resource resources object controller service unit
	selector label labels taint operator sandbox runtime cgroup process comm scope agent instance subscription project tenant account

	path paths dir directory file files filename folder root prefix suffix storage mountpoint mount mounts target source src dest destination location socket
	url uri endpoint endpoints address addresses addr ip ips cidr host hosts hostname server servers apiserver port peer mon monitors remote proxy
	region zone zones network net subnet gateway route proto protocol scheme database db

	type mode version vers format encoding charset arch os platform policy propagation feature features capability fs filesystem
	size length len count limit max min capacity bytes kb mb gb blocks block sector inode offset index depth threads workers connections retries retry attempt attempts
	timeout interval duration period delay ttl age time timestamp ts date since until deadline seconds sec ms expiry generation priority
	cache umask mask perms permissions enabled disabled only debug verbose
	arg args arguments argv cmd command option options opts flag flags env`)

// harmlessKeys are harmless only as a whole key. They are listed in lower case and without separators.
var harmlessKeys = newWordSet(`
	id code exitcode errorcode statuscode returncode responsecode exit rc ret signal m ref secretref v fd values want got expected actual current desired
	requestid correlationid opid errorcodes accesspoint keyring keyfile secretfile conf config kubeconfig context unc valuefrom authtype encrypt ssl tls

	nfsvers minorversion timeo retrans namlen clientaddr mountaddr mountvers mountport mountproto nconnect lookupcache locallock xprtsec
	actimeo acregmin acregmax acdirmin acdirmax closetimeo iocharset cruid ver userid groupid maxread commit barrier stripe
	fscontext defcontext rootcontext logbufs sunit swidth compress subvol subvolid
	readfromreplica recoversession sv se sp sr st spr srt ss comp watch allowwatchbookmarks resourceversionmatch
	hostbyte driverbyte reflector unmounted patch xamzalgorithm xamzexpires xamzsignedheaders stream systemdcgroup cgroupsperqos

	foreground allowother implicitdirs daemon force lazy bind rbind logout rescan nocanonicalize cont connect help full dryrun wait year
	title h1 h2 h3 pre center body html`)

// harmlessEnds are harmless at the end of a word too, as in dbname and rsize.
var harmlessEnds = []string{"name", "path", "dir", "url", "type", "mode", "size", "timeout"}

// locations end a key that is about a secret and does not hold it, as in secretName and passwd_file.
var locations = newWordSet(`name names namespace file path dir type mode method url uri endpoint seconds`)

// mountFlags are mount options without a value.
var mountFlags = newWordSet(`
	ro rw defaults bind rbind remount sync async atime noatime relatime nodiratime strictatime nodev noexec nosuid discard nouuid _netdev nofail noauto
	hard soft intr nolock noac noresvport tcp udp tls iam mfsymlinks nosharesock serverino noserverino nobrl noperm seal guest multiuser
	allow_other allow_root default_permissions nonempty use_path_request_style implicit_dirs reconnect password_stdin noudev`)

// harmlessLetters are the short flags whose values are shown. Others, such as -p, -k, -a and -v, take a password in some tool.
const harmlessLetters = "tomncfdlrhiEHTIOLF"

// schemes come between a header's name and its credential.
var schemes = newWordSet(`basic bearer token negotiate ntlm digest sharedkey aws`)

func classOfFlag(flag string) class {
	switch {
	case len(flag) > len("-v"):
		return classOf(flag)
	case flag == "-u", flag == "-U":
		return user
	case isOneOf(flag[1], harmlessLetters):
		return harmless
	}
	return unknown
}

// maxKey is the longest name of a label or an annotation. Only the end of a longer key counts.
const maxKey = 63

func classOf(key string) class {
	key = key[max(strings.LastIndexByte(key, '/')+1, len(key)-maxKey):]
	words := wordsOf(key)
	if len(words) == 0 {
		return unknown
	}
	whole, last := strings.Join(words, ""), words[len(words)-1]
	secrecy := secrecyOf(key)
	switch {
	case secrecy == unknown && (last == "user" || whole == "login" || strings.HasSuffix(whole, "username")):
		return user
	case harmlessKeys.has(whole), last == "go", locations.has(last):
		return harmless
	case secrecy != unknown:
		return secrecy
	case harmlessWords.has(last), len(words) > 1 && (last == "id" || last == "ids") && harmlessWords.has(words[len(words)-2]):
		return harmless
	case slices.ContainsFunc(harmlessEnds, func(end string) bool { return strings.HasSuffix(last, end) }):
		return harmless
	case hasOnly(last, isDigit) && len(words) > 1 && harmlessWords.has(words[len(words)-2]):
		return harmless
	}
	return unknown
}

var (
	passwordParts = []string{"passw", "passphrase", "passcode", "pwd"}
	secretParts   = []string{"secret", "token", "credential", "signature", "authorization", "cookie"}
	secretWords   = newWordSet(`pass pw pin psk sig sas jwt auth bearer cred creds keys`)
)

// secrecyOf returns the stricter class that a key's name calls for, or unknown. A key that is missing from its lists is still hidden as unknown.
func secrecyOf(key string) class {
	lower := strings.ToLower(key)
	within := func(part string) bool { return strings.Contains(lower, part) }
	switch {
	case slices.ContainsFunc(passwordParts, within):
		return password
	case slices.ContainsFunc(secretParts, within), secretWords.has(lower), strings.HasSuffix(lower, "key"):
		return secret
	case !hasOnly(key, isLower) && slices.ContainsFunc(wordsOf(key), func(word string) bool { return secretWords.has(word) || strings.HasSuffix(word, "key") }):
		return secret
	}
	return unknown
}

// wordsOf splits a key at punctuation and at changes of case, and returns its words in lower case.
func wordsOf(key string) (words []string) {
	start := 0
	for i := 0; i <= len(key); i++ {
		isEnd := i == len(key) || !isAlphanumeric(key[i])
		isCaseChange := !isEnd && i > start && isUpper(key[i]) && (!isUpper(key[i-1]) || (i+2 < len(key) && isLower(key[i+1]) && isLower(key[i+2])))
		if (isEnd || isCaseChange) && i > start {
			words = append(words, strings.ToLower(key[start:i]))
		}
		if isEnd {
			start = i + 1
		} else if isCaseChange {
			start = i
		}
	}
	return words
}

// isCompound reports whether the key is written like an identifier or a header, and not like a word: accountKey, access_key, X-Auth.
func isCompound(key string) bool {
	return !strings.ContainsAny(key, "./") && len(wordsOf(key)) > 1 && (strings.Contains(key, "_") || hasAny(key, isUpper))
}

// namesObject reports whether the word, in prose, is likely to be a Kubernetes object's name, or to come before one.
func namesObject(key string) bool {
	lower := strings.ToLower(key)
	return lower == "secret" || lower == "secrets" || lower == "key" || lower == "keys" || (strings.ContainsAny(key, "-/.") && !hasAny(key, isUpper))
}
