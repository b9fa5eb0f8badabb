package sqsserver

import (
	"maps"
	"time"
)

// StatsPath is the URL path that serves Stats as JSON.
const StatsPath = "/_stats"

// Stats has the server's counters since it started.
type Stats struct {
	// Requests is keyed by operation, such as "ReceiveMessage". Failed calls count.
	Requests map[string]int `json:"requests"`
	// Throttled counts the requests that Faults.ThrottleRate refused.
	Throttled int `json:"throttled"`
	// Queues is keyed by name.
	Queues map[string]QueueStats `json:"queues"`
}

// QueueStats holds one queue's totals, in messages, and its exact depth.
type QueueStats struct {
	Sent         int `json:"sent"`         // accepted sends, excluding duplicates
	Deduplicated int `json:"deduplicated"` // duplicate FIFO sends, acknowledged and discarded
	Received     int `json:"received"`     // deliveries, including redeliveries
	Deleted      int `json:"deleted"`      // deletes that removed a message
	Redriven     int `json:"redriven"`     // moved out by the redrive policy
	Lapsed       int `json:"lapsed"`       // expired visibility timeouts, excluding releases
	Reordered    int `json:"reordered"`    // deliveries out of order, by Faults.ReorderRate
	Duplicated   int `json:"duplicated"`   // deliveries left visible, by Faults.DuplicateRate
	Redelivered  int `json:"redelivered"`  // copies left by deletes, by Faults.RedeliveryRate
	Visible      int `json:"visible"`
	InFlight     int `json:"in_flight"`
	Delayed      int `json:"delayed"`
}

// Stats returns a snapshot of the counts.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Requests: maps.Clone(s.requests), Throttled: s.faults.throttledCount, Queues: map[string]QueueStats{}}
	for name, q := range s.queues {
		q.applyTimeouts(time.Now())
		counts := q.totals
		counts.Visible, counts.InFlight, counts.Delayed = q.depth[visible], q.depth[inFlight], q.depth[delayed]
		stats.Queues[name] = counts
	}
	return stats
}
