// Package pauses stops and resumes the receiving of every bridge, through a record in the results store.
package pauses

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

// State is the pauses of one queue.
type State struct {
	// PausedAt is when `pause` was run, or zero.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// FailurePauses has each bridge that `pause_after` has paused, earliest first.
	FailurePauses []jobstate.FailurePause `json:"pause_after,omitempty"`
}

// IsPaused reports whether any bridge has stopped receiving.
func (s State) IsPaused() bool { return !s.PausedAt.IsZero() || len(s.FailurePauses) > 0 }

func newState(pause *jobstate.Pause) State {
	return State{pause.Since, slices.SortedFunc(maps.Values(pause.Bridges), func(a, b jobstate.FailurePause) int { return a.Since.Compare(b.Since) })}
}

// ReadState returns a queue's pauses.
func ReadState(ctx context.Context, store *recordstore.Store, queueName string) (State, error) {
	pause, err := store.ReadPause(ctx, queueName)
	if err != nil {
		return State{}, err
	}
	return newState(pause), nil
}

// Change is the result of Pause or Resume for one queue.
type Change struct {
	Queue string `json:"queue"`
	// IsChanged is false if the queue was in the requested state already.
	IsChanged bool `json:"changed"`
	State
}

// SelectQueues returns the names of those queues that can be paused. store is nil if the config has no results location.
func SelectQueues(store *recordstore.Store, queues []*pipeline.Queue) (names []string, err error) {
	for _, q := range queues {
		if !q.Signals {
			names = append(names, sqsx.QueueName(q.Name))
		}
	}
	switch {
	case store == nil:
		return nil, errors.New("the config has no `results`, which is where a pause is stored: add it, and restart the bridges")
	case len(names) == 0:
		return nil, errors.New("no queue of jobs is selected: a queue with `signals: true` is never paused")
	}
	return names, nil
}

// Pause pauses each queue. One that is paused keeps its time.
func Pause(ctx context.Context, store *recordstore.Store, queueNames []string) ([]Change, error) {
	now := time.Now().UTC()
	return updateQueues(ctx, store, queueNames, func(since time.Time) time.Time { return cmp.Or(since, now) })
}

// Resume ends the pause of each queue. It does not end a pause by `pause_after`.
func Resume(ctx context.Context, store *recordstore.Store, queueNames []string) ([]Change, error) {
	return updateQueues(ctx, store, queueNames, func(time.Time) time.Time { return time.Time{} })
}

// updateQueues continues past an error, and returns the changes that it made.
func updateQueues(ctx context.Context, store *recordstore.Store, queueNames []string, computeSince func(time.Time) time.Time) (changes []Change, errs error) {
	changes = []Change{}
	for _, name := range queueNames {
		change := Change{Queue: name}
		pause, err := store.UpdatePause(ctx, name, func(pause *jobstate.Pause) {
			since := computeSince(pause.Since)
			change.IsChanged, pause.Since = change.IsChanged || !since.Equal(pause.Since), since
		})
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("queue %s may be unchanged: %w", name, err))
			continue
		}
		change.State = newState(pause)
		changes = append(changes, change)
	}
	return changes, errs
}
