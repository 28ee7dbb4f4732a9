package reviews

import (
	"context"
	"encoding/json"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/facts"
)

// review asks whether the node's kubelet may have the object. It encodes the JSON
// itself, so that the agent's scheme needs no more groups.
func review(ctx context.Context, client rest.Interface, node string, object facts.Object) (facts.Verdict, error) {
	access := authorizationv1.ResourceAttributes{Verb: "get", Resource: string(object.Resource), Namespace: object.Namespace, Name: object.Name}
	if object.Resource == facts.ServiceAccounts {
		access.Verb, access.Subresource = "create", "token"
	}
	question, err := json.Marshal(authorizationv1.SubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview"},
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:node:" + node, Groups: []string{"system:nodes", "system:authenticated"}, ResourceAttributes: &access,
		},
	})
	if err != nil {
		return facts.NoVerdict, err
	}
	result := client.Post().AbsPath("/apis/authorization.k8s.io/v1/subjectaccessreviews").
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).
		Body(question).Timeout(requestTimeout).MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil {
		return facts.NoVerdict, err
	}
	body, _ := result.Raw()
	var answer authorizationv1.SubjectAccessReview
	if err := json.Unmarshal(body, &answer); err != nil {
		return facts.NoVerdict, err
	}
	return verdictOf(answer.Status), nil
}

// verdictOf recognizes the Node authorizer by the reason. Unlike RBAC, it gives none when it allows a request.
func verdictOf(status authorizationv1.SubjectAccessReviewStatus) facts.Verdict {
	switch {
	case status.Allowed && status.Reason == "":
		return facts.Linked
	case !status.Allowed && strings.Contains(status.Reason, "no relationship found between node"):
		return facts.Unlinked
	default:
		return facts.NoVerdict
	}
}
