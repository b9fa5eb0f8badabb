package jobstate

import (
	"slices"
	"strings"
)

// IsStartedKey reports whether key is that of a started record. Deleting those first leaves a job with no pending undo at any point.
func IsStartedKey(key string) bool { return strings.HasSuffix(key, "/"+string(RecordStarted)+".json") }

// IsSingletonKey reports whether key is a SingletonKey of the job.
func IsSingletonKey(workID, key string) bool {
	parts := strings.Split(strings.TrimPrefix(key, JobPrefix(workID)), "/")
	return len(parts) == 3 && key == SingletonKey(workID, parts[1])
}

// RemoveJob erases a closed job from the lock. The other jobs keep their pending undos, and the highest of their versions becomes Latest.
func (l *Lock) RemoveJob(workID string) {
	var holders []LockHolder
	if l.Holder != nil {
		holders = append(holders, *l.Holder)
	}
	holders = slices.DeleteFunc(append(holders, l.PendingUndos...), func(h LockHolder) bool { return h.Job.WorkID == workID })
	if l.Holder, l.PendingUndos = nil, nil; len(holders) > 0 {
		l.Holder, l.PendingUndos = &holders[0], holders[1:]
	}
	if l.Latest == nil || l.Latest.WorkID != workID {
		return
	}
	l.Latest = nil
	for _, h := range holders {
		if h.Version != nil && l.CheckVersion(h.Job.WorkID, h.Version) == nil {
			l.Latest = &VersionedJob{h.Job.WorkID, h.Version}
		}
	}
}

// IsEmpty reports whether the lock names no job.
func (l *Lock) IsEmpty() bool { return l.Latest == nil && l.Holder == nil }
