package jobstate

import (
	"maps"
	"time"

	"github.com/sqsflow/sqsflow/internal/objectstore"
)

// FailurePauseTTL is how long a FailurePause counts without being reported again, as when its bridge has stopped.
const FailurePauseTTL = 45 * time.Second

// PauseKey is the key of a queue's Pause. It is outside every job's prefix.
func PauseKey(queueName string) string {
	return ".sqsflow/pauses/" + objectstore.EscapeSegment(queueName) + ".json"
}

// Pause says why a queue is not being received from. It is replaced with If-Match, and has no job's data.
type Pause struct {
	// Since is when `pause` was run, or zero.
	Since time.Time `json:"since,omitzero"`
	// Bridges has the bridges that `pause_after` has paused, by an ID of each.
	Bridges map[string]FailurePause `json:"bridges,omitempty"`
}

// FailurePause is one bridge's report that `pause_after` has paused it.
type FailurePause struct {
	Host string `json:"host"`
	// Pipelines are those that keep failing. An empty name stands for messages that could not be routed.
	Pipelines  []string  `json:"pipelines"`
	Since      time.Time `json:"since"`
	ReportedAt time.Time `json:"reported_at"`
}

func (*Pause) isRecord() {}

// RemoveExpired removes the reports that are older than FailurePauseTTL.
func (p *Pause) RemoveExpired(now time.Time) {
	maps.DeleteFunc(p.Bridges, func(_ string, report FailurePause) bool { return now.Sub(report.ReportedAt) > FailurePauseTTL })
}
