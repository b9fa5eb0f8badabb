package soak

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

const (
	groupSize = 8
	itemCount = 3
	// longListLength requires a child workflow and, at mediumLatency, more than one workflow task.
	longListLength = 56
	// tailJobCount is the number of final jobs that have no long list, which would delay the end of the soak.
	tailJobCount         = 500
	revisionsPerDocument = 5
	// jobsPerTopic counts jobs of every kind.
	jobsPerTopic = 200
)

// job is a job's input, and how the downstream responds to it.
type job struct {
	// ID is the job's index.
	ID    int    `json:"id"`
	Kind  string `json:"kind"`
	Items int    `json:"items"`
	// Document and Revision are the key and the version of a singleton. Both count from 1.
	Document int `json:"document,omitzero"`
	Revision int `json:"revision,omitzero"`
	// Topic is the request of a cached step.
	Topic int `json:"topic,omitzero"`
	// Group is set for a job on the FIFO queue. A group's jobs are sent in order of ID.
	Group string `json:"-"`
	// RefusedPath always refuses the job, if set.
	RefusedPath string `json:"-"`
	// SlowPath takes slowLatency for the job's first call to it, if set.
	SlowPath string `json:"-"`
	// HasMediumLatency makes all its other calls take mediumLatency.
	HasMediumLatency bool `json:"-"`
	// IsFlaky makes the first attempt of each request get a 503, or lose its response.
	IsFlaky bool `json:"-"`
}

// newJobs returns count jobs, of which the first format1Count have one of format1Kinds.
func newJobs(random *rand.Rand, count, format1Count int) []job {
	withPercent := func(p int) bool { return random.IntN(100) < p }
	choosePath := func(percent int, paths []string) string {
		if !withPercent(percent) {
			return ""
		}
		return paths[random.IntN(len(paths))]
	}
	var (
		jobs                     = make([]job, count)
		fifoCount, documentCount int
		unsentRevisions          []int
	)
	for id := range jobs {
		k := chooseKind(random, allKinds)
		if id < format1Count {
			k = chooseKind(random, format1Kinds)
		}
		j := job{
			ID: id, Kind: k.name, Items: itemCount, IsFlaky: withPercent(4), HasMediumLatency: withPercent(30),
			RefusedPath: choosePath(k.refusedPercent, k.refusedPaths), SlowPath: choosePath(k.slowPercent, k.slowPaths),
		}
		switch k.name {
		case kindEach:
			if withPercent(10) && id < count-tailJobCount {
				j.Items, j.HasMediumLatency, j.IsFlaky = longListLength, true, false
			}
		case kindHandoff, kindGo:
			// A step is on the fast path only after a series of quick calls.
			j.HasMediumLatency = withPercent(8)
		case kindCache:
			j.Topic = id/jobsPerTopic + 1
		case kindSingleton:
			if len(unsentRevisions) == 0 {
				documentCount, unsentRevisions = documentCount+1, random.Perm(revisionsPerDocument)
			}
			j.Document, j.Revision, unsentRevisions = documentCount, unsentRevisions[0]+1, unsentRevisions[1:]
		}
		if id >= count-min(tailJobCount, count/3) {
			j.SlowPath, j.HasMediumLatency = "", false
		}
		if j.SlowPath == "" && j.Items != longListLength && j.Document == 0 && withPercent(15) {
			j.HasMediumLatency = j.HasMediumLatency && withPercent(30)
			// Three groups at a time are interleaved.
			j.Group = "g" + strconv.Itoa(fifoCount/(3*groupSize)*3+fifoCount%3)
			fifoCount++
		}
		jobs[id] = j
	}
	return jobs
}

func chooseKind(random *rand.Rand, kinds []kind) (chosen kind) {
	totalWeight := 0
	for _, k := range kinds {
		if totalWeight += k.weight; random.IntN(totalWeight) < k.weight {
			chosen = k
		}
	}
	return chosen
}

// mustFail reports whether the downstream refuses a call that has no fallback.
func (j job) mustFail() bool { return j.RefusedPath != "" && j.RefusedPath != primaryPath }

// canDuplicate is false for a failing job in a group: a copy sent after its
// failure is a retry, which correctly runs after the jobs that followed it.
func (j job) canDuplicate() bool { return j.Group == "" || !j.mustFail() }

func (j job) toMessage() harness.Message {
	body, _ := json.Marshal(j) // It has only numbers and strings.
	return harness.Message{Body: string(body), Group: j.Group}
}
