package savedlog

import "strings"

// A role is what a field of an export or of an Event means.
type role int

const (
	noRole role = iota
	messageRole
	// msgRole marks a program's own JSON line, which a log shipper has parsed.
	msgRole
	timeRole
	hostRole
	streamRole
	writerRole
	logNameRole
	pidRole
	lineBreakRole
	containerRole

	typeRole
	reasonRole
	objectRole
	kindRole
	nameRole
	namespaceRole
	sourceRole
	instanceRole
	countRole
	firstRole
	lastRole
	findingRole
	roles
)

// vagueHost is the rank of the names that programs also use for a peer.
const vagueHost = 3

// roleOf looks up a path from extendPath. Of two fields with one role, the one with the lower rank counts.
func roleOf(path []byte) (_ role, rank int) {
	switch string(path) {
	case "message", "note":
		return messageRole, 0
	case "textpayload", "log", "line", "body", "logline", "logmessage":
		return messageRole, 1
	case "eventoriginal", "messagekeyword", "content", "raw", "text":
		return messageRole, 2
	case "msg":
		return msgRole, 0
	case "realtimetimestamp", "tsns":
		return timeRole, 0
	case "timestamp":
		return timeRole, 1
	case "time", "date", "ts", "datetime", "timegenerated":
		return timeRole, 2
	case "node", "nodename", "kubernetesnodename", "k8snodename", "kuberneteshost", "kubernetesiohostname", "sourcehost", "deprecatedsourcehost":
		return hostRole, 0
	case "hostname", "hosthostname", "logsysloghostname", "sysloghostname", "computer":
		return hostRole, 1
	case "computegoogleapiscom/resourcename":
		return hostRole, 2
	case "host":
		return hostRole, vagueHost
	case "logstream", "logstreamname":
		return streamRole, 0
	case "instance", "instanceid", "ec2instanceid":
		return streamRole, 1
	case "syslogidentifier", "logsyslogappname", "logsyslogidentifier", "ident":
		return writerRole, 0
	case "processname", "comm":
		return writerRole, 1
	case "systemdunit", "unit":
		return writerRole, 2
	case "logname":
		return logNameRole, 0
	case "pid", "processpid":
		return pidRole, 0
	case "linebreak":
		return lineBreakRole, 0
	case "container", "containername", "kubernetescontainername", "k8scontainername":
		return containerRole, 0

	case "type":
		return typeRole, 0
	case "reason":
		return reasonRole, 0
	case "object", "resource":
		return objectRole, 0
	case "involvedobjectkind", "regardingkind":
		return kindRole, 0
	case "involvedobjectname", "regardingname":
		return nameRole, 0
	case "involvedobjectnamespace", "regardingnamespace":
		return namespaceRole, 0
	case "namespace":
		return namespaceRole, 1
	case "sourcecomponent", "deprecatedsourcecomponent", "source", "from":
		return sourceRole, 0
	case "reportingcomponent", "reportingcontroller":
		return sourceRole, 1
	case "reportinginstance":
		return instanceRole, 0
	case "seriescount":
		return countRole, 0
	case "count", "deprecatedcount":
		return countRole, 1
	case "firsttimestamp", "deprecatedfirsttimestamp", "firstseen":
		return firstRole, 0
	case "eventtime":
		return firstRole, 1
	case "metadatacreationtimestamp":
		return firstRole, 2
	case "serieslastobservedtime":
		return lastRole, 0
	case "lasttimestamp", "deprecatedlasttimestamp", "lastseen", "age", "updated", "lastupdated":
		return lastRole, 1
	case "metadataannotationsnodesleuthio/finding":
		return findingRole, 0
	}
	return noRole, 0
}

// extendPath adds a key to a field's path. Case and punctuation are left out, so that node_name, nodeName and node.name are one.
// So are the envelopes at the start, if a dot follows them.
func extendPath(path []byte, key string) []byte {
	for key != "" {
		part, rest, isInner := strings.Cut(key, ".")
		start := len(path)
		for i := range len(part) {
			if b := part[i]; 'A' <= b && b <= 'Z' {
				path = append(path, b|' ')
			} else if !has("_@- ", b) {
				path = append(path, b)
			}
		}
		if key = rest; start == 0 && isInner && (part == "_source" || isEnvelope(path)) {
			path = path[:0]
		}
	}
	return path
}

// isEnvelope is true of the objects in which log stores and shippers put a line's fields.
func isEnvelope(path []byte) bool {
	switch string(path) {
	case "jsonpayload", "resource", "labels", "fields", "stream", "structuredmetadata", "attributes", "resourceattributes",
		"message", "body", "record", "journald", "journal", "object":
		return true
	}
	return false
}
