// Package fairqueue orders waiting work: undos first, then by priority, then round-robin by tenant.
package fairqueue

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
)

// The priorities are those of a Temporal server with default settings.
const (
	HighestPriority = 1
	DefaultPriority = 3
	LowestPriority  = 5
)

// maxFairnessKeyBytes is Temporal's limit.
const maxFairnessKeyBytes = 64

// Class is a job's scheduling class. Its JSON is stored in histories and records.
type Class struct {
	// Priority is 0 for DefaultPriority.
	Priority int `json:"priority,omitzero"`
	// Tenant is empty if the job has none. All such jobs count as one tenant.
	Tenant string `json:"tenant,omitempty"`
}

// Normalize returns the class with an explicit priority, so that equal classes compare equal.
func (c Class) Normalize() Class {
	c.Priority = min(max(cmp.Or(c.Priority, DefaultPriority), HighestPriority), LowestPriority)
	return c
}

// FairnessKey returns the tenant, or its SHA-256 if it is too long for Temporal.
func (c Class) FairnessKey() string {
	if len(c.Tenant) <= maxFairnessKeyBytes {
		return c.Tenant
	}
	digest := sha256.Sum256([]byte(c.Tenant))
	return hex.EncodeToString(digest[:])
}

// Key determines a waiter's position in a Queue.
type Key struct {
	Class
	IsUndo bool
	// Order sorts the waiters of one tenant, lowest first. Those with the same Order are served in order of arrival.
	Order int64
}

// levelCount is the number of priorities, once for undos and once for other work.
const levelCount = 2 * LowestPriority

// computeLevel returns a number below levelCount. A lower level is served first.
func (k Key) computeLevel() int {
	level := k.Normalize().Priority - HighestPriority
	if !k.IsUndo {
		level += LowestPriority
	}
	return level
}
