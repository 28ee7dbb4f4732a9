package diagnose

import (
	"slices"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// causesOf gives the causes that point to a reason, where nothing but the kubelet's error is known.
var causesOf = map[Reason][]facts.Cause{
	APIServerDNSFailure:         {facts.APIUnresolved},
	APIServerNoRoute:            {facts.APINoRoute},
	APIServerConnectTimeout:     {facts.APIUnanswered},
	APIServerConnectionRefused:  {facts.APIRefused},
	APIServerCertificateInvalid: {facts.APIUntrusted},
	APIServerConnectionLost:     {facts.APIConnectionLost},
	APIServerThrottling:         {facts.APIThrottled},
	APIServerSlow:               {facts.APITooSlow, facts.APIFailing},
	KubeletUnauthorized:         {facts.Unauthorized},
	KubeletForbidden:            {facts.Forbidden},
	NodeAuthorizerLag:           {facts.NoRelationship},
	MountStale:                  {facts.StaleMount},
	VolumeClaimNotReady:         {facts.ClaimNotReady},
	VolumeNodeAffinityConflict:  {facts.WrongNode},
	VolumeAttachedElsewhere:     {facts.AttachedElsewhere},
	CSIDriverUnavailable:        {facts.DriverNotRegistered, facts.DriverSocketDead},
	CSIOperationStuck:           {facts.CallTimedOut, facts.CallStillRunning},
	VolumeMetadataCorrupt:       {facts.MetadataUnreadable},
	VolumeSourceMissing:         {facts.SourceMissing},
	VolumeSourceSyncTimeout:     {facts.CacheNotSynced},
}

// reasonOf is empty for a cause that points to none.
func reasonOf(cause facts.Cause) Reason {
	for reason, causes := range causesOf {
		if slices.Contains(causes, cause) {
			return reason
		}
	}
	return ""
}
