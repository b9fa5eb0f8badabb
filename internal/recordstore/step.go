package recordstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/results"
)

// ReadStepState reads the records of the given types under path. An absent one stays nil.
func (s *Store) ReadStepState(ctx context.Context, path jobstate.StepPath, types ...jobstate.RecordType) (jobstate.StepState, error) {
	state := jobstate.StepState{Path: path}
	for _, t := range types {
		updated := state
		record := updated.NewRecord(t)
		if record == nil {
			continue // a later release wrote it
		}
		link, err := s.readUnresolved(ctx, path.Key(t), record)
		if errors.Is(err, results.ErrNotFound) {
			continue
		}
		if err == nil {
			err = s.resolveLink(ctx, path.Key(t), link, record) // the record exists, even if what it links to does not
		}
		if err != nil {
			return state, err
		}
		state = updated
	}
	return state, nil
}

// LoadStepState lists path, and reads all of its records.
func (s *Store) LoadStepState(ctx context.Context, path jobstate.StepPath) (jobstate.StepState, error) {
	listing, err := s.listRecords(ctx, path.WorkID, path.Prefix())
	if err != nil {
		return jobstate.StepState{Path: path}, err
	}
	return s.ReadStepState(ctx, path, listing.RecordTypes(path)...)
}

// LoadLatestStarted reads the highest generation, up to limit, that has a started record. It returns nil if none has.
func (s *Store) LoadLatestStarted(ctx context.Context, limit jobstate.StepPath) (*jobstate.StepState, error) {
	listing, err := s.listRecords(ctx, limit.WorkID, limit.GenerationsPrefix())
	if err != nil {
		return nil, err
	}
	path, found := listing.LatestStarted(limit)
	if !found {
		return nil, nil
	}
	state, err := s.ReadStepState(ctx, path, listing.RecordTypes(path)...)
	return &state, err
}

// ReadOutcome reads path's outcome, or returns results.ErrNotFound.
func (s *Store) ReadOutcome(ctx context.Context, path jobstate.StepPath) (*jobstate.Outcome, error) {
	return s.ReadRecord[jobstate.Outcome](ctx, path.Key(jobstate.RecordOutcome))
}

const (
	previewBytes = 240
	// previewReadBytes exceeds everything that precedes an outcome's output.
	previewReadBytes = 64 << 10
)

// OutcomePreview is an outcome with only the start of its output.
type OutcomePreview struct {
	results.Summary
	Run   string            `json:"run"`
	Cache jobstate.CacheUse `json:"cache,omitzero"`
	// Preview is the start of the output's JSON. It ends in … if it is truncated.
	Preview string `json:"-"`
	// URL is where the whole outcome is stored.
	URL string `json:"-"`
}

// ReadOutcomePreview reads path's outcome. Unless a codec has encoded it, the cost does not depend on the output's size.
func (s *Store) ReadOutcomePreview(ctx context.Context, path jobstate.StepPath) (*OutcomePreview, error) {
	key := path.Key(jobstate.RecordOutcome)
	data, _, err := s.objects.Get(ctx, key, previewReadBytes)
	if len(data) == previewReadBytes && isEncoded(data) {
		data, _, err = s.objects.Get(ctx, key, objectstore.NoLimit)
	}
	if err != nil {
		return nil, err
	}
	preview := &OutcomePreview{URL: s.objects.URL(key)}
	if data, err = s.decodeRecord(data); err == nil {
		err = preview.decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("decode %s: %w", preview.URL, err)
	}
	return preview, nil
}

// decode relies on the output being an outcome's last field.
func (p *OutcomePreview) decode(data []byte) error {
	if isLinked(data) {
		return p.decodeLinked(data)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data))
	_, err := decoder.ReadToken()
	for err == nil {
		var token jsontext.Token
		if token, err = decoder.ReadToken(); err != nil || token.String() == "output" {
			break
		}
		err = decoder.SkipValue()
	}
	if err != nil {
		return err
	}
	head, output := data[:decoder.InputOffset()], bytes.TrimPrefix(data[decoder.InputOffset():], []byte(":"))
	if output = bytes.TrimSuffix(output, []byte("\n")); len(output) > previewBytes+len("}") {
		p.Preview = truncatePreview(output)
	} else {
		p.Preview = strings.TrimSuffix(string(output), "}")
	}
	return json.Unmarshal([]byte(string(head)+":null}"), p)
}

// BlobReference is the output of a step whose response was neither JSON nor text.
type BlobReference struct {
	Bucket      string `json:"bucket"`
	Key         string `json:"key"`
	Size        int64  `json:"size"`
	ContentType string `json:"content_type"`
}

// PutBlob stores a binary response beside path's outcome. Its key is its hash,
// so a late attempt never replaces the bytes behind an accepted reference.
func (s *Store) PutBlob(ctx context.Context, path jobstate.StepPath, body io.ReaderAt, size int64, contentType string) (BlobReference, error) {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(body, 0, size)); err != nil {
		return BlobReference{}, fmt.Errorf("read the spooled response: %w", err)
	}
	key := fmt.Sprintf("%s%x.bin", path.Prefix(), hash.Sum(nil)[:16])
	_, err := s.objects.Put(ctx, objectstore.Object{Key: key, ContentType: contentType, Body: body, Size: size})
	return BlobReference{Bucket: s.objects.Bucket, Key: s.objects.Prefix + key, Size: size, ContentType: contentType}, err
}
