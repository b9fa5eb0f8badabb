// Package recordstore reads and writes a job's records in S3. Package jobstate decides which ones.
package recordstore

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/results"
)

// Store is the records of one results location.
type Store struct {
	*results.Store
	// PayloadBuckets are the buckets that a reference may name, outside the job's own prefix.
	PayloadBuckets []string

	objects   *objectstore.Store
	converter converter.DataConverter
}

// Open returns the store at a location such as s3://bucket/prefix. It makes no request. dataConverter
// is the user's Temporal converter, or nil. It encodes every record but result.json and its replaced revisions.
func Open(client *s3.Client, location string, dataConverter converter.DataConverter) (*Store, error) {
	store, err := results.Open(client, location)
	if err != nil {
		return nil, err
	}
	return New(store, dataConverter), nil
}

// New returns the records of a public store.
func New(store *results.Store, dataConverter converter.DataConverter) *Store {
	return &Store{Store: store, objects: (*objectstore.Handle)(store).Store(), converter: dataConverter}
}

// DataConverter returns the converter that encodes records, or nil.
func (s *Store) DataConverter() converter.DataConverter { return s.converter }

// Bucket returns the name of the store's bucket.
func (s *Store) Bucket() string { return s.objects.Bucket }

// Probe checks that the store is reachable and honours conditional writes.
func (s *Store) Probe(ctx context.Context) error { return s.objects.Probe(ctx) }

// Apply makes the writes in order. It stops, and reports false, at the first whose key exists.
func (s *Store) Apply(ctx context.Context, writes ...jobstate.Write) (applied bool, err error) {
	for _, write := range writes {
		data, err := s.encodeRecord(write.Record)
		if err != nil {
			return false, fmt.Errorf("encode %s: %w", s.objects.URL(write.Key), err)
		}
		if created, err := s.objects.Put(ctx, objectstore.NewJSONObject(write.Key, data)); !created {
			return false, err
		}
	}
	return true, nil
}

// ApplyAll makes the writes concurrently, and skips any whose key exists.
func (s *Store) ApplyAll(ctx context.Context, writes []jobstate.Write) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(MaxConcurrentReads)
	for _, write := range writes {
		group.Go(func() error {
			_, err := s.Apply(ctx, write)
			return err
		})
	}
	return group.Wait()
}

// HasKey reports whether a record is stored at key.
func (s *Store) HasKey(ctx context.Context, key string) (bool, error) {
	_, _, err := s.objects.Get(ctx, key, 1)
	if errors.Is(err, results.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// encodedRecord is a record that the user's data converter has encoded.
type encodedRecord struct {
	// Payload is a serialized temporal.api.common.v1.Payload.
	Payload []byte `json:"encoded_payload"`
}

func isEncoded(data []byte) bool { return bytes.HasPrefix(data, []byte(`{"encoded_payload":`)) }

func (s *Store) encodeRecord(record jobstate.Record) ([]byte, error) {
	data, err := marshalRecord(record)
	if err != nil || s.converter == nil {
		return data, err
	}
	payload, err := s.converter.ToPayload(data)
	if err != nil || bytes.Equal(payload.GetData(), data) {
		return data, err
	}
	if data, err = payload.Marshal(); err != nil {
		return nil, err
	}
	return json.Marshal(encodedRecord{data})
}

// decodeRecord returns the JSON of a stored record.
func (s *Store) decodeRecord(data []byte) (decoded []byte, err error) {
	if !isEncoded(data) {
		return data, nil
	}
	if s.converter == nil {
		return nil, errors.New("the record was encoded by a Temporal codec; set TEMPORAL_CODEC_ENDPOINT, or use the worker's data converter")
	}
	var (
		record  encodedRecord
		payload commonpb.Payload
	)
	if err := json.Unmarshal(data, &record); err != nil {
		return nil, err
	}
	if err := payload.Unmarshal(record.Payload); err != nil {
		return nil, err
	}
	err = s.converter.FromPayload(&payload, &decoded)
	return decoded, err
}

// decodeInto decodes a stored record, and returns its link if it has one.
func (s *Store) decodeInto(data []byte, record jobstate.Record) (*jobstate.Link, error) {
	data, err := s.decodeRecord(data)
	if err != nil {
		return nil, err
	}
	return unmarshalRecord(data, record)
}

// readUnresolved is readInto, but returns the record's link and does not follow it.
func (s *Store) readUnresolved(ctx context.Context, key string, record jobstate.Record) (*jobstate.Link, error) {
	data, _, err := s.objects.Get(ctx, key, objectstore.NoLimit)
	if err != nil {
		return nil, err
	}
	link, err := s.decodeInto(data, record)
	if err != nil {
		return nil, fmt.Errorf("decode %s: %w", s.objects.URL(key), err)
	}
	return link, nil
}

func (s *Store) readInto(ctx context.Context, key string, record jobstate.Record) error {
	link, err := s.readUnresolved(ctx, key, record)
	if err != nil {
		return err
	}
	return s.resolveLink(ctx, key, link, record)
}

// ReadRecord reads the record at key, or returns results.ErrNotFound.
func (s *Store) ReadRecord[T any, R interface {
	*T
	jobstate.Record
}](ctx context.Context, key string) (R, error) {
	record := R(new(T))
	if err := s.readInto(ctx, key, record); err != nil {
		return nil, err
	}
	return record, nil
}
