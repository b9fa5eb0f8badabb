// Package jobstate decides every transition of a step, an item, an undo and a job from the
// job's stored records. It does no I/O: a caller reads records, asks this package what to do,
// writes what it is given, and asks again if a conditional put failed.
//
// A job's objects are under <work id>/. All but result.json, usage.json and waits/ are written once.
//
//	cancellations/<n>.json             a cancel if n is even, a resume if it is odd
//	cancellations/<run>.json           a cancel that arrived while the run's pivot was running
//	decisions/<n>.json                 a saga's choice between pivot, commit and rollback
//	decisions/pivot.json               precedes the first decision that is a pivot
//	notified/<topic>.json              an outcome that was sent to the notify queue
//	replaced/<revision>.json           a result that a rerun replaced
//	result.json
//	run/<digest>/input.json            an input too large to travel inline
//	run/<digest>/argument-<hash>.json  a workflow's argument too large for history
//	run/<digest>/<step>/g<n>/[<label>/g<m>/...]<record type>.json
//	trace/<time>-<token>.json          evidence
//	usage.json                         the tokens and cost of the job's model calls
//	waits/<digest>/<step name>.json    a step's wait, and its signals
package jobstate

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/sqsflow/sqsflow/internal/objectstore"
)

const (
	cancellationsDirectory = "cancellations"
	decisionsDirectory     = "decisions"
	runDirectory           = "run"
	resultFile             = "result.json"
)

// shortenDigest returns the key segment of a digest. The user of package bridge may give any text as one.
func shortenDigest(digest string) string {
	if strings.Trim(digest, "0123456789abcdef") != "" {
		return hashKey(digest)
	}
	return digest[:min(len(digest), 32)]
}

// HasDigest reports whether p belongs to the input with that digest.
func (p StepPath) HasDigest(digest string) bool {
	return shortenDigest(p.Digest) == shortenDigest(digest)
}

// DigestInput returns the digest of a Go value's JSON.
func DigestInput(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// JobPrefix holds all of a job's objects.
func JobPrefix(workID string) string { return objectstore.EscapeSegment(workID) + "/" }

// TracePrefix holds a job's events.
func TracePrefix(workID string) string { return JobPrefix(workID) + "trace/" }

// ResultKey is the key of a job's result.
func ResultKey(workID string) string { return JobPrefix(workID) + resultFile }

// ReplacedKey is the key of a result that a rerun replaced.
func ReplacedKey(workID string, revision int) string {
	return numberedKey(workID, "replaced", revision)
}

// DecisionKey is the key of a job's n-th decision, counted from 0.
func DecisionKey(workID string, n int) string { return numberedKey(workID, decisionsDirectory, n) }

// NotifiedKey is the key that records a notification.
func NotifiedKey(workID, topic string) string {
	return JobPrefix(workID) + "notified/" + topic + ".json"
}

// InputKey is the key of an input that is too large to travel inline.
func InputKey(workID, digest string) string { return digestPrefix(workID, digest) + "input.json" }

// ArgumentKey is the key of a workflow's argument that is too large for history.
func ArgumentKey(workID, digest string, argument []byte) string {
	return digestPrefix(workID, digest) + "argument-" + shortenDigest(DigestInput(argument)) + ".json"
}

func numberedKey(workID, directory string, n int) string {
	return JobPrefix(workID) + directory + "/" + strconv.Itoa(n) + ".json"
}

func digestPrefix(workID, digest string) string {
	return JobPrefix(workID) + runDirectory + "/" + shortenDigest(digest) + "/"
}

// GenerationsPrefix holds every generation of p's step or item.
func (p StepPath) GenerationsPrefix() string {
	return digestPrefix(p.WorkID, p.Digest) + p.Step + p.nested + "/"
}

// Prefix holds p's records and the paths nested in it.
func (p StepPath) Prefix() string {
	return p.GenerationsPrefix() + "g" + strconv.Itoa(p.Generation) + "/"
}

// Key is the key of one of p's records.
func (p StepPath) Key(t RecordType) string { return p.Prefix() + string(t) + ".json" }

// AddKey adds a listed key of the job to its state. It ignores keys that decide nothing.
func (j *JobState) AddKey(key string) {
	name, isJSON := strings.CutSuffix(strings.TrimPrefix(key, JobPrefix(j.WorkID)), ".json")
	parts := strings.Split(name, "/")
	number, err := strconv.Atoi(parts[len(parts)-1])
	switch {
	case !isJSON:
	case name+".json" == resultFile:
		j.HasResult = true
	case key == UsageKey(j.WorkID):
		j.HasUsage = true
	case key == PivotFlagKey(j.WorkID):
		j.MayHavePivots = true
	case parts[0] == decisionsDirectory && err == nil:
		j.DecisionCount = max(j.DecisionCount, number+1)
	case parts[0] == cancellationsDirectory && err == nil:
		j.cancellationCount = max(j.cancellationCount, number+1)
	case parts[0] == runDirectory && len(parts) >= 5 && len(parts)%2 == 1:
		path := StepPath{WorkID: j.WorkID, Digest: parts[1], Step: parts[2]}
		for i := 3; i < len(parts); i += 2 {
			if i > 3 {
				path = path.WithLabel(parts[i-1])
			}
			if path.Generation, err = strconv.Atoi(strings.TrimPrefix(parts[i], "g")); err != nil || path.Generation < 0 {
				return
			}
		}
		j.Records[path] = append(j.Records[path], RecordType(parts[len(parts)-1]))
	}
}
