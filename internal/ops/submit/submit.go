// Package submit validates a file of jobs, sends it to a queue, and waits for each row's result.
package submit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"time"
	"unique"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// The statuses of a job.
const (
	StatusNotSent   = "not_sent"
	StatusSent      = "sent"
	StatusCompleted = "completed"
	StatusFailed    = "failed"

	StatusSuperseded = results.ReasonSuperseded
)

// Options configure a submission.
type Options struct {
	Config *pipeline.Config
	Queue  *pipeline.Queue
	// Format defaults to text for a queue of text bodies, and is otherwise detected from the content.
	Format jobfile.Format
	// Group evaluates to a row's message group, with the row as .input. The default is
	// the work ID on a FIFO queue, and the job's tenant, if any, on a Standard queue.
	Group *pipeline.Template
	// Attributes are set on every message.
	Attributes map[string]string
	// LiteralKeys accepts a CSV key that a spreadsheet seems to have changed, such as 101.0.
	LiteralKeys bool
	// PrintNote receives notes for the user. It may be called concurrently.
	PrintNote func(string)
}

// Submission is a validated file of jobs. The caller must Close it.
type Submission struct {
	opts  Options
	spool *spool
	rows  []row
	jobs  map[string]*job
	// largest is the row with the largest message.
	largest struct{ line, size int }
	// queue and startedAt are set by Send. All times use SQS's clock.
	queue     sqsx.Queue
	startedAt time.Time
}

// row is one message. It has one job unless its envelope has several payloads.
type row struct {
	line    int
	body    byteRange
	group   string
	jobs    []*job
	message messageHash
	sentAt  int64 // Unix nanoseconds, just before the send; zero until it is confirmed
}

func (r row) isSent() bool { return r.sentAt != 0 }

// messageHash represents a message ID in an eighth of the memory.
type messageHash uint64

var hashSeed = maphash.MakeSeed()

func hashMessageID(messageID string) messageHash {
	return messageHash(maphash.String(hashSeed, messageID))
}

// job is one work ID. Several rows may have the same job.
type job struct {
	id        string
	pipeline  *pipeline.Pipeline
	digest    [sha256.Size]byte
	eventType unique.Handle[string]
	line      int
	sentAt    int64     // the sentAt of its last row
	result    byteRange // a jobs.RunResult in the spool; empty until the job has one
}

func (j *job) hasResult() bool { return j.result.size > 0 }

// RowCount returns the number of rows, each of which is sent as one message.
func (s *Submission) RowCount() int { return len(s.rows) }

// JobCount returns the number of distinct jobs.
func (s *Submission) JobCount() int { return len(s.jobs) }

// Close removes the submission's temporary file.
func (s *Submission) Close() error { return s.spool.close() }

// VisitOutcomes calls visit with the current status of each job of each row, in file order.
func (s *Submission) VisitOutcomes(visit func(jobfile.Outcome) error) error {
	for _, r := range s.rows {
		input, err := s.spool.read(r.body)
		if err == nil && s.hasTextBodies() {
			input, err = jsonvalue.Marshal(string(input))
		}
		if err != nil {
			return fmt.Errorf("read back line %d: %w", r.line, err)
		}
		for _, j := range r.jobs {
			o := jobfile.Outcome{Line: r.line, WorkID: j.id, Status: StatusSent, Input: input}
			if !r.isSent() {
				o.Status = StatusNotSent
			}
			if err := s.addJobResult(&o, j); err != nil {
				return fmt.Errorf("read back the outcome of line %d: %w", r.line, err)
			}
			if err := visit(o); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Submission) addJobResult(o *jobfile.Outcome, j *job) error {
	if !j.hasResult() {
		return nil
	}
	data, err := s.spool.read(j.result)
	if err != nil {
		return err
	}
	var result jobs.RunResult
	if err := json.Unmarshal(data, &result); err != nil {
		return err
	}
	o.Status, o.Reason, o.Detail, o.Output = StatusCompleted, result.Reason, result.Detail, result.Output
	if result.Reason == StatusSuperseded {
		o.Status = StatusSuperseded
	} else if result.Reason != "" {
		o.Status = StatusFailed
	}
	return nil
}
