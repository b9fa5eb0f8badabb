package explain

import (
	"context"
	"errors"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/pipeline"
)

// Sources are the services that a report is read from.
type Sources struct {
	Config *pipeline.Config
	// Store is nil if the config has no results location.
	Store *recordstore.Store
	// Dial connects to Temporal. If it fails, the report uses only Store.
	Dial func(context.Context) (*jobs.Client, error)
	// RunURL returns a run's URL in the Temporal UI, or "".
	RunURL func(workID, runID string) string
}

// Explain returns the report of a job.
func (s Sources) Explain(ctx context.Context, workID string) (*Report, error) {
	// Temporal is read first, so that the listing has all records of each run that it reports as closed.
	in := reportInput{Sources: s, workID: workID}
	if in.histories, in.temporalErr = s.fetchHistories(ctx, workID); in.temporalErr != nil {
		in.histories = &workflowHistories{}
	}
	var err error
	if in.stored, err = readStoredRecords(ctx, s.Store, workID); err != nil {
		return nil, err
	}
	if in.control, err = readControlRecords(ctx, s.Store, workID, in.findDigest()); err != nil {
		return nil, err
	}
	switch {
	case !in.stored.isEmpty() || in.histories.latest() != nil:
		return in.buildReport(), nil
	case in.temporalErr != nil:
		return nil, fmt.Errorf("%s has no stored records, and Temporal could not be read: %w", workID, in.temporalErr)
	case in.histories.locationErr != nil:
		return nil, in.histories.locationErr
	}
	return nil, errors.New(workID + " has no stored records and no run: the ID may be wrong (`sqsflow list` shows IDs), its message may still be queued, or its records may have expired")
}

func (s Sources) fetchHistories(ctx context.Context, workID string) (*workflowHistories, error) {
	client, err := s.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Temporal.Close()
	return historyReader{client, s.Config.Redactor()}.readHistories(ctx, workID)
}
