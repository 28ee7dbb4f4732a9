package claims

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodesleuth/nodesleuth/probes/internal/throttle"
)

const (
	requestTimeout = 10 * time.Second
	retryAfter     = 30 * time.Second
	// After a 429, no object is asked for.
	minThrottled, maxThrottled = 15 * time.Second, time.Minute
	// keepUnused lets the next pod on the same driver or claim reuse an answer.
	keepUnused = 5 * time.Minute
	// An urgent pod's answers are renewed at this pace, until its condition is past due.
	urgentRefresh, urgentRefreshUntil = time.Minute, 5 * time.Minute
)

// cache holds the apiserver's answers by URL.
type cache struct {
	client  rest.Interface
	node    string
	budget  Budget
	answers map[string]*answer

	throttled throttle.Backoff
	// resume is when requests may go on after a 429.
	resume time.Time
}

func newCache(client rest.Interface, node string, budget Budget) *cache {
	return &cache{
		client: client, node: node, budget: budget, answers: map[string]*answer{},
		throttled: throttle.Backoff{Min: minThrottled, Max: maxThrottled},
	}
}

type answer struct {
	// object is nil if it does not exist, or has not been read.
	object            runtime.Object
	read, asked, used time.Time
	// vanished is when it was found gone, having been there.
	vanished time.Time
	err      error
}

// look is one pass over the pods in trouble.
type look struct {
	*cache
	ctx context.Context
	now time.Time
	// err is the first failure among the answers used.
	err error
	// failed stops this pass's requests after one has failed, or while they are throttled.
	failed bool
	// urgent is set while the pod that has waited longest is followed, if that has been long.
	urgent bool
	// admitted is of the pod that is followed, and lacking says that an answer for its claim is missing or older.
	admitted time.Time
	lacking  bool
}

func (l *look) lacks(a *answer) bool { return a.read.IsZero() || a.read.Before(l.admitted) }

func (l *look) allows(a *answer) bool {
	// A condition is not raised on a stale answer.
	awaited := l.now.Sub(a.read) >= urgentRefresh && l.now.Sub(l.admitted) < urgentRefreshUntil
	if l.urgent && (l.lacks(a) || awaited) {
		return l.budget.AllowUrgentLookup(l.now)
	}
	return l.budget.AllowLookup(l.now)
}

func (c *cache) begin(ctx context.Context, now time.Time) *look {
	return &look{cache: c, ctx: ctx, now: now, failed: now.Before(c.resume)}
}

func (l *look) end() error {
	maps.DeleteFunc(l.answers, func(_ string, a *answer) bool { return l.now.Sub(a.used) > keepUnused })
	return l.err
}

// get returns the object at a URL, reading it again if it was read before freshAfter and the
// budget allows. The object is nil if it does not exist. read is zero if that is not known.
func get[T any, Object interface {
	*T
	runtime.Object
}](l *look, address url.URL, freshAfter time.Time) (object Object, read time.Time) {
	a := l.answers[address.String()]
	if a == nil {
		a = new(answer)
		l.answers[address.String()] = a
	}
	a.used = l.now
	if !a.read.After(freshAfter) && (a.err == nil || l.now.Sub(a.asked) >= retryAfter) && !l.failed && l.allows(a) {
		a.asked = l.now
		fetched := Object(new(T))
		a.err = l.fetch(address, fetched)
		l.resume = l.now.Add(l.throttled.After(a.err))
		switch {
		case a.err == nil:
			a.object, a.read = fetched, l.now
		case apierrors.IsNotFound(a.err):
			if a.object != nil {
				a.vanished = l.now
			}
			a.object, a.read, a.err = nil, l.now, nil
		default:
			l.failed = true
		}
	}
	l.err, l.lacking = cmp.Or(l.err, a.err), l.lacking || (!a.read.After(freshAfter) && l.lacks(a))
	object, _ = a.object.(Object)
	return object, a.read
}

// fetch decodes JSON itself, so that the agent's scheme needs no more groups.
func (l *look) fetch(address url.URL, into runtime.Object) error {
	request := l.client.Get().AbsPath(address.Path).SetHeader("Accept", runtime.ContentTypeJSON).Timeout(requestTimeout).MaxRetries(0)
	for name, values := range address.Query() {
		request.Param(name, values[0])
	}
	result := request.Do(l.ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}
