package memory

import "runtime"

// GrowStack gives the calling goroutine the stack that a request to AWS or Temporal needs. Call it while the goroutine
// has few frames. The runtime would otherwise copy the stack several times, from deep inside the SDKs' middleware.
//
//go:noinline
func GrowStack() {
	var padding [48 << 10]byte
	runtime.KeepAlive(&padding)
}

// ballast is never written, so it takes no physical memory.
var ballast []byte //nolint:unused // only its size matters

// RaiseMinimumHeap makes a small heap be collected less often. It is for a process that runs nothing but sqsflow.
func RaiseMinimumHeap() {
	ballast = make([]byte, min(ProcessBudget().Limit()/32, 64<<20))
}
