package explain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/results"
)

// storedRecords is what the results store has about a job, without the steps' inputs and outputs.
type storedRecords struct {
	state *jobstate.JobState
	// paths has the records under each path of state, in order of generation.
	paths  []*pathRecords
	byPath map[jobstate.StepPath]*pathRecords
	events []*jobstate.Event
	// revisions is in chronological order, so the last one is the current result.
	revisions []revision
	// usage is nil for a job that called no model.
	usage *results.Usage
}

type revision struct {
	*results.Result
	url         string
	outputBytes int
}

// pathRecords is the records under one path. It has preview in place of StepState.Outcome.
type pathRecords struct {
	jobstate.StepState
	preview *recordstore.OutcomePreview
	// owner is the step or item that the records belong to. It differs from Path if they are the claims of its undo.
	owner jobstate.StepPath
}

func (r *pathRecords) isUndo() bool { return r.owner != r.Path }

// intent returns the attempt that wrote the started or claimed record before its call, or nil.
func (r *pathRecords) intent() *results.Attempt {
	switch {
	case r.Started != nil:
		return &r.Started.Attempt
	case r.Claimed != nil:
		return &r.Claimed.Attempt
	}
	return nil
}

func (s *storedRecords) isEmpty() bool { return len(s.paths)+len(s.events)+len(s.revisions) == 0 }

// result returns the current result, or nil.
func (s *storedRecords) result() *results.Result {
	if len(s.revisions) == 0 {
		return nil
	}
	return s.revisions[len(s.revisions)-1].Result
}

// readStoredRecords reads results and events before it lists the step records, so that
// the listing has all records of the runs that those show as closed. store may be nil.
func readStoredRecords(ctx context.Context, store *recordstore.Store, workID string) (s *storedRecords, err error) {
	s = &storedRecords{state: jobstate.NewJobState(workID), byPath: map[jobstate.StepPath]*pathRecords{}}
	if store == nil {
		return s, nil
	}
	if s.revisions, err = readRevisions(ctx, store, workID); err != nil {
		return s, err
	}
	if s.events, err = store.ReadEvents(ctx, workID); err != nil {
		return nil, err
	}
	if s.state, err = store.LoadJobState(ctx, workID); err != nil {
		return nil, err
	}
	if s.state.HasUsage {
		if s.usage, err = store.ReadUsage(ctx, workID); err != nil {
			return nil, err
		}
	}
	undoOwners := map[jobstate.StepPath]jobstate.StepPath{}
	for path := range s.state.Records {
		undoOwners[path.WithUndo()] = path
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(recordstore.MaxConcurrentReads)
	for _, path := range slices.SortedFunc(maps.Keys(s.state.Records), comparePaths) {
		records := &pathRecords{owner: cmp.Or(undoOwners[path.WithGeneration(0)], path)}
		s.paths, s.byPath[path] = append(s.paths, records), records
		group.Go(func() error { return records.read(ctx, store, path, s.state.RecordTypes(path)) })
	}
	return s, group.Wait()
}

func comparePaths(a, b jobstate.StepPath) int {
	return cmp.Or(slices.Compare(listGenerations(a), listGenerations(b)), cmp.Compare(a.Prefix(), b.Prefix()))
}

// listGenerations returns the generations of path's top-level step, and of each path from there down to path.
func listGenerations(path jobstate.StepPath) (generations []int) {
	for _, ancestor := range slices.Backward(path.Ancestors()) {
		generations = append(generations, ancestor.Generation)
	}
	return generations
}

// readRevisions reads one result at a time, since each may be large.
func readRevisions(ctx context.Context, store *recordstore.Store, workID string) ([]revision, error) {
	current, err := store.LoadOutput(ctx, workID)
	if current == nil {
		return nil, err
	}
	revisions := []revision{newRevision(current, store.ResultURL(workID))}
	for n := current.Revision - 1; n >= 0; n-- {
		replaced, err := store.ReadReplaced(ctx, workID, n)
		if errors.Is(err, results.ErrNotFound) {
			break // It has expired, and so have the older ones.
		}
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, newRevision(replaced, ""))
	}
	slices.Reverse(revisions)
	return revisions, nil
}

// newRevision drops r's input and output.
func newRevision(r *results.Result, url string) revision {
	size := len(r.Output)
	r.Input, r.Output = nil, nil
	return revision{Result: r, url: url, outputBytes: size}
}

func (r *pathRecords) read(ctx context.Context, store *recordstore.Store, path jobstate.StepPath, types []jobstate.RecordType) (err error) {
	if slices.Contains(types, jobstate.RecordOutcome) {
		if r.preview, err = store.ReadOutcomePreview(ctx, path); err != nil {
			return err
		}
	}
	isLarge := func(t jobstate.RecordType) bool { return t == jobstate.RecordOutcome || t == jobstate.RecordItems }
	r.StepState, err = store.ReadStepState(ctx, path, slices.DeleteFunc(slices.Clone(types), isLarge)...)
	if r.Started != nil {
		r.Started.Input = nil
	}
	return err
}

// findOutcome returns nil if path has no outcome.
func (s *storedRecords) findOutcome(path jobstate.StepPath) *recordstore.OutcomePreview {
	if r := s.byPath[path]; r != nil {
		return r.preview
	}
	return nil
}

func (s *storedRecords) listRecordTypes() []Records {
	listed := make([]Records, len(s.paths))
	for i, r := range s.paths {
		listed[i] = Records{Step: r.owner.DefinitionName(), Index: r.owner.Index(), Undo: r.isUndo(), Generation: r.owner.Generation, Types: s.state.RecordTypes(r.Path)}
	}
	return listed
}
