package deletion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"github.com/sqsflow/sqsflow/internal/objectstore"
)

const (
	// maxKeysPerDelete is S3's limit.
	maxKeysPerDelete = 1000
	requestTimeout   = time.Minute
)

// versionStore lists and deletes the versions of a store's objects. In a bucket without versioning, each has one.
type versionStore struct {
	*objectstore.Store
	client *s3.Client
}

// version has a key that is relative to the store's prefix.
type version struct {
	key, id                  string
	isLatest, isDeleteMarker bool
}

func (s versionStore) listVersions(ctx context.Context, prefix string) (versions []version, _ error) {
	addVersion := func(key, id *string, isLatest *bool, isDeleteMarker bool) {
		versions = append(versions, version{strings.TrimPrefix(aws.ToString(key), s.Prefix), aws.ToString(id), aws.ToBool(isLatest), isDeleteMarker})
	}
	pages := s3.NewListObjectVersionsPaginator(s.client, &s3.ListObjectVersionsInput{Bucket: &s.Bucket, Prefix: new(s.Prefix + prefix)})
	for pages.HasMorePages() {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return nil, fmt.Errorf("list the versions under %s: %w", s.URL(prefix), err)
		}
		for _, v := range page.Versions {
			addVersion(v.Key, v.VersionId, v.IsLatest, false)
		}
		for _, v := range page.DeleteMarkers {
			addVersion(v.Key, v.VersionId, v.IsLatest, true)
		}
	}
	return versions, nil
}

func (s versionStore) listKeyVersions(ctx context.Context, key string) ([]version, error) {
	versions, err := s.listVersions(ctx, key)
	return slices.DeleteFunc(versions, func(v version) bool { return v.key != key }), err
}

// deleteVersions deletes the latest versions last, so that an earlier one never becomes current.
func (s versionStore) deleteVersions(ctx context.Context, versions []version) error {
	objects := map[bool][]types.ObjectIdentifier{}
	for _, v := range versions {
		objects[v.isLatest] = append(objects[v.isLatest], types.ObjectIdentifier{Key: new(s.Prefix + v.key), VersionId: &v.id})
	}
	for _, isLatest := range []bool{false, true} {
		for batch := range slices.Chunk(objects[isLatest], maxKeysPerDelete) {
			if err := s.deleteBatch(ctx, batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s versionStore) deleteBatch(ctx context.Context, batch []types.ObjectIdentifier) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	out, err := s.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &s.Bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)}})
	if err != nil {
		return fmt.Errorf("delete s3://%s/%s: %w", s.Bucket, *batch[0].Key, err)
	}
	if len(out.Errors) > 0 { // the response's status is 200 all the same
		failed := out.Errors[0]
		return fmt.Errorf("delete s3://%s/%s: %s: %s", s.Bucket, aws.ToString(failed.Key), aws.ToString(failed.Code), aws.ToString(failed.Message))
	}
	return nil
}

// deleteIfMatch deletes an object, unless another writer has replaced or deleted it.
func (s versionStore) deleteIfMatch(ctx context.Context, key, etag string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.Bucket, Key: new(s.Prefix + key), IfMatch: &etag})
	api, isAPIError := errors.AsType[smithy.APIError](err)
	if err == nil || isAPIError && slices.Contains([]string{"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}, api.ErrorCode()) {
		return nil
	}
	return fmt.Errorf("delete %s: %w", s.URL(key), err)
}
