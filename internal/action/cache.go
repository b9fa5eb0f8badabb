package action

import (
	"context"
	"crypto/sha256"
	"time"
)

// Cache is a step's `cache_ttl`.
type Cache struct {
	TTL time.Duration
	// DigestRequest evaluates the request that the call would send. It returns nil if this worker
	// lacks a variable that the request requires, or if the job began before its pipeline had `tenant`.
	DigestRequest func(context.Context, *Invocation) (*RequestDigest, error)
}

// RequestDigest is equal for the calls that may share an output. It must never be stored, since it could confirm a guess of a secret.
type RequestDigest struct {
	Sum [sha256.Size]byte
	// Secrets has the value of each secret variable that the request reads.
	Secrets []string
	// MayChange is set if Sum depends on something outside the job, such as an object's ETag.
	MayChange bool
	// ReadsUnsetVariable is set if the request used a default, so a worker that has the variable would send another.
	ReadsUnsetVariable bool
}
