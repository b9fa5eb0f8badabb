package recordstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/results"
)

// A record with a jobstate.Link is stored as the list [record, link], and has only a preview in place of its value.
// A worker of an earlier release cannot decode a list, so it leaves the step to another, and never uses the preview.
func isLinked(data []byte) bool { return bytes.HasPrefix(data, []byte("[")) }

// marshalRecord returns the JSON that is stored for record.
func marshalRecord(record jobstate.Record) ([]byte, error) {
	var link *jobstate.Link
	switch r := record.(type) {
	case *jobstate.Outcome:
		record, link = new(*r), r.Link
	case *jobstate.Items:
		record, link = new(*r), r.Link
	case *jobstate.Decision:
		if link = r.Link; link != nil {
			record = &jobstate.Decision{Commit: new(*r.Commit)}
		}
	}
	if link == nil {
		return jsonvalue.Marshal(record)
	}
	value := findValue(record)
	preview, err := jsonvalue.Marshal(truncatePreview(*value))
	if err != nil {
		return nil, err
	}
	*value = preview
	return jsonvalue.Marshal([]any{record, link})
}

// findValue returns the field of record that a link can replace or refer to, or nil.
func findValue(record jobstate.Record) *json.RawMessage {
	switch r := record.(type) {
	case *jobstate.Outcome:
		return &r.Output
	case *jobstate.Items:
		return &r.Items
	case *jobstate.Input:
		return &r.Input
	case *jobstate.Decision:
		if r.Commit != nil {
			return &r.Commit.Output
		}
	}
	return nil
}

// unmarshalRecord decodes data into record, and returns its link if it has one.
func unmarshalRecord(data []byte, record jobstate.Record) (*jobstate.Link, error) {
	if _, isArgument := record.(*jobstate.Argument); isArgument || !isLinked(data) {
		return nil, json.Unmarshal(data, record)
	}
	var (
		parts [2]json.RawMessage
		link  jobstate.Link
	)
	err := json.Unmarshal(data, &parts)
	if err == nil {
		err = json.Unmarshal(parts[0], record)
	}
	if err == nil {
		err = json.Unmarshal(parts[1], &link)
	}
	if err == nil && (findValue(record) == nil || len(link.Keys) == 0 || link.Offset < 0 || link.Size < 0) {
		err = fmt.Errorf("it has an invalid link: %.200s", parts[1])
	}
	return &link, err
}

// resolveLink sets the value of the record that was read from key. It does nothing for a nil link.
func (s *Store) resolveLink(ctx context.Context, key string, link *jobstate.Link, record jobstate.Record) (err error) {
	if link == nil {
		return nil
	}
	if link.IsList {
		// One reservation, as for one object: part by part, a list that can never fit would not be refused.
		const copyCount = 3 // each part's record, the part and the list
		err, ctx = memory.Reserve(ctx, copyCount*int64(link.Size)), memory.WithoutReservation(ctx)
	}
	var value json.RawMessage
	if err == nil {
		value, err = s.readLinkedValue(ctx, key, link)
	}
	if err == nil && jobstate.DigestInput(value) != link.SHA256 {
		err = fmt.Errorf("a record that it links to has been replaced, and the original was %w", results.ErrNotFound)
	}
	if err != nil {
		return fmt.Errorf("read the value of %s: %w", s.objects.URL(key), err)
	}
	*findValue(record) = value
	if outcome, ok := record.(*jobstate.Outcome); ok {
		outcome.Link = link
	}
	return nil
}

func (s *Store) readLinkedValue(ctx context.Context, key string, link *jobstate.Link) (json.RawMessage, error) {
	parts := make([]json.RawMessage, len(link.Keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(MaxConcurrentReads)
	for i := 0; i < len(parts) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			var source jobstate.Record = new(jobstate.Input)
			sourceKey := link.ResolveKey(key, i)
			if path.Base(sourceKey) == string(jobstate.RecordOutcome)+".json" {
				source = new(jobstate.Outcome)
			}
			err := s.readInto(ctx, sourceKey, source)
			parts[i] = *findValue(source)
			return err
		})
	}
	interruption := context.Cause(ctx)
	if err := cmp.Or(group.Wait(), interruption); err != nil {
		return nil, err
	}
	if link.IsList {
		return jsonvalue.JoinList(parts), nil
	}
	value := parts[0][min(link.Offset, len(parts[0])):]
	return value[:min(link.Size, len(value))], nil
}

// decodeLinked reads the first element of data, which may end anywhere after it.
func (p *OutcomePreview) decodeLinked(data []byte) error {
	head, err := jsontext.NewDecoder(bytes.NewBuffer(data[len("["):])).ReadValue()
	if err != nil {
		return err
	}
	return json.Unmarshal(head, &struct {
		*OutcomePreview
		Output *string `json:"output"`
	}{p, &p.Preview})
}

func truncatePreview(value []byte) string {
	return strings.ToValidUTF8(string(value[:min(len(value), previewBytes)]), "") + "…"
}
