package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"go.temporal.io/api/serviceerror"
	"golang.org/x/term"
	"google.golang.org/grpc/codes"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

// confirmationFlags belong to a command that changes many jobs or messages.
type confirmationFlags struct{ isConfirmed, isDryRun bool }

func addConfirmationFlags(cmd *cobra.Command) *confirmationFlags {
	f := &confirmationFlags{}
	cmd.Flags().BoolVarP(&f.isConfirmed, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&f.isDryRun, "dry-run", false, "show what is selected, and change nothing")
	return f
}

// askConfirmation returns an error unless the user agrees to action, such as "cancel 3 jobs".
func (a *App) askConfirmation(ctx context.Context, action string) error {
	if file, ok := a.Stdin.(*os.File); ok && !term.IsTerminal(int(file.Fd())) {
		return Usagef("this would %s, and standard input is not a terminal; confirm with --yes, or see the selection with --dry-run", action)
	}
	fmt.Fprintf(a.Stderr, "%s? [y/N] ", sanitizeLine(action))
	answers := make(chan string, 1)
	go func() { // A read cannot be interrupted, so after a signal it ends with the process.
		line, _ := bufio.NewReader(a.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	}
	return errors.New("not confirmed, so nothing was changed")
}

// confirmJobs shows the number of selected jobs, and reports whether to go on and do verb to them. A dry run prints them.
func (a *App) confirmJobs(ctx context.Context, f *confirmationFlags, verb string, selected []jobs.Job, asJSON bool) (bool, error) {
	action := verb + " " + formatCount(len(selected), "job")
	switch {
	case len(selected) == 0:
		a.Notef("no job matches")
		return false, nil
	case f.isDryRun:
		defer a.Notef("would %s", action)
		if !asJSON {
			return false, a.printJobs(selected)
		}
		for _, job := range selected {
			if err := writeJSON(a.Stdout, job, ""); err != nil {
				return false, err
			}
		}
		return false, nil
	case f.isConfirmed:
		a.Notef("selected %s", formatCount(len(selected), "job"))
		return true, nil
	}
	err := a.askConfirmation(ctx, action)
	return err == nil, err
}

// bulkChange is a change of many jobs: a request for each, and then a wait for each run.
type bulkChange struct {
	*App
	// verb is as in "cancel". expectedState is how a run closes if the change has succeeded.
	verb          string
	expectedState jobs.State
	// request returns the run to wait for.
	request        func(context.Context, jobs.Job) (jobs.Run, error)
	asJSON, noWait bool

	mu           sync.Mutex
	failureCount int
}

// bulkRow is the outcome for one job. State is "refused" if nothing was changed.
type bulkRow struct {
	WorkID string `json:"work_id"`
	RunID  string `json:"run_id,omitempty"`
	State  string `json:"state"`
	Detail string `json:"detail,omitempty"`
}

// apply prints a row for each job. pendingState is that of the rows if it does not wait.
func (b *bulkChange) apply(ctx context.Context, s *session, selected []jobs.Job, pendingState string) error {
	var requested []jobs.Run
	progress := b.newProgress(b.verb, len(selected))
	err := jobs.ForEach(ctx, selected, func(ctx context.Context, job jobs.Job) error {
		defer progress.add(1)
		run, err := b.request(ctx, job)
		if err != nil && (ctx.Err() != nil || isTemporalUnusable(err)) {
			return err
		} else if err != nil {
			return b.printRow(bulkRow{WorkID: job.WorkID, State: "refused", Detail: err.Error()}, false)
		}
		b.mu.Lock()
		requested = append(requested, run)
		b.mu.Unlock()
		if b.noWait {
			return b.printRow(bulkRow{WorkID: run.WorkID, RunID: run.RunID, State: pendingState}, true)
		}
		return nil
	})
	if progress.finish(); err != nil {
		return fmt.Errorf("stopped after %d of %s: %w", len(requested), formatCount(len(selected), "job"), err)
	}
	if !b.noWait {
		if err := b.waitForRuns(ctx, s, requested); err != nil {
			return fmt.Errorf("stopped waiting for the runs, which will continue: %w", err)
		}
	}
	if b.failureCount > 0 {
		return fmt.Errorf("%d of %s did not end as %s", b.failureCount, formatCount(len(selected), "job"), b.expectedState)
	}
	return nil
}

func (b *bulkChange) waitForRuns(ctx context.Context, s *session, runs []jobs.Run) error {
	progress := b.newProgress("waiting", len(runs))
	defer progress.finish()
	return jobs.ForEach(ctx, runs, func(ctx context.Context, run jobs.Run) error {
		result, err := s.jobs.WaitForJobResult(ctx, run)
		if err != nil {
			return err
		}
		progress.add(1)
		row := bulkRow{WorkID: run.WorkID, RunID: run.RunID, State: string(jobs.Failed), Detail: result.Reason + ": " + result.Detail}
		switch result.Reason {
		case "":
			row.State, row.Detail = string(jobs.Completed), ""
		case string(jobs.Canceled):
			row.State, row.Detail = result.Reason, ""
		}
		return b.printRow(row, row.State == string(b.expectedState))
	})
}

func (b *bulkChange) printRow(row bulkRow, hasSucceeded bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !hasSucceeded {
		b.failureCount++
	}
	if b.asJSON {
		return b.printLine(func() error { return writeJSON(b.Stdout, row, "") })
	}
	return b.printLine(func() error {
		_, err := fmt.Fprintln(b.Stdout, sanitizeLine(strings.TrimSuffix(row.State+" "+row.WorkID+": "+row.Detail, ": ")))
		return err
	})
}

// printLine calls write, which prints to Stdout, with the progress bar cleared.
func (a *App) printLine(write func() error) error {
	a.stderrMu.Lock()
	defer a.stderrMu.Unlock()
	if a.bar != nil {
		_ = a.bar.Clear() // Its next update redraws it.
	}
	return write()
}

// isTemporalUnusable reports whether the request for any other job would fail with err too.
func isTemporalUnusable(err error) bool {
	failed, ok := errors.AsType[serviceerror.ServiceError](err)
	if !ok {
		return errors.Is(err, context.DeadlineExceeded)
	}
	switch failed.Status().Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.PermissionDenied:
		return true
	}
	return false
}
