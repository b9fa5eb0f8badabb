package jobstate

import (
	"encoding/json"
	"time"
)

// CacheKey is the key of the cache entry with that digest. It is outside every job's prefix.
func CacheKey(digest string) string { return ".sqsflow/cache/" + digest + ".json" }

// CacheEntry is an accepted output that jobs share. Unlike other records, it may be replaced.
type CacheEntry struct {
	// WorkID is the job that made the call.
	WorkID   string    `json:"work_id"`
	StoredAt time.Time `json:"stored_at"`
	Model    string    `json:"model,omitempty"`
	Redacted bool      `json:"redacted,omitzero"`
	// Blob is set for a binary response. Output then has CachedBlobPlaceholder in place of the reference.
	Blob   *CachedBlob     `json:"blob,omitempty"`
	Output json.RawMessage `json:"output"`
}

// CachedBlob is a binary response.
type CachedBlob struct {
	ContentType string `json:"content_type"`
	Data        []byte `json:"data"`
}

// CachedBlobPlaceholder stands for the reference to a CachedBlob, of which each job gets its own copy.
const CachedBlobPlaceholder = `{"cached_blob":true}`

// CacheUse is the part of an outcome that names its cache entry.
type CacheUse struct {
	Digest string `json:"digest"`
	// StoredAt is when the entry was written. It is zero if the job made the call itself.
	StoredAt time.Time `json:"stored_at,omitzero"`
}

// IsHit reports whether the output was copied from the entry.
func (u CacheUse) IsHit() bool { return !u.StoredAt.IsZero() }

func (*CacheEntry) isRecord() {}
