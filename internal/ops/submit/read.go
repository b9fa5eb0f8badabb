package submit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"unique"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

const (
	// maxRowErrors is the number of invalid rows after which Read stops.
	maxRowErrors = 10
	// maxJobs bounds the memory of a submission, which has an index entry for each row and job.
	maxJobs = 2_000_000
)

// ErrEmpty reports a file with no jobs.
var ErrEmpty = errors.New("it contains no jobs")

var errTooManyRowErrors = fmt.Errorf("stopped reading after %d errors", maxRowErrors)

// Read validates every row of a file as the bridge will. It makes no request.
// It joins the errors of invalid rows, each a *jobfile.Error.
func Read(ctx context.Context, r io.Reader, opts Options) (*Submission, error) {
	spool, err := newSpool()
	if err != nil {
		return nil, err
	}
	s := &Submission{opts: opts, spool: spool, jobs: map[string]*job{}}
	file := jobfile.Options{Format: opts.Format, Note: opts.PrintNote, Fields: opts.Config.PayloadFields(opts.Queue)}
	if file.Format == "" && s.hasTextBodies() {
		file.Format = jobfile.Text
	}
	if !opts.LiteralKeys {
		file.Identify = func(job json.RawMessage) jobfile.Identity { return s.identifyRow(ctx, job) }
	}
	var rowErrors []error
	err = jobfile.Read(r, file, func(in jobfile.Row) error {
		if max(len(s.rows), len(s.jobs)) >= maxJobs {
			return &jobfile.Error{Line: in.Line, Cause: fmt.Sprintf("the file exceeds the limit of %d jobs; split it", maxJobs)}
		}
		row, body, err := s.validateRow(ctx, in)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && file.Format == jobfile.JSONLines && in.JSON[0] == '[':
			return &jobfile.Error{Line: in.Line, Cause: err.Error() + "; if this array is a list of jobs, pass --format json"}
		case err != nil:
			if rowErrors = append(rowErrors, &jobfile.Error{Line: in.Line, Cause: err.Error()}); len(rowErrors) == maxRowErrors {
				return errTooManyRowErrors
			}
			return nil
		}
		row.body, err = spool.append(body)
		s.rows = append(s.rows, row)
		return err
	})
	if err = errors.Join(append(rowErrors, err)...); err == nil && len(s.rows) == 0 {
		err = ErrEmpty
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Submission) hasTextBodies() bool { return bridge.Body(s.opts.Queue.Body) == bridge.BodyText }

func (s *Submission) validateRow(ctx context.Context, in jobfile.Row) (row, []byte, error) {
	r := row{line: in.Line}
	body, err := s.encodeBody(in.JSON)
	if err != nil {
		return r, nil, err
	}
	size := sqsx.MessageSize(s.buildEntry(r, body))
	if size > sqsx.MaxMessageBytes {
		return r, nil, fmt.Errorf("the message would be %d bytes, exceeding SQS's limit of %d; put the large part in S3 and send a reference to it", size, sqsx.MaxMessageBytes)
	}
	if size > s.largest.size {
		s.largest.line, s.largest.size = in.Line, size
	}
	if r.group, err = s.evaluateGroup(ctx, in.JSON); err != nil {
		return r, nil, fmt.Errorf("evaluate the group: %w", err)
	}
	var tenant string
	if r.jobs, tenant, err = s.identifyJobs(ctx, r, body, "unsent-"+strconv.Itoa(len(s.rows)+1)); err != nil {
		return r, nil, err
	}
	switch {
	case r.group != "":
	case sqsx.IsFIFO(s.opts.Queue.Name):
		r.group = toGroupID(r.jobs[0].id)
	case tenant != "" && !s.opts.Config.MessageReads(s.opts.Queue).Group: // a group would change what such a config computes
		r.group = toGroupID(tenant)
	}
	return r, body, nil
}

