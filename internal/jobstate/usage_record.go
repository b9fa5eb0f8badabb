package jobstate

import (
	"math"
	"time"

	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/results"
)

// UsageKey is the key of a job's UsageRecord.
func UsageKey(workID string) string { return JobPrefix(workID) + "usage.json" }

// UsageRecord is the running total of a job's model calls.
type UsageRecord struct {
	results.Usage
	// Sequences has the number of each writer's last addition, so that a repeated write adds nothing.
	Sequences map[string]int64 `json:"sequences"`
}

// AddOnce adds usage unless it has been added. A writer's additions must come in ascending order of sequence.
func (r *UsageRecord) AddOnce(writerID string, sequence int64, usage results.Usage) {
	if r.Sequences == nil {
		r.Sequences = map[string]int64{}
	}
	if sequence > r.Sequences[writerID] {
		r.Usage, r.Sequences[writerID] = SumUsage(r.Usage, usage), sequence
	}
}

// SumUsage rounds the cost to 12 decimals, so that the costs 0.1 and 0.2 do not exceed a budget of 0.3.
func SumUsage(a, b results.Usage) results.Usage {
	return results.Usage{
		InputTokens: a.InputTokens + b.InputTokens, OutputTokens: a.OutputTokens + b.OutputTokens,
		CallCount: a.CallCount + b.CallCount, CacheHitCount: a.CacheHitCount + b.CacheHitCount,
		Cost: math.Round((a.Cost+b.Cost)*1e12) / 1e12, UnpricedCallCount: a.UnpricedCallCount + b.UnpricedCallCount,
		Estimated: a.Estimated || b.Estimated,
	}
}

// TokenScheduleKey is the key of the TokenSchedule of a pool's task queue.
func TokenScheduleKey(taskQueue string) string {
	return ".sqsflow/token-rates/" + objectstore.EscapeSegment(taskQueue) + ".json"
}

// TokenSchedule shares a pool's token rate among its workers, by the generic cell rate algorithm.
type TokenSchedule struct {
	// FreeAt is the end of the time whose tokens have been claimed.
	FreeAt time.Time `json:"free_at"`
}

// Claim takes the tokens of the next duration, and returns when that starts. A negative duration returns tokens.
func (s *TokenSchedule) Claim(now time.Time, duration time.Duration) (startAt time.Time) {
	if startAt = s.FreeAt; startAt.Before(now) {
		startAt = now
	}
	s.FreeAt = startAt.Add(duration).UTC()
	return startAt
}

func (*UsageRecord) isRecord()   {}
func (*TokenSchedule) isRecord() {}
