package protocol

// Admission is the part of Progress that decides when an attempt may start.
type Admission struct {
	// CrashCount counts the workers that died during an attempt.
	CrashCount int `json:"crashes,omitzero"`
	// IsRunning is set from an attempt's admission to its end, and IsIsolated too if it runs alone.
	IsRunning  bool `json:"running,omitzero"`
	IsIsolated bool `json:"isolated,omitzero"`
	// IsolatedAttempt is Temporal's number for the attempt that set IsIsolated.
	IsolatedAttempt int32 `json:"isolated_attempt,omitzero"`
	// MemoryBytes is reserved before the call, because an earlier call failed while it waited for as much.
	MemoryBytes int64 `json:"memory,omitzero"`
}