// encodeBody turns a row into text that SQS accepts.
func (s *Submission) encodeBody(value []byte) ([]byte, error) {
	if !s.hasTextBodies() || value[0] != '"' {
		return []byte(sqsx.EscapeJSON(string(value))), nil
	}
	var text string
	if err := json.Unmarshal(value, &text); err != nil {
		return nil, err
	}
	if text == "" {
		return nil, errors.New("SQS does not accept an empty message")
	}
	if sqsx.SanitizeText(text) != text {
		return nil, errors.New("the text contains a control character that SQS does not accept")
	}
	return []byte(text), nil
}

func (s *Submission) evaluateGroup(ctx context.Context, value []byte) (string, error) {
	if s.opts.Group == nil {
		return "", nil
	}
	input, err := jsonvalue.Decode(value)
	if err != nil {
		return "", err
	}
	group, err := s.opts.Group.Text(ctx, &pipeline.Scope{Input: input})
	if err == nil && group == "" {
		err = errors.New("it is empty")
	}
	return toGroupID(group), err
}

var validGroupID = regexp.MustCompile(`^[!-~]{1,128}$`)

// toGroupID returns name if it is a valid MessageGroupId, and otherwise its SHA-256.
func toGroupID(name string) string {
	if validGroupID.MatchString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

// identifyRow returns the identity of a CSV row, or the zero value if the row is invalid.
func (s *Submission) identifyRow(ctx context.Context, job json.RawMessage) jobfile.Identity {
	group, _ := s.evaluateGroup(ctx, job) // validateRow reports each error
	work, _ := s.opts.Config.Identify(ctx, s.opts.Queue, job, pipeline.Message{ID: "unsent", Group: group, Attributes: s.opts.Attributes})
	return jobfile.Identity{WorkID: work.ID, Digest: work.Digest}
}

// identifyJobs returns the jobs in a message and the tenant of the first that has one. It adds the new ones to s.jobs.
func (s *Submission) identifyJobs(ctx context.Context, r row, body []byte, messageID string) (jobs []*job, tenant string, _ error) {
	q := s.opts.Queue
	payloads, _, err := envelope.Open(string(body), envelope.Options{Envelope: q.Envelope, Text: s.hasTextBodies(), Attributes: s.opts.Attributes})
	if err != nil {
		return nil, "", err
	}
	if len(payloads) == 0 {
		return nil, "", errors.New("this is S3's test event, which contains no job")
	}
	jobs = make([]*job, len(payloads))
	for i, payload := range payloads {
		input, err := jsonvalue.Decode(payload.JSON)
		if err != nil {
			return nil, "", err
		}
		message := pipeline.Message{ID: messageID, Group: r.group, Attributes: map[string]string{}, Event: payload.Event}
		maps.Copy(message.Attributes, payload.Attributes)
		maps.Copy(message.Attributes, s.opts.Attributes) // As in the bridge, these override the envelope's.
		work, err := s.opts.Config.Identify(ctx, q, input, message)
		if err != nil {
			return nil, "", err
		}
		var digest [sha256.Size]byte
		if _, err := hex.Decode(digest[:], []byte(work.Digest)); err != nil {
			return nil, "", err
		}
		j, eventType := s.jobs[work.ID], unique.Make(payload.Event["type"])
		if j == nil {
			j = &job{id: strings.Clone(work.ID), pipeline: work.Pipeline, digest: digest, eventType: eventType, line: r.line}
			s.jobs[j.id] = j
		}
		if j.digest != digest || j.eventType != eventType {
			return nil, "", fmt.Errorf("it has the same key as line %d (%s) but differs from it; remove one, or add a field that distinguishes them to the key", j.line, j.id)
		}
		jobs[i], tenant = j, cmp.Or(tenant, work.Tenant)
	}
	return jobs, tenant, nil
}

// reidentifyJobs recomputes the work IDs of the sent rows, which Read computed from a placeholder message ID.
func (s *Submission) reidentifyJobs(ctx context.Context, messageIDs []string) error {
	clear(s.jobs)
	for i := range s.rows {
		r := &s.rows[i]
		if !r.isSent() {
			continue
		}
		body, err := s.spool.read(r.body)
		if err == nil {
			r.jobs, _, err = s.identifyJobs(ctx, *r, body, messageIDs[i])
		}
		if err != nil {
			return fmt.Errorf("line %d was sent, but its work ID could not be computed: %w", r.line, err)
		}
	}
	return nil
}
